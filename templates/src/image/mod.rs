//! Packs a root file system as an EROFS image.
//!
//! Every source is first copied into a [`Tree`], so all get the same limits and the same result.

mod archive;
mod bytecode;
mod debian;
mod erofs;
mod folder;
mod source;
mod tree;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path};

pub use self::source::Source;
use self::tree::Tree;
use crate::Result;
use crate::error::IoContext;

/// The time of every file in an image: 2000-01-01, since zip refuses anything before 1980.
const FILE_TIME: u32 = 946_684_800;

/// Writes `source` to `out` as an EROFS image, whose bytes depend only on the files' names,
/// content, modes and owners, and on the version of `mkfs.erofs`.
///
/// Scratch space is taken beside `out`, which is replaced only on success.
pub fn build_image(source: &Source, out: &Path) -> Result<()> {
    let mkfs = erofs::Mkfs::find()?;
    let out = path::absolute(out).writing(out)?;
    let scratch = tempfile::Builder::new()
        .prefix(".holdfast-image-")
        // Private, since for a moment it holds the source's setuid files with their real owners.
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(out.parent().unwrap_or(&out))
        .writing(&out)?;
    let mut tree = Tree::create(&scratch.path().join("root"))?;
    match source {
        Source::Folder(path) => folder::copy(path, &mut tree, &[scratch.path(), &out]),
        Source::Tar(path) => archive::extract(path, &mut tree),
        Source::Debian(packages) => debian::install(packages, &mut tree),
    }?;
    bytecode::retime(&tree)?;
    let image = mkfs.pack(&tree, scratch.path())?;
    fs::rename(image, &out).writing(&out)
}
