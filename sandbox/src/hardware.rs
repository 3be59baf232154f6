//! QEMU's command line: the machine that a guest sees, and the limits on QEMU itself.
//!
//! Every file reaches QEMU as an inherited descriptor. No path enters an option string, so none
//! needs quoting, and none can be too long for a socket.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use crate::initramfs::LIBRARY_FOLDER;
use crate::{Accel, Machine, host};

/// Part of every snapshot's key. Raise it with any change to the hardware below.
pub(crate) const REVISION: u32 = 1;

/// The name of the ring buffer that holds the end of the guest's console.
pub(crate) const CONSOLE: &str = "console";

/// Holds a kernel panic with its stack trace. A ring, so that a chatty guest costs nothing.
pub(crate) const CONSOLE_BYTES: u32 = 16 << 10;

const SECCOMP: &str = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny";

/// Everything that QEMU can emulate, less what only slows it: a fifth level of page tables, and
/// the claim that `rep movsb` is fast.
const EMULATED_CPU: &str = "max,la57=off,erms=off";

/// The arguments of one QEMU, and the descriptors that they name.
pub(crate) struct Hardware {
    pub(crate) arguments: Vec<String>,
    pub(crate) descriptors: Vec<OwnedFd>,
    accel: Accel,
    memory_mib: u32,
}

impl Hardware {
    pub(crate) fn new(machine: &Machine, accel: Accel, image: File) -> Self {
        let arguments = ["-nodefaults", "-no-user-config", "-no-reboot", "-no-shutdown"];
        let mut this = Self {
            arguments: arguments.map(String::from).into(),
            descriptors: Vec::new(),
            accel,
            memory_mib: machine.memory_mib,
        };
        this.set("-sandbox", SECCOMP);
        this.set("-display", "none");
        this.set("-machine", "microvm,acpi=on,memory-backend=ram");
        this.set("-accel", accel);
        this.set("-cpu", if accel == Accel::Kvm { "host" } else { EMULATED_CPU });
        this.set("-smp", machine.cpus);
        this.set("-m", format!("{}M", machine.memory_mib));
        this.set("-chardev", format!("ringbuf,id={CONSOLE},size={CONSOLE_BYTES}"));
        this.set("-serial", format!("chardev:{CONSOLE}"));

        let image = this.path_of(image);
        let drive = "if=none,id=image,format=raw,read-only=on,file.locking=off";
        this.set("-drive", format!("{drive},file.filename={image}"));
        this.set("-device", "virtio-blk-device,drive=image");
        this
    }

    /// RAM that is this VM's alone.
    pub(crate) fn private_memory(&mut self) {
        self.set("-object", format!("memory-backend-ram,id=ram,size={}M", self.memory_mib));
    }

    /// RAM that is written through to `file`, to become a snapshot.
    pub(crate) fn recorded_memory(&mut self, file: File) {
        self.file_memory(file, "on");
    }

    /// RAM that starts as `file` and is copied on write. The devices' state follows by migration.
    pub(crate) fn cloned_memory(&mut self, file: File) {
        self.file_memory(file, "off");
        self.set("-incoming", "defer");
    }

    pub(crate) fn kernel(&mut self, kernel: File, initramfs: File) {
        let (kernel, initramfs) = (self.path_of(kernel), self.path_of(initramfs));
        self.set("-kernel", kernel);
        self.set("-initrd", initramfs);
        // A panic resets the machine at once, which QEMU turns into a halt that we hear of.
        let mut line = format!(
            "console=ttyS0 loglevel=1 panic=-1 reboot=t no_timer_check cryptomgr.notests \
             LD_LIBRARY_PATH={LIBRARY_FOLDER}"
        );
        if self.accel == Accel::Tcg {
            // Under emulation, calibrating the clock can hang, and nothing executes speculatively.
            let khz = host::emulated_tsc_khz();
            line += &format!(" tsc_early_khz={khz} tsc=reliable mitigations=off");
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
