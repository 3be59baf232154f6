//! Packs files as an EROFS image.
//!
//! Every source is first read into a [`Tree`], so all get the same limits and the same result.

mod archive;
mod bytecode;
mod debian;
mod erofs;
mod folder;
mod limits;
mod node;
mod source;
mod tree;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

pub(crate) use self::archive::add_layer;
pub use self::source::Source;
use self::tree::Tree;
use crate::compression::open_decompressed;
use crate::error::IoContext;
use crate::spool::Spool;
use crate::tarball::{self, EndMarker};
use crate::{Arch, Error, Result};

/// The time of a file whose own is not kept: 2000-01-01, since zip refuses anything before 1980.
const FILE_TIME: Duration = Duration::from_secs(946_684_800);

/// Writes a folder, a tar file or packages to `out` as one layer, whose bytes depend only on the
/// files' names, content, modes and owners. A [`Source::Image`] needs an [`crate::Importer`].
/// Only packages depend on `arch`.
///
/// Here and in all that packs, scratch space is taken beside `out`, which is replaced only on
/// success.
pub fn build_image(source: &Source, arch: Arch, out: &Path) -> Result<()> {
    // Files stay where they are until the image is written.
    let mut _packages = None;
    pack(out, |tree| {
        match source {
            Source::Folder(path) => folder::add_root(path, tree, &[out])?,
            Source::Tar(path) => archive::add_root(path, tree)?,
            Source::Debian(packages) => _packages = Some(debian::install(packages, arch, tree)?),
            Source::Image(image) => {
                return Err(Error::input(
                    format!("{image} is a container image, not a root file system"),
                    "import its layers",
                ));
            }
        }
        bytecode::retime(tree)?;
        tree.set_all_times(FILE_TIME);
        Ok(())
    })
}

/// Writes the OCI layer in the file `tar`, which need not be trusted, to `out`.
pub fn pack_layer_tar(tar: &Path, out: &Path) -> Result<()> {
    let input = open_decompressed(tar).map_err(tarball::unreadable)?;
    pack(out, |tree| add_layer(input, EndMarker::Required, tree))
}

/// Writes an image to `out` whose root holds these files and folders as `0`, `1` and so on.
///
/// Everything in it is root's and readable by all. Its bytes depend only on names, content and
/// which files are executable. A link in `paths` is followed; one inside a folder is kept.
pub fn pack_inputs(paths: &[PathBuf], out: &Path) -> Result<()> {
    pack(out, |tree| {
        paths.iter().enumerate().try_for_each(|(position, path)| {
            folder::add_input(path, Path::new(&position.to_string()), tree, &[out])
        })
    })
}

/// Writes the tree that `fill` makes to `out`.
pub(crate) fn pack(out: &Path, fill: impl FnOnce(&mut Tree) -> Result<()>) -> Result<()> {
    let out = path::absolute(out).writing(out)?;
    let beside = out.parent().unwrap_or(&out);
    let mut tree = Tree::new(Spool::create_in(beside)?);
    fill(&mut tree)?;
    let draft = tempfile::Builder::new()
        .prefix(".holdfast-image-")
        .permissions(Permissions::from_mode(0o644))
        .tempfile_in(beside)
        .writing(&out)?;
    erofs::write(&tree, draft.as_file(), &out)?;
    draft.persist(&out).map(drop).map_err(|failure| failure.error).writing(&out)
}
