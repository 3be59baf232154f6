//! QEMU's command line: the machine that a guest sees, and the limits on QEMU itself.
//!
//! Every file reaches QEMU as an inherited descriptor. No path enters an option string, so none
//! needs quoting, and none can be too long for a socket.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use guest_agent::protocol::Disk;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::disks::{Disks, Layer};
use crate::initramfs::LIBRARY_FOLDER;
use crate::{Accel, Arch, Machine};

/// Part of every snapshot's key. Raise it with any change to the hardware below or in `arch`.
pub(crate) const REVISION: u32 = 2;

/// The name of the ring buffer that holds the end of the guest's console.
pub(crate) const CONSOLE: &str = "console";

/// Holds a kernel panic with its stack trace. A ring, so that a chatty guest costs nothing.
pub(crate) const CONSOLE_BYTES: u32 = 16 << 10;

const SECCOMP: &str = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny";

/// A guest never looks at a disk's size again, so a blank one is larger than any that replaces it.
const BLANK_DISK: &str = "driver=null-co,read-zeroes=on,size=4T";

/// A guest's write to a read-only disk is its own error. Any other failure is the host's, so QEMU
/// pauses the guest instead of letting a task take the blame. Nothing written need survive a crash.
const READ_ONLY: &str = "read-only=on,rerror=stop,werror=report";
const WRITABLE: &str = "cache=unsafe,rerror=stop,werror=stop";

/// The arguments of one QEMU, and the descriptors that they name.
pub(crate) struct Hardware {
    pub(crate) arguments: Vec<String>,
    pub(crate) descriptors: Vec<OwnedFd>,
    arch: Arch,
    pub(crate) accel: Accel,
    pub(crate) cpus: u32,
    pub(crate) memory_mib: u32,
    pub(crate) has_huge_pages: bool,
}

impl Hardware {
    pub(crate) fn new(machine: &Machine, arch: Arch, accel: Accel) -> Self {
        let arguments = ["-nodefaults", "-no-user-config", "-no-reboot", "-no-shutdown"];
        let mut this = Self {
            arguments: arguments.map(String::from).into(),
            descriptors: Vec::new(),
            arch,
            accel,
            cpus: machine.cpus,
            memory_mib: machine.memory_mib,
            has_huge_pages: accel == Accel::Kvm,
        };
        this.set("-sandbox", SECCOMP);
        this.set("-display", "none");
        this.set("-machine", format!("{},memory-backend=ram,dump-guest-core=off", arch.machine()));
        this.set("-accel", accel);
        this.set("-cpu", arch.cpu(accel));
        this.set("-smp", machine.cpus);
        this.set("-m", format!("{}M", machine.memory_mib));
        this.set("-chardev", format!("ringbuf,id={CONSOLE},size={CONSOLE_BYTES}"));
        this.set("-serial", format!("chardev:{CONSOLE}"));
        this
    }

    /// Every guest has all four disks, so that any clone fits its snapshot.
    pub(crate) fn disks(&mut self, disks: Disks) -> io::Result<()> {
        let Disks { mut layers, writable, inputs, outputs } = disks;
        let layers = match layers.len() {
            0 | 1 => layers.pop().map(|layer| ("raw", layer.file)),
            _ => Some(("vmdk", self.end_to_end(layers)?)),
        };
        let raw = |file: Option<File>| file.map(|file| ("raw", file));
        self.disk(Disk::Layers, READ_ONLY, layers);
        self.disk(Disk::Writable, WRITABLE, raw(writable));
        self.disk(Disk::Inputs, READ_ONLY, raw(inputs));
        self.disk(Disk::Outputs, WRITABLE, raw(outputs));
        Ok(())
    }

    /// A network card, whose frames go to `relay`. Without one its cable leads nowhere.
    pub(crate) fn network_card(&mut self, relay: Option<OwnedFd>) {
        let backend = match relay {
            Some(relay) => format!("socket,fd={}", self.inherit(relay)),
            None => "hubport,hubid=0".into(),
        };
        self.set("-netdev", format!("{backend},id=relay"));
        self.set("-device", "virtio-net-device,netdev=relay,guest_announce=off");
    }

    /// RAM that is this VM's alone.
    pub(crate) fn private_memory(&mut self) {
        self.set("-object", format!("memory-backend-ram,id=ram,size={}M", self.memory_mib));
    }

