//! Kernels in the forms that distributions ship, in miniature. The sandbox's tests boot a real one.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use holdfast_templates::{Arch, KernelFiles, KernelSource, Result, cached_kernel, prepare_kernel};
use rig::oci::gzip;
use tempfile::{TempDir, tempdir};

const RELEASE: &str = "6.8.0-1-test";
const PVH_NOTE: &[u8] = b"\x12\0\0\0Xen\0";

fn elf(note: &[u8]) -> Vec<u8> {
    let banner = format!("Linux version %s\0Linux version {RELEASE} (builder)\0");
    [b"\x7fELF\x02", &[0; 13][..], &[62, 0], note, banner.as_bytes()].concat()
}

fn bz_image(payload: &[u8]) -> Vec<u8> {
    let mut setup = vec![0; 1024];
    setup[0x1f1] = 1;
    setup[0x202..0x206].copy_from_slice(b"HdrS");
    setup[0x24c..0x250].copy_from_slice(&(payload.len() as u32).to_le_bytes());
    [&setup, payload, b"the decompressor"].concat()
}

/// An arm64 kernel. The usual flags say: little-endian, pages of 4 KiB, and placed anywhere.
fn arm64_image(flags: u8) -> Vec<u8> {
    let banner = format!("Linux version {RELEASE} (builder)\0");
    [b"MZ", &[0; 22][..], &[flags], &[0; 31], b"ARM\x64", banner.as_bytes()].concat()
}
const USUAL_FLAGS: u8 = 0b1010;

fn zboot_image(payload: &[u8]) -> Vec<u8> {
    let (start, length) = (64u32.to_le_bytes(), (payload.len() as u32).to_le_bytes());
    [b"MZ\0\0zimg", &start[..], &length, &[0; 48], payload, b"the decompressor"].concat()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).expect("compress")
}

fn xz(bytes: &[u8]) -> Vec<u8> {
    liblzma::encode_all(bytes, 1).expect("compress")
}

/// An installed kernel with four drivers built in, and the rest as modules.
struct Installed(TempDir, Arch);

