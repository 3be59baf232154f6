//! Gets the kernel out of its image, since decompressing in an emulated guest takes seconds.

use std::io::{self, Read};
use std::path::Path;

use memchr::memmem;

use crate::compression::{decompress, open_decompressed, read_at_most};
use crate::error::IoContext;
use crate::{Arch, Error, Result};

/// A distribution's kernel is about 60 MiB, and under a GiB with debug information.
const MAX_KERNEL_BYTES: u64 = 1 << 30;

/// The type and name of the ELF note `XEN_ELFNOTE_PHYS32_ENTRY`, where QEMU enters the kernel.
const PVH_NOTE: &[u8] = b"\x12\0\0\0Xen\0";

// Fields of the x86 boot protocol's header.
const SETUP_SECTORS: usize = 0x1f1;
const HEADER_MAGIC: usize = 0x202;
const PAYLOAD_OFFSET: usize = 0x248;
const PAYLOAD_LENGTH: usize = 0x24c;

// Fields of an arm64 `Image`'s header.
const ARM64_FLAGS: usize = 24;
const ARM64_MAGIC: usize = 56;

// Fields of an EFI zboot image's header.
const ZBOOT_MAGIC: usize = 4;
const ZBOOT_PAYLOAD_OFFSET: usize = 8;
const ZBOOT_PAYLOAD_LENGTH: usize = 12;

/// The uncompressed kernel in `path`, which has to be for `arch`, and its release.
pub(super) fn load(path: &Path, arch: Arch) -> Result<(Vec<u8>, String)> {
    let refuse = |why: &str, help: &str| Error::input(format!("{} {why}", path.display()), help);
    let not_a_kernel = || {
        let forms = match arch {
            Arch::Amd64 => "--kernel takes a .deb, a vmlinuz or a vmlinux",
            Arch::Arm64 => "--kernel takes a .deb, a vmlinuz, an Image or an Image.gz",
        };
        refuse(&format!("is not a Linux kernel that boots on {arch}"), forms)
    };

    let kernel = uncompressed(path).reading(path)?;
    let (found, release) = arch_of(&kernel).zip(release(&kernel)).ok_or_else(not_a_kernel)?;
    match found {
        _ if found != arch => Err(refuse(
            &format!("is a kernel for {found}, not for {arch}"),
            &format!(
                "pass one for {arch}; or build for {found}, with `--arch {found}` for a template \
                 or `arch = \"{found}\"` in a job file"
            ),
        )),
        Arch::Amd64 if memmem::find(&kernel, PVH_NOTE).is_none() => {
            Err(refuse("cannot boot by PVH", "use a kernel built with CONFIG_PVH=y"))
        }
        // The lowest bit means big-endian, and the next two are 2 or 3 for pages of 16 or 64 KiB.
        // A layer's blocks are 4 KiB, and before Linux 6.4 EROFS mounts only those of a page's size.
        Arch::Arm64 if kernel[ARM64_FLAGS] & 0b101 != 0 => Err(refuse(
            "is not little-endian with pages of 4 KiB",
            "use a kernel built with CONFIG_ARM64_4K_PAGES=y and CONFIG_CPU_LITTLE_ENDIAN=y",
        )),
        _ => Ok((kernel, release)),
    }
}

/// The file may be compressed as a whole, and may be a bzImage or an EFI zboot image.
fn uncompressed(path: &Path) -> io::Result<Vec<u8>> {
    let image = read_at_most(open_decompressed(path)?, MAX_KERNEL_BYTES)?;
    let Some((stream, size)) = bz_payload(&image).or_else(|| zboot_payload(&image)) else {
        return Ok(image);
    };
    read_at_most(decompress(stream)?.take(size.into()), MAX_KERNEL_BYTES)
}

fn arch_of(kernel: &[u8]) -> Option<Arch> {
    if kernel.starts_with(b"\x7fELF\x02") {
        // QEMU would load an ELF for arm64 at its virtual addresses.
        (kernel.get(18..20)? == [62, 0]).then_some(Arch::Amd64)
    } else {
        (&field(kernel, ARM64_MAGIC)? == b"ARM\x64").then_some(Arch::Arm64)
    }
}

/// The compressed kernel inside a bzImage, and its uncompressed size.
fn bz_payload(image: &[u8]) -> Option<(&[u8], u32)> {
    if &field(image, HEADER_MAGIC)? != b"HdrS" {
        return None;
    }
    let setup_bytes = (usize::from(image[SETUP_SECTORS]) + 1) * 512;
    let start = setup_bytes + number(image, PAYLOAD_OFFSET)?;
    let payload = image.get(start..)?.get(..number(image, PAYLOAD_LENGTH)?)?;
    let (stream, size) = payload.split_last_chunk()?;
    // The size is gzip's own last field; after every other format the kernel's build appends it.
    let stream = if stream.starts_with(b"\x1f\x8b") { payload } else { stream };
    Some((stream, u32::from_le_bytes(*size)))
}

/// The same of an EFI zboot image. Its length leaves out a size that the build appended.
fn zboot_payload(image: &[u8]) -> Option<(&[u8], u32)> {
    if !image.starts_with(b"MZ") || &field(image, ZBOOT_MAGIC)? != b"zimg" {
        return None;
    }
    let (start, length) =
        (number(image, ZBOOT_PAYLOAD_OFFSET)?, number(image, ZBOOT_PAYLOAD_LENGTH)?);
    Some((image.get(start..)?.get(..length)?, u32::MAX))
}

fn field(image: &[u8], at: usize) -> Option<[u8; 4]> {
    image.get(at..)?.first_chunk().copied()
}

fn number(image: &[u8], at: usize) -> Option<usize> {
    field(image, at).map(|bytes| u32::from_le_bytes(bytes) as usize)
}

/// The word after "Linux version" in the kernel's banner.
fn release(kernel: &[u8]) -> Option<String> {
    const BANNER: &[u8] = b"Linux version ";
    /// The length of a field of `uname`.
    const MAX_RELEASE_BYTES: usize = 64;
    memmem::find_iter(kernel, BANNER).find_map(|at| {
        let word: String = (kernel[at + BANNER.len()..].iter().take(MAX_RELEASE_BYTES))
            .take_while(|byte| byte.is_ascii_graphic() && **byte != b'/')
            .map(|&byte| char::from(byte))
            .collect();
        word.starts_with(|first: char| first.is_ascii_digit()).then_some(word)
    })
}
