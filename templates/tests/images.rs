//! Images are built by the real `mkfs.erofs`, and read back by `dump.erofs` and `fsck.erofs`.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use holdfast_templates::{Error, Source, build_image};
use tar::EntryType::{self, Char, Directory, Fifo, GNULongName, Link, Regular, Symlink, XHeader};
use tempfile::{TempDir, tempdir};

const IMAGE_TIME: u32 = 946_684_800;

struct Image(TempDir);

impl Image {
    fn build(source: &Source) -> Result<Self, Error> {
        let image = Self(tempdir().expect("make a folder"));
        build_image(source, &image.path()).map(|()| image)
    }

    fn of_tar(bytes: &[u8]) -> Result<Self, Error> {
        let file = tempfile::NamedTempFile::new().expect("make a file");
        fs::write(&file, bytes).expect("write the archive");
        Self::build(&Source::Tar(file.path().into()))
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("image")
    }

    fn digest(&self) -> blake3::Hash {
        blake3::hash(&fs::read(self.path()).expect("read the image"))
    }

    /// The inode at `path`, with single spaces between the words.
    fn describe(&self, path: &str) -> String {
        let output = run(Command::new("dump.erofs").arg(format!("--path={path}")).arg(self.path()));
        output.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    fn extract(&self) -> PathBuf {
        let root = self.0.path().join("root");
        let extract = format!("--extract={}", root.display());
        run(Command::new("fsck.erofs").arg(extract).arg(self.path()));
        root
    }
}

fn run(command: &mut Command) -> String {
    let path = format!("{}:/usr/sbin", std::env::var("PATH").expect("PATH is set"));
    let output = command.env("PATH", path).output().expect("run a program");
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}: {text}");
    text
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

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("compress")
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
    let expected = Image::build(&Source::Folder(folder.path().into())).unwrap().digest();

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
        assert_eq!(Image::of_tar(&bytes).unwrap().digest(), expected);
    }

    entries.push(entry(Regular, "bin/alias", "changed"));
    assert_ne!(Image::of_tar(&archive(&entries)).unwrap().digest(), expected);
}

#[test]
fn a_tar_keeps_modes_owners_and_links() {
    let image = Image::of_tar(&archive(&[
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
    // dump.erofs hides the setuid bit. An inode's mode is at byte 4, and inodes are 32 bytes apart.
    let inode = image.describe("/su");
    let number: usize =
        inode.split(' ').skip_while(|w| *w != "NID:").nth(1).unwrap().parse().unwrap();
    let bytes = fs::read(image.path()).unwrap();
    assert_eq!(bytes[number * 32 + 4..][..2], 0o104_755_u16.to_le_bytes());
}

#[test]
fn links_in_a_tar_lead_into_the_image_and_never_out() {
    let outside = tempdir().unwrap();
    let precious = outside.path().join("precious");
    fs::write(&precious, "untouched").unwrap();
    let before = fs::metadata(&precious).unwrap().permissions();
    let outside_name = outside.path().to_str().unwrap();

    let image = Image::of_tar(&archive(&[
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
        (archive(&[file("a"), file("a/b")]), "which is a file"),
        (archive(&[file("a/b"), entry(Symlink, "a", "/")]), "would replace a folder"),
        (archive(&[entry(Symlink, ".", "/")]), "is the root"),
        (archive(&[entry(XHeader, "@", "22 GNU.sparse.major=1\n"), file("a")]), "sparse"),
        (archive(&[file("manifest.json"), file("oci-layout")]), "docker export"),
        (archive(&[]), "is empty"),
        (long_name("a".repeat(256)), "over 255 bytes"),
        (long_name("a/".repeat(300) + "a"), "256 folders deep"),
        (long_name("a".repeat(2 << 20)), "header is over 1 MiB"),
        (huge.as_bytes().to_vec(), "more than 64 GiB"),
        (good[..512].to_vec(), "ends too early"),
        (good[..1024].to_vec(), "ends too early"),
        (bad_checksum, "damaged"),
        (b"BZh91AY&SY".to_vec(), "bzip2 is not supported"),
        (b"FROM debian\n".repeat(100), "not a tar file"),
    ] {
        let Err(error) = Image::of_tar(&bytes) else { panic!("accepted, despite: {cause}") };
        assert!(error.is_bad_input() && error.to_string().contains(cause), "{cause}: {error}");
    }
}

#[test]
fn an_image_can_be_built_inside_its_source_and_a_failure_leaves_it_alone() {
    let folder = tempdir().unwrap();
    let (source, out) = (Source::Folder(folder.path().into()), folder.path().join("image"));
    fs::write(folder.path().join("file"), "content").unwrap();
    build_image(&source, &out).unwrap();
    let first = fs::read(&out).unwrap();
    build_image(&source, &out).unwrap();
    assert_eq!(fs::read(&out).unwrap(), first);

    build_image(&Source::Tar(folder.path().join("file")), &out).unwrap_err();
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

    let image = Image::build(&Source::Folder(folder.path().into())).unwrap();
    let root = image.extract();
    for (name, before, after) in cases {
        assert_eq!(fs::read(compiled(&root, name)).unwrap(), after.as_flattened(), "{name}");
        assert_eq!(fs::read(compiled(folder.path(), name)).unwrap(), before.as_flattened());
    }
}

#[test]
fn debian_python_has_a_shell_and_compiles_nothing_when_it_starts() {
    let image = Image::build(&Source::parse("debian:python3").unwrap()).unwrap();
    let root = image.extract();
    assert!(fs::symlink_metadata(root.join("bin/sh")).is_ok());
    assert!(!root.join("etc/hostname").exists() && !root.join("etc/resolv.conf").exists());

    // The root's own loader stands in for chroot, which needs privilege.
    let libraries = ["lib", "usr/lib"].map(|lib| root.join(lib).join("x86_64-linux-gnu"));
    let trace = run(Command::new(libraries[0].join("ld-linux-x86-64.so.2"))
        .env("LD_LIBRARY_PATH", std::env::join_paths(&libraries).unwrap())
        .env("PYTHONHOME", root.join("usr"))
        .arg(root.join("usr/bin/python3"))
        .args(["-v", "-S", "-B", "-c", "import hashlib, json, random, typing"]));
    let loaded: Vec<_> = trace.lines().filter(|line| line.contains("code object from")).collect();
    assert!(loaded.len() > 10 && loaded.iter().all(|line| line.ends_with(".pyc'")), "{trace}");
}

#[test]
fn an_unknown_package_is_bad_input() {
    let error =
        Image::build(&Source::parse("debian:python3-holdfast-typo").unwrap()).err().unwrap();
    assert!(error.is_bad_input(), "{error}");
    assert!(error.to_string().contains("no package python3-holdfast-typo"), "{error}");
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
    for text in ["", "missing", "debian:", "debian:--help", "debian:a b", "debian:?essential"] {
        assert!(Source::parse(text).unwrap_err().is_bad_input(), "{text}");
    }
}
