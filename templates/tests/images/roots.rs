//! Folders, tar files and packages, each packed as one layer.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use holdfast_templates::{Arch, Result, Source, build_image};
use rig::oci::gzip;
use tar::EntryType::{self, Char, Directory, Fifo, GNULongName, Link, Regular, Symlink, XHeader};
use tempfile::tempdir;

use crate::packed::{Packed, assert_bad_input, run, saved};

const IMAGE_TIME: u32 = 946_684_800;

fn build(source: &Source) -> Result<Packed> {
    Packed::by(|out| build_image(source, Arch::HOST, out))
}

fn of_tar(bytes: &[u8]) -> Result<Packed> {
    build(&Source::Tar(saved(bytes).path().into()))
}

/// A tar entry, unchecked. `data` is a link's target, or else the content.
fn entry_with(kind: EntryType, name: &str, data: &str, mode: u32, owner: u64) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    let (target, content) = if matches!(kind, Symlink | Link) { (data, "") } else { ("", data) };
    header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
    header.set_entry_type(kind);
    header.set_size(content.len() as u64);
    header.set_mode(mode);
    header.set_uid(owner);
    header.set_gid(owner);
    header.set_cksum();
    let mut bytes = [header.as_bytes(), content.as_bytes()].concat();
    bytes.resize(bytes.len().next_multiple_of(512), 0);
    bytes
}

fn entry(kind: EntryType, name: &str, data: &str) -> Vec<u8> {
    entry_with(kind, name, data, 0o755, 0)
}

fn archive(entries: &[Vec<u8>]) -> Vec<u8> {
    [entries.concat(), vec![0; 1024]].concat()
}

fn write_dated(path: &Path, content: &[u8], seconds: u64) {
    fs::create_dir_all(path.parent().expect("a parent")).expect("make folders");
    fs::write(path, content).expect("write a file");
    let time = UNIX_EPOCH + Duration::from_secs(seconds);
    File::open(path).and_then(|file| file.set_modified(time)).expect("date a file");
}

