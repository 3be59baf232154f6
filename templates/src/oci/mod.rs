//! Imports container images from registries, OCI layouts and archives, with no Docker engine.

mod choose;
mod digest;
mod documents;
mod files;
mod resolve;
mod source;
mod store;

use std::collections::BTreeMap;
use std::io::{BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use oci_spec::distribution::Reference;

use self::digest::{Digest, Hashed};
pub(crate) use self::files::holds_images;
use self::files::{Archives, Files};
pub use self::source::ImageSource;
use self::source::Place;
use self::store::{Blob, Store};
use crate::compression::decompress;
use crate::image::{add_layer, pack};
use crate::registry::Registries;
use crate::tarball::{self, EndMarker};
use crate::{Arch, Error, Result};

/// Few reads from a socket or a file for each that decompression makes.
const BUFFER_BYTES: usize = 128 << 10;

/// An image for one platform. One from a compressed archive holds its scratch space until dropped.
#[derive(Clone, Debug)]
pub struct Image {
    /// `sha256:…` of the manifest. Archives of Docker before 25 have none, so there it is the
    /// image's id.
    pub digest: String,
    /// The lowest first; at least one. Of equal layers, only the highest is listed, since it hides
    /// the others.
    pub layers: Vec<Layer>,
    /// `ENV`.
    pub env: BTreeMap<String, String>,
    /// `WORKDIR`.
    pub workdir: Option<String>,
    /// `USER`: a name or a number, perhaps with `:GROUP`.
    pub user: Option<String>,
    /// `ENTRYPOINT`.
    pub entrypoint: Vec<String>,
    /// `CMD`.
    pub cmd: Vec<String>,
    source: ImageSource,
    origin: Origin,
    /// For each layer, where it is and the digest of its plain tar file.
    blobs: Vec<(Blob, Digest)>,
}

/// One layer of an [`Image`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layer {
    /// `sha256:…` of the plain tar file. [`Importer::pack_layer`] succeeds only if this is true, and
    /// then writes the same bytes for the same id, whatever the image.
    pub id: String,
    /// How much there is to download.
    pub bytes: u64,
}

#[derive(Clone, Debug)]
enum Origin {
    Registry(Reference),
    Files(Arc<Files>),
}

/// Reads images. Threads that share one share its connections, its tokens, and the pauses that
/// registries ask for. Every call blocks.
pub struct Importer {
    registries: Registries,
    archives: Archives,
}

impl Importer {
    /// Connects to nothing yet.
    pub fn new() -> Result<Self> {
        Ok(Self { registries: Registries::new()?, archives: Archives::default() })
    }

    /// Reads the manifest and the configuration that `source` stands for now on `arch`, and no layer.
    pub fn resolve(&self, source: &ImageSource, arch: Arch) -> Result<Image> {
        let image = || {
            let origin = match &source.0 {
                Place::Registry(reference) => Origin::Registry(reference.clone()),
                Place::Local { path, .. } => Origin::Files(self.archives.open(path)?),
            };
            resolve::resolve(source, arch, &origin, &self.store(&origin))
        };
        image().map_err(|error| error.within(source))
    }

    /// Fetches and verifies `image.layers[layer]`, which must exist, and writes it to `out` as EROFS.
    pub fn pack_layer(&self, image: &Image, layer: usize, out: &Path) -> Result<()> {
        let (blob, id) = &image.blobs[layer];
        let packed = pack(out, |tree| {
            self.store(&image.origin).read(blob, |input| {
                verify_layer(input, id, |tar| add_layer(tar, EndMarker::Optional, tree))
            })
        });
        packed.map_err(|error| error.within(format_args!("{}, layer {}", image.source, layer + 1)))
    }

    fn store<'a>(&self, origin: &'a Origin) -> Store<'a> {
        match origin {
            Origin::Registry(reference) => {
                Store::Registry(self.registries.repository(reference), reference)
            }
            Origin::Files(files) => Store::Files(files),
        }
    }
}

/// Passes the plain form of `blob` to `read`, and checks that exactly what it read is the layer `id`.
fn verify_layer(
    blob: impl Read,
    id: &Digest,
    read: impl FnOnce(&mut dyn Read) -> Result<()>,
) -> Result<()> {
    // Media types are often wrong about the compression.
    let tar = decompress(BufReader::with_capacity(BUFFER_BYTES, blob));
    let mut tar = Hashed::new(tar.map_err(tarball::unreadable)?);
    read(&mut tar)?;
    match tar.digest() {
        found if found == *id => Ok(()),
        found => Err(damaged(format!("its content is {found}, but the image calls it {id}"))),
    }
}

fn damaged(problem: impl Into<String>) -> Error {
    Error::input(problem, "the image is damaged: build it again, and push or save that")
}