    /// RAM that is written through to `file`, to become a snapshot.
    pub(crate) fn recorded_memory(&mut self, file: File) {
        self.file_memory(file, "on");
    }

    /// RAM that starts as `file` and is copied on write.
    pub(crate) fn cloned_memory(&mut self, file: File) {
        self.file_memory(file, "off");
    }

    /// For a VM that works and then ends. Huge pages spare an emulator page faults as it fills its
    /// buffers, and cost it a few MiB, which one that may sit idle for days is better off without.
    pub(crate) fn favour_speed(&mut self) {
        self.has_huge_pages = true;
    }

    /// In place of a kernel: the machine's state follows by migration.
    pub(crate) fn await_state(&mut self) {
        self.set("-incoming", "defer");
    }

    /// The guest runs only once it is told to.
    pub(crate) fn stay_paused(&mut self) {
        self.arguments.push("-S".to_owned());
    }

    pub(crate) fn kernel(&mut self, kernel: File, initramfs: File) {
        let (kernel, initramfs) = (self.path_of(kernel), self.path_of(initramfs));
        self.set("-kernel", kernel);
        self.set("-initrd", initramfs);
        // A panic resets the machine at once, which QEMU turns into a halt that we hear of.
        let mut line = format!(
            "{} loglevel=1 panic=-1 cryptomgr.notests LD_LIBRARY_PATH={LIBRARY_FOLDER}",
            self.arch.kernel_arguments(self.accel)
        );
        if self.accel == Accel::Tcg {
            // Under emulation, nothing executes speculatively.
            line += " mitigations=off";
        }
        self.set("-append", line);
    }

    /// The sockets are listening already, so that a client need not wait for QEMU to start.
    pub(crate) fn sockets(&mut self, monitor: OwnedFd, agent: OwnedFd) {
        for (name, listener) in [("monitor", monitor), ("agent", agent)] {
            let fd = self.inherit(listener);
            self.set("-chardev", format!("socket,id={name},fd={fd},server=on,wait=off"));
        }
        self.set("-mon", "chardev=monitor,mode=control");
        self.set("-device", "virtio-serial-device,max_ports=2");
        self.set("-device", "virtserialport,chardev=agent,name=holdfast");
    }

    /// Hands `file` to QEMU, and returns its number there.
    pub(crate) fn inherit(&mut self, file: impl Into<OwnedFd>) -> RawFd {
        let file = file.into();
        let number = file.as_raw_fd();
        self.descriptors.push(file);
        number
    }

    fn disk(&mut self, disk: Disk, access: &str, content: Option<(&str, File)>) {
        let content = match content {
            Some((format, file)) => {
                format!("format={format},file.locking=off,file.filename={}", self.path_of(file))
            }
            None => BLANK_DISK.into(),
        };
        let name = disk.serial();
        self.set("-drive", format!("if=none,id={name},{access},{content}"));
        self.set("-device", format!("virtio-blk-device,drive={name},serial={name}"));
    }

    /// A VMDK descriptor that makes one disk of `layers`: the machine has room for few devices.
    fn end_to_end(&mut self, layers: Vec<Layer>) -> io::Result<File> {
        let mut text =
            "version=1\nCID=0\nparentCID=ffffffff\ncreateType=\"monolithicFlat\"\n".to_owned();
        for Layer { file, bytes } in layers {
            // QEMU reads only lines that say RW, and opens them as the drive says.
            text += &format!("RW {} FLAT \"{}\" 0\n", bytes / 512, self.path_of(file));
        }
        let mut descriptor = File::from(memfd_create("layers", MemfdFlags::CLOEXEC)?);
        descriptor.write_all(text.as_bytes())?;
        Ok(descriptor)
    }

    fn file_memory(&mut self, file: File, share: &str) {
        let (size, path) = (self.memory_mib, self.path_of(file));
        let backend = format!("memory-backend-file,id=ram,size={size}M");
        self.set("-object", format!("{backend},mem-path={path},share={share}"));
    }

    fn path_of(&mut self, file: File) -> String {
        format!("/proc/self/fd/{}", self.inherit(file))
    }

    fn set(&mut self, option: &str, value: impl ToString) {
        self.arguments.extend([option.to_owned(), value.to_string()]);
    }
}