impl Installed {
    fn new(arch: Arch) -> Self {
        let kernel = Self(tempdir().expect("make a folder"), arch);
        kernel.write(&kernel.image(), &elf(PVH_NOTE));
        let builtin = "kernel/virtio_mmio.ko\nkernel/virtio-console.ko\n\
                       kernel/fs/overlay.ko\nkernel/fs/ext4.ko\n";
        for (name, content) in [
            ("modules.builtin", builtin.into()),
            ("kernel/virtio_blk.ko.xz", xz(b"\0depends=virtio-ring,virtio_mmio\0")),
            ("kernel/virtio_ring.ko", b"\0depends=\0".into()),
            ("kernel/virtio_net.ko", b"\0depends=net_failover,virtio_ring\0".into()),
            ("kernel/net_failover.ko", b"\0depends=\0".into()),
            ("kernel/fs/erofs.ko.zst", zstd(b"\0depends=libcrc32c,virtio_ring\0")),
            ("kernel/libcrc32c.ko", b"\0softdep=pre: crc32c post: unused\0".into()),
            ("kernel/crc32c_generic.ko", b"\0depends=\0".into()),
            ("kernel/unused.ko", b"\0depends=\0".into()),
        ] {
            kernel.write(&kernel.module(name), &content);
        }
        kernel
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn image(&self) -> PathBuf {
        self.path(&format!("image/boot/vmlinuz-{RELEASE}"))
    }

    fn module(&self, name: &str) -> PathBuf {
        self.path(&format!("image/lib/modules/{RELEASE}/{name}"))
    }

    fn write(&self, path: &Path, content: &[u8]) {
        fs::create_dir_all(path.parent().expect("a parent")).expect("make folders");
        fs::write(path, content).expect("write a file");
    }

    fn prepare(&self, path: &Path) -> Result<KernelFiles> {
        prepare_kernel(&KernelSource::Path(path.into()), self.1, &self.path("cache"))
    }

    /// Packs the folder `part` as `linux-PART-RELEASE`.
    fn package(&self, part: &str) -> PathBuf {
        let name = format!("linux-{part}-{RELEASE}");
        let control = format!("Package: {name}\nVersion: 1\nArchitecture: amd64\n");
        self.write(&self.path(part).join("DEBIAN/control"), control.as_bytes());
        let package = self.path(&format!("{name}_1_amd64.deb"));
        let mut command = Command::new("dpkg-deb");
        command.args(["--nocheck", "--build"]).arg(self.path(part)).arg(&package);
        assert!(command.output().expect("run dpkg-deb").status.success());
        package
    }

    #[track_caller]
    fn assert_refused(&self, path: &Path, cause: &str) {
        let error = self.prepare(path).expect_err(cause);
        assert!(error.is_bad_input() && error.to_string().contains(cause), "{cause}: {error}");
    }
}

#[test]
fn modules_come_uncompressed_and_after_what_they_need() {
    let kernel = Installed::new(Arch::Amd64);
    let files = kernel.prepare(&kernel.image()).unwrap();
    assert_eq!(files.release, RELEASE);

    let mut names = Vec::new();
    let mut reader = cpio::NewcReader::new(File::open(files.modules).unwrap()).unwrap();
    while !reader.entry().is_trailer() {
        names.push(reader.entry().name().to_owned());
        let mut content = Vec::new();
        reader = cpio::NewcReader::new(reader.to_writer(&mut content).unwrap()).unwrap();
        assert!(content.is_ascii());
    }
    assert_eq!(
        names,
        [
            "modules",
            "modules/00-virtio_ring.ko",
            "modules/01-virtio_blk.ko",
            "modules/02-net_failover.ko",
            "modules/03-virtio_net.ko",
            "modules/04-crc32c_generic.ko",
            "modules/05-libcrc32c.ko",
            "modules/06-erofs.ko"
        ]
    );
}

#[test]
fn every_compression_gives_the_same_kernel() {
    let kernel = Installed::new(Arch::Amd64);
    let elf = elf(PVH_NOTE);
    let size = (elf.len() as u32).to_le_bytes();
    let block = lz4_flex::compress(&elf);
    let lz4 = [&b"\x02\x21\x4c\x18"[..], &(block.len() as u32).to_le_bytes(), &block].concat();

    let sized = [zstd(&elf), xz(&elf), lz4].map(|stream| [&stream[..], &size].concat());
    for payload in sized.into_iter().chain([gzip(&elf)]) {
        kernel.write(&kernel.image(), &bz_image(&payload));
        assert_eq!(fs::read(kernel.prepare(&kernel.image()).unwrap().kernel).unwrap(), elf);
    }
}

#[test]
fn every_form_of_an_arm64_kernel_gives_the_plain_image() {
    let (kernel, image) = (Installed::new(Arch::Arm64), arm64_image(USUAL_FLAGS));
    let zboot = [gzip(&image), zstd(&image)].map(|payload| zboot_image(&payload));
    for form in [image.clone(), gzip(&image), gzip(&zboot[1])].into_iter().chain(zboot) {
        kernel.write(&kernel.image(), &form);
        assert_eq!(fs::read(kernel.prepare(&kernel.image()).unwrap().kernel).unwrap(), image);
    }
    for (content, cause) in [
        (arm64_image(0b1110), "CONFIG_ARM64_4K_PAGES"),
        (arm64_image(0b1011), "little-endian"),
        (zboot_image(&gzip(&image))[..70].to_vec(), "not a Linux kernel that boots on arm64"),
    ] {
        kernel.write(&kernel.image(), &content);
        kernel.assert_refused(&kernel.image(), cause);
    }
}

#[test]
fn a_kernel_of_the_other_architecture_is_refused_even_if_it_is_in_the_cache() {
    let mut kernel = Installed::new(Arch::Amd64);
    let package = kernel.package("image");
    kernel.prepare(&package).unwrap();
    kernel.write(&kernel.image(), &arm64_image(USUAL_FLAGS));
    kernel.assert_refused(&kernel.image(), "is a kernel for arm64, not for amd64");

    kernel.1 = Arch::Arm64;
    kernel.assert_refused(&package, "is a kernel for amd64, not for arm64");
}

#[test]
fn a_package_finds_the_package_of_its_modules() {
    let kernel = Installed::new(Arch::Amd64);
    let expected = fs::read(kernel.prepare(&kernel.image()).unwrap().modules).unwrap();
    fs::create_dir(kernel.path("modules")).unwrap();
    fs::rename(kernel.path("image/lib"), kernel.path("modules/lib")).unwrap();

    let image = kernel.package("image");
    kernel.assert_refused(&image, "cannot find the modules");
    let modules = kernel.package("modules");
    kernel.assert_refused(&modules, "holds no kernel");
    assert_eq!(fs::read(kernel.prepare(&image).unwrap().modules).unwrap(), expected);
}

#[test]
fn builders_share_a_cache_and_mend_it() {
    let kernel = Installed::new(Arch::Amd64);
    let package = kernel.package("image");
    let all = thread::scope(|scope| {
        [(); 8]
            .map(|()| scope.spawn(|| kernel.prepare(&package)))
            .map(|t| t.join().unwrap().unwrap())
    });
    assert!(all.iter().all(|files| *files == all[0]));
    assert_eq!(
        cached_kernel(kernel.1, &kernel.path("cache")),
        None,
        "that is for the distribution's"
    );

    fs::remove_file(&all[0].kernel).unwrap();
    assert_eq!(fs::read(kernel.prepare(&package).unwrap().kernel).unwrap(), elf(PVH_NOTE));
}

#[test]
fn a_kernel_that_cannot_run_a_sandbox_is_refused_with_the_reason() {
    let kernel = Installed::new(Arch::Amd64);
    let image = kernel.image();
    fs::remove_file(kernel.module("kernel/libcrc32c.ko")).unwrap();
    kernel.assert_refused(&image, "erofs needs libcrc32c");
    fs::remove_file(kernel.module("kernel/fs/erofs.ko.zst")).unwrap();
    kernel.assert_refused(&image, "CONFIG_EROFS_FS");

    for (content, cause) in [
        (elf(b""), "CONFIG_PVH"),
        (
            bz_image(&zstd(&elf(PVH_NOTE)))[..1030].to_vec(),
            "not a Linux kernel that boots on amd64",
        ),
        (Vec::new(), "not a Linux kernel that boots on amd64"),
        (b"!<arch>\ncut short".to_vec(), "dpkg-deb failed"),
    ] {
        kernel.write(&image, &content);
        kernel.assert_refused(&image, cause);
    }
    kernel.assert_refused(&kernel.path("missing"), "cannot read");
}