#[test]
fn the_same_content_gives_the_same_image_from_any_source() {
    let folder = tempdir().unwrap();
    let (bin, tool) = (folder.path().join("bin"), folder.path().join("bin/tool"));
    write_dated(&tool, b"content", 1_700_000_000);
    for path in [&bin, &tool] {
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    fs::hard_link(&tool, bin.join("twin")).unwrap();
    symlink("tool", bin.join("alias")).unwrap();
    let expected = build(&Source::Folder(folder.path().into())).unwrap().digest();

    let mut entries = vec![
        entry(Symlink, "./bin/alias", "tool"),
        entry(Regular, "/bin/twin", "content"),
        entry(Link, "bin/tool", "./bin/twin"),
    ];
    let tar = archive(&entries);
    let in_two_parts = [gzip(&tar[..700]), gzip(&tar[700..])].concat();
    let zstd = zstd::encode_all(&tar[..], 1).unwrap();
    let xz = liblzma::encode_all(&tar[..], 1).unwrap();
    for bytes in [gzip(&tar), in_two_parts, zstd, xz, tar] {
        assert_eq!(of_tar(&bytes).unwrap().digest(), expected);
    }

    entries.push(entry(Regular, "bin/alias", "changed"));
    assert_ne!(of_tar(&archive(&entries)).unwrap().digest(), expected);
}

#[test]
fn a_tar_keeps_modes_owners_and_links() {
    let image = of_tar(&archive(&[
        entry_with(Directory, "locked", "", 0o500, 70_000),
        entry_with(Regular, "locked/shadow", "secret", 0o000, 42),
        entry_with(Regular, "su", "program", 0o4755, 0),
        entry(Link, "twin", "su"),
        entry_with(Symlink, "alias", "/su", 0o777, 1000),
        entry(Fifo, "pipe", ""),
        entry(Char, "dev/null", ""),
    ]))
    .unwrap();
    for (path, expected) in [
        ("/locked", "Uid: 70000 Gid: 70000 Access: 0500"),
        ("/locked/shadow", "Uid: 42 Gid: 42 Access: 0000"),
        ("/twin", "Links: 2"),
        ("/alias", "symlink"),
        ("/alias", "Uid: 1000"),
        ("/pipe", "FIFO"),
    ] {
        let inode = image.describe(path);
        assert!(inode.contains(expected), "{inode}");
    }
    assert_eq!(image.mode("/su"), 0o104_755);
}

#[test]
fn every_size_of_file_and_folder_reads_back() {
    let folder = tempdir().unwrap();
    let sizes = [0, 4_032, 4_096, 8_192, 256 << 10].into_iter().flat_map(|size| [size, size + 1]);
    for size in sizes.chain([4_095, 600_000]) {
        let content: Vec<u8> = (0..size).map(|at| (at % 251) as u8).collect();
        fs::write(folder.path().join(format!("-{size}")), content).unwrap();
    }
    // Listings that end before, at and after the room beside an inode, and a block's end.
    for count in [0, 250, 251, 254, 255, 2_000] {
        let parent = folder.path().join(format!("folder-{count}"));
        fs::create_dir(&parent).unwrap();
        (0..count).for_each(|name| fs::write(parent.join(format!("{name:04}")), "x").unwrap());
    }
    fs::write(folder.path().join("n".repeat(255)), "long").unwrap();
    symlink("t/".repeat(2_047), folder.path().join("far")).unwrap();

    let image = build(&Source::Folder(folder.path().into())).unwrap();
    run(Command::new("diff")
        .args(["-r", "--no-dereference"])
        .arg(folder.path())
        .arg(image.extract()));
    assert!(fs::metadata(image.path()).unwrap().len() < 2 << 20, "small files take no block");
}

#[test]
fn a_sparse_file_is_filled_in() {
    let folder = tempdir().unwrap();
    let script = "truncate -s 1M holes; echo end >> holes; echo x > next; tar -cSf tar holes next";
    run(Command::new("sh").args(["-c", script]).current_dir(&folder));
    let image = build(&Source::Tar(folder.path().join("tar"))).unwrap();
    for name in ["holes", "next"] {
        run(Command::new("cmp").arg(folder.path().join(name)).arg(image.extract().join(name)));
    }
}

#[test]
fn links_in_a_tar_lead_into_the_image_and_never_out() {
    let outside = tempdir().unwrap();
    let precious = outside.path().join("precious");
    fs::write(&precious, "untouched").unwrap();
    let before = fs::metadata(&precious).unwrap().permissions();
    let outside_name = outside.path().to_str().unwrap();

    let image = of_tar(&archive(&[
        entry(Symlink, "absolute", outside_name),
        entry(Regular, "absolute/planted", "one"),
        entry(Symlink, "relative", &format!("../../../../../..{outside_name}")),
        entry(Regular, "relative/precious", "two"),
        entry(Symlink, "replaced", precious.to_str().unwrap()),
        entry(Regular, "replaced", "three"),
        entry(Symlink, "kept", precious.to_str().unwrap()),
    ]))
    .unwrap();

    assert_eq!(fs::read_dir(&outside).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(&precious).unwrap(), "untouched");
    assert_eq!(fs::metadata(&precious).unwrap().permissions(), before);
    assert!(image.describe(&format!("{outside_name}/planted")).contains("Size: 3"));
    assert!(image.describe(&format!("{outside_name}/precious")).contains("Size: 3"));
    assert!(image.describe("/replaced").contains("regular file"));
}

#[test]
fn a_bad_tar_is_refused_with_its_cause() {
    let file = |name| entry(Regular, name, "x");
    let long_name = |name: String| archive(&[entry(GNULongName, "@", &name), file("short")]);
    let good = archive(&[file("a")]);
    let mut bad_checksum = gzip(&good);
    let checksum_at = bad_checksum.len() - 8;
    bad_checksum[checksum_at] ^= 1;
    let mut huge = tar::Header::from_byte_slice(&good[..512]).clone();
    huge.set_size(1 << 40);
    huge.set_cksum();

    for (bytes, cause) in [
        (archive(&[file("../a")]), "has `..`"),
        (archive(&[entry(Link, "a", "/etc/passwd")]), "no earlier file"),
        (archive(&[entry(Symlink, "a", "a"), file("a/b")]), "loop"),
        (archive(&[entry(Symlink, "a", "")]), "target is empty"),
        (archive(&[file("a"), file("a/b")]), "is inside a file"),
        (archive(&[entry(XHeader, "@", "9 path=a\n1"), file("a")]), "malformed"),
        (archive(&[entry(XHeader, "@", "8 a=\n\nb\n9 size=7\n"), file("a")]), "two sizes"),
        (archive(&[entry(Directory, "a", &"x".repeat(2 << 20))]), "belongs to no file"),
        (archive(&[entry(Symlink, ".", "/")]), "is the root"),
        (archive(&[entry(XHeader, "@", "22 GNU.sparse.major=1\n"), file("a")]), "sparse"),
        (archive(&[file("manifest.json"), file("oci-layout")]), "docker-archive:"),
        (archive(&[]), "is empty"),
        (long_name("a".repeat(256)), "over 255 bytes"),
        (long_name("a/".repeat(300) + "a"), "256 folders deep"),
        (long_name("a".repeat(2 << 20)), "header is over 1 MiB"),
        (huge.as_bytes().to_vec(), "limit of 64 GiB"),
        (good[..512].to_vec(), "ends too early"),
        (good[..1024].to_vec(), "ends too early"),
        (bad_checksum, "damaged"),
        (b"BZh91AY&SY".to_vec(), "bzip2 is not supported"),
        (b"FROM debian\n".repeat(100), "not a tar file"),
    ] {
        assert_bad_input(of_tar(&bytes), cause);
    }
}

#[test]
fn an_image_can_be_built_inside_its_source_and_a_failure_leaves_it_alone() {
    let folder = tempdir().unwrap();
    let (source, out) = (Source::Folder(folder.path().into()), folder.path().join("image"));
    fs::write(folder.path().join("file"), "content").unwrap();
    build_image(&source, Arch::HOST, &out).unwrap();
    let first = fs::read(&out).unwrap();
    build_image(&source, Arch::HOST, &out).unwrap();
    assert_eq!(fs::read(&out).unwrap(), first);

    build_image(&Source::Tar(folder.path().join("file")), Arch::HOST, &out).unwrap_err();
    assert_eq!(fs::read(&out).unwrap(), first);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}

#[test]
fn compiled_python_stays_current_or_stale_as_it_was() {
    let pyc = |flags: u32, time: u32| [*b"\xa7\r\r\n", flags.to_le_bytes(), time.to_le_bytes()];
    let cases = [
        ("current", pyc(0, 5_000), pyc(0, IMAGE_TIME)),
        ("stale", pyc(0, IMAGE_TIME), pyc(0, 0)),
        ("by_hash", pyc(3, 5_000), pyc(3, 5_000)),
    ];
    let compiled = |root: &Path, name| root.join(format!("__pycache__/{name}.cpython-311.pyc"));
    let folder = tempdir().unwrap();
    for (name, before, _) in cases {
        write_dated(&folder.path().join(format!("{name}.py")), b"pass", 5_000);
        write_dated(&compiled(folder.path(), name), before.as_flattened(), 6_000);
    }

    let image = build(&Source::Folder(folder.path().into())).unwrap();
    let root = image.extract();
    for (name, before, after) in cases {
        assert_eq!(fs::read(compiled(&root, name)).unwrap(), after.as_flattened(), "{name}");
        assert_eq!(fs::read(compiled(folder.path(), name)).unwrap(), before.as_flattened());
    }
}

#[test]
fn from_names_packages_a_folder_or_a_file() {
    let packages = ["g++", "libstdc++6", "python3.11"].map(str::to_owned).to_vec();
    assert_eq!(
        Source::parse("debian:g++, libstdc++6,python3.11,").unwrap(),
        Source::Debian(packages)
    );
    assert_eq!(Source::parse("src").unwrap(), Source::Folder("src".into()));
    assert_eq!(Source::parse("Cargo.toml").unwrap(), Source::Tar("Cargo.toml".into()));
    for text in [
        "",
        "./missing",
        "missing.tar",
        "debian:",
        "debian:--help",
        "debian:a b",
        "debian:?essential",
    ] {
        assert!(Source::parse(text).unwrap_err().is_bad_input(), "{text}");
    }
}
