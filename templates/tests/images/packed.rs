//! An EROFS file, as erofs-utils see it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use holdfast_templates::{Arch, Image, ImageSource, Importer, Result, pack_layer_tar};
use rig::oci::Layer;
use tempfile::{NamedTempFile, TempDir, tempdir};

/// The architecture that this machine is not.
pub(crate) const FOREIGN: Arch =
    if matches!(Arch::HOST, Arch::Amd64) { Arch::Arm64 } else { Arch::Amd64 };

pub(crate) struct Packed(TempDir);

impl Packed {
    /// What `pack` writes, which has to pass `fsck.erofs`. If it fails, it has to leave nothing.
    pub(crate) fn by(pack: impl FnOnce(&Path) -> Result<()>) -> Result<Self> {
        let packed = Self(tempdir().expect("make a folder"));
        let result = pack(&packed.path());
        let files = fs::read_dir(&packed.0).expect("list the folder").count();
        assert_eq!(files, usize::from(result.is_ok()));
        result?;
        assert_eq!(fs::metadata(packed.path()).expect("find the image").len() % 4_096, 0);
        run(Command::new("fsck.erofs").arg("--extract").arg(packed.path()));
        Ok(packed)
    }

    pub(crate) fn layer(layer: &Layer) -> Result<Self> {
        Self::by(|out| pack_layer_tar(saved(&layer.tar()).path(), out))
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.0.path().join("image")
    }

    pub(crate) fn digest(&self) -> blake3::Hash {
        blake3::hash(&fs::read(self.path()).expect("read the image"))
    }

    /// The inode at `path`, with single spaces between the words.
    pub(crate) fn describe(&self, path: &str) -> String {
        let mut dump = Command::new("dump.erofs");
        let output = run(dump.env("TZ", "UTC").arg(format!("--path={path}")).arg(self.path()));
        output.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// The type and permission bits, of which `dump.erofs` hides some.
    pub(crate) fn mode(&self, path: &str) -> u16 {
        let inode = self.raw_inode(path);
        u16::from_le_bytes([inode[4], inode[5]])
    }

    /// The extended attributes, each as its prefix's number, the rest of its name and its value.
    pub(crate) fn xattrs(&self, path: &str) -> Vec<(u8, String, Vec<u8>)> {
        let inode = self.raw_inode(path);
        let mut rest = inode.get(64 + 12..).unwrap_or_default();
        let mut xattrs = Vec::new();
        while let [name_bytes, prefix, value_bytes, 0, after @ ..] = rest {
            let (name, after) = after.split_at(usize::from(*name_bytes));
            let value = after[..usize::from(*value_bytes)].to_vec();
            rest = &rest[(4 + name.len() + value.len()).next_multiple_of(4)..];
            xattrs.push((*prefix, String::from_utf8_lossy(name).into_owned(), value));
        }
        xattrs
    }

    fn raw_inode(&self, path: &str) -> Vec<u8> {
        let inode = self.describe(path);
        let number = |label: &str| -> usize {
            let word = inode.split_once(label).and_then(|(_, rest)| rest.split(' ').next());
            word.and_then(|word| word.parse().ok()).unwrap_or_else(|| panic!("{inode}"))
        };
        let image = fs::read(self.path()).expect("read the image");
        image[number("NID: ") * 32..][..64 + number("Xattr size: ")].to_vec()
    }

    pub(crate) fn extract(&self) -> PathBuf {
        let root = self.0.path().join("root");
        if !root.exists() {
            let extract = format!("--extract={}", root.display());
            run(Command::new("fsck.erofs").arg(extract).arg(self.path()));
        }
        root
    }
}

pub(crate) fn resolve(importer: &Importer, text: &str) -> Result<Image> {
    importer.resolve(&ImageSource::parse(text, Path::new(""))?, Arch::HOST)
}

/// The image that `text` names, and the hash of each of its packed layers.
pub(crate) fn import(text: &str) -> Result<(Image, Vec<blake3::Hash>)> {
    let importer = Importer::new()?;
    let image = resolve(&importer, text)?;
    let pack = |layer| Ok(Packed::by(|out| importer.pack_layer(&image, layer, out))?.digest());
    let layers = (0..image.layers.len()).map(pack).collect::<Result<_>>()?;
    Ok((image, layers))
}

/// What [`import`] should give for these layers.
pub(crate) fn hashes(layers: &[Layer]) -> Vec<blake3::Hash> {
    layers.iter().map(|layer| Packed::layer(layer).expect("pack a layer").digest()).collect()
}

#[track_caller]
pub(crate) fn assert_bad_input<T>(result: Result<T>, cause: &str) {
    let Err(error) = result else { panic!("accepted, despite: {cause}") };
    assert!(error.is_bad_input() && error.to_string().contains(cause), "{cause}: {error}");
}

#[track_caller]
pub(crate) fn assert_unable<T>(result: Result<T>, cause: &str) {
    let Err(error) = result else { panic!("succeeded, despite: {cause}") };
    assert!(!error.is_bad_input() && error.to_string().contains(cause), "{cause}: {error}");
}

pub(crate) fn saved(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().expect("make a file");
    fs::write(&file, bytes).expect("write a file");
    file
}

#[track_caller]
pub(crate) fn run(command: &mut Command) -> String {
    let path = format!("{}:/usr/sbin", std::env::var("PATH").expect("PATH is set"));
    let output = command.env("PATH", path).output().expect("run a program");
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}: {text}");
    text
}
