//! The guest's block devices.
//!
//! After a restore each has another file behind it, of another size. The kernel is never told: it
//! goes on believing in the vast blank disk that it booted with, and QEMU refuses what lies past
//! the real end.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use crate::boot::await_device;
use crate::failure::Doing;
use crate::protocol::Disk;

/// From `linux/blkpg.h`.
const BLKPG: u32 = 0x1269;
const BLKPG_ADD_PARTITION: libc::c_int = 1;

/// `struct blkpg_ioctl_arg`.
#[repr(C)]
struct PartitionRequest<'a> {
    operation: libc::c_int,
    flags: libc::c_int,
    length: libc::c_int,
    partition: &'a Partition,
}

/// `struct blkpg_partition`.
#[repr(C)]
struct Partition {
    start: u64,
    length: u64,
    number: libc::c_int,
    unused_names: [u8; 128],
}

/// The device of each of [`Disk::ALL`].
pub(crate) struct Disks(Vec<PathBuf>);

impl Disks {
    pub(crate) fn find() -> io::Result<Self> {
        let find = |disk: Disk| {
            await_device(|| with_serial(disk.serial()))
                .doing(format_args!("find the virtio disk `{}`", disk.serial()))
        };
        Disk::ALL.into_iter().map(find).collect::<io::Result<_>>().map(Self)
    }

    pub(crate) fn path(&self, disk: Disk) -> &Path {
        &self.0[disk as usize]
    }

    /// A device for each of the layers, which lie end to end on one disk.
    pub(crate) fn split_layers(&self, lengths: &[u64]) -> io::Result<Vec<PathBuf>> {
        let whole = self.path(Disk::Layers);
        if lengths.len() == 1 {
            return Ok(vec![whole.to_owned()]);
        }
        let (disk, mut start, mut devices) = (File::open(whole)?, 0, Vec::new());
        for (number, &length) in (1..).zip(lengths) {
            add_partition(&disk, &Partition { start, length, number, unused_names: [0; 128] })?;
            devices.push(format!("{}{number}", whole.display()).into());
            start += length;
        }
        Ok(devices)
    }
}

fn with_serial(serial: &str) -> io::Result<PathBuf> {
    for entry in fs::read_dir("/sys/block")? {
        let entry = entry?;
        if fs::read(entry.path().join("serial")).is_ok_and(|found| found == serial.as_bytes()) {
            let device = Path::new("/dev").join(entry.file_name());
            return fs::metadata(&device).map(|_| device);
        }
    }
    Err(io::ErrorKind::NotFound.into())
}

fn add_partition(disk: &File, partition: &Partition) -> io::Result<()> {
    let length = size_of::<Partition>() as libc::c_int;
    let request = PartitionRequest { operation: BLKPG_ADD_PARTITION, flags: 0, length, partition };
    // SAFETY: BLKPG reads the request and the partition that it points to, whose layouts are the
    // kernel's, and both outlive the call.
    match unsafe { libc::ioctl(disk.as_raw_fd(), BLKPG as _, &request) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
