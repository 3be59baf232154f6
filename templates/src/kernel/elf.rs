//! Gets the ELF out of a kernel image, since decompressing in an emulated guest takes seconds.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use memchr::memmem;

use crate::compression::{decompress, read_at_most};
use crate::error::IoContext;
use crate::{Error, Result};

/// A distribution's kernel is about 60 MiB, and under a GiB with debug information.
const MAX_KERNEL_BYTES: u64 = 1 << 30;

/// The type and name of the ELF note `XEN_ELFNOTE_PHYS32_ENTRY`, where QEMU enters the kernel.
const PVH_NOTE: &[u8] = b"\x12\0\0\0Xen\0";

// Fields of the x86 boot protocol's header.
const SETUP_SECTORS: usize = 0x1f1;
const HEADER_MAGIC: usize = 0x202;
const PAYLOAD_OFFSET: usize = 0x248;
const PAYLOAD_LENGTH: usize = 0x24c;

/// The uncompressed kernel in `path`, a bzImage or an ELF, and its release.
pub(super) fn load(path: &Path) -> Result<(Vec<u8>, String)> {
    let refuse = |why, help| Error::input(format!("{} {why}", path.display()), help);
    let not_a_kernel =
        || refuse("is not an x86-64 Linux kernel", "--kernel takes a .deb, a vmlinuz or a vmlinux");

    let image = File::open(path).and_then(|file| read_at_most(file, MAX_KERNEL_BYTES));
    let image = image.reading(path)?;
    let elf = match payload(&image) {
        Some((compressed, size)) => decompress(compressed)
            .and_then(|elf| read_at_most(elf.take(size.into()), MAX_KERNEL_BYTES))
            .reading(path)?,
        None => image,
    };
    if !is_x86_64_elf(&elf) {
        return Err(not_a_kernel());
    }
    let release = release(&elf).ok_or_else(not_a_kernel)?;
    if memmem::find(&elf, PVH_NOTE).is_none() {
        return Err(refuse("cannot boot by PVH", "use a kernel built with CONFIG_PVH=y"));
    }
    Ok((elf, release))
}

/// The compressed kernel inside a bzImage, and its uncompressed size.
fn payload(image: &[u8]) -> Option<(&[u8], u32)> {
    let field = |at: usize| image.get(at..)?.first_chunk().copied();
    if &field(HEADER_MAGIC)? != b"HdrS" {
        return None;
    }
    let setup_bytes = (usize::from(image[SETUP_SECTORS]) + 1) * 512;
    let start = setup_bytes + u32::from_le_bytes(field(PAYLOAD_OFFSET)?) as usize;
    let payload = image.get(start..)?.get(..u32::from_le_bytes(field(PAYLOAD_LENGTH)?) as usize)?;
    let (stream, size) = payload.split_last_chunk()?;
    // The size is gzip's own last field; after every other format the kernel's build appends it.
    let stream = if stream.starts_with(b"\x1f\x8b") { payload } else { stream };
    Some((stream, u32::from_le_bytes(*size)))
}

fn is_x86_64_elf(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x7fELF\x02") && bytes.get(18..20) == Some(&[62, 0])
}

/// The word after "Linux version" in the kernel's banner.
fn release(elf: &[u8]) -> Option<String> {
    const BANNER: &[u8] = b"Linux version ";
    /// The length of a field of `uname`.
    const MAX_RELEASE_BYTES: usize = 64;
    memmem::find_iter(elf, BANNER).find_map(|at| {
        let word: String = (elf[at + BANNER.len()..].iter().take(MAX_RELEASE_BYTES))
            .take_while(|byte| byte.is_ascii_graphic() && **byte != b'/')
            .map(|&byte| char::from(byte))
            .collect();
        word.starts_with(|first: char| first.is_ascii_digit()).then_some(word)
    })
}
