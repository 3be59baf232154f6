//! Brings container images into the bucket, a layer at a time.
//!
//! Each layer is recorded as soon as it is stored. So an import that was interrupted goes on where
//! it stopped, and a layer that any earlier image brought is not even downloaded.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bucket_layout::part::Part;
use bucket_layout::template::{Defaults, Kernel, Template};
use bucket_layout::{Arch, Digest, Surroundings};
use futures::{StreamExt, TryStreamExt, stream};
use tempfile::NamedTempFile;
use templates::{Image, ImageSource, Importer, KernelFiles};

use crate::{Client, Error};

/// As many as registries let one client ask for without complaint.
const CONCURRENT_MANIFESTS: usize = 8;

/// Each takes a core, and scratch space for the whole layer.
const CONCURRENT_LAYERS: usize = 4;

/// Images that are pinned, and whose layers may not be stored yet.
pub struct Import {
    importer: Arc<Importer>,
    arch: Arch,
    images: Vec<(ImageSource, Arc<Image>)>,
}

/// How far an import is.
#[derive(Debug, Clone, Copy)]
pub struct Step {
    /// What is being counted: `images` or `layers`.
    pub what: &'static str,
    /// How many are done.
    pub done: usize,
    /// How many there are.
    pub total: usize,
}

impl Client {
    /// The bucket's copy of a kernel.
    pub async fn store_kernel(&self, files: KernelFiles) -> Result<Kernel, Error> {
        let (image, modules) =
            futures::try_join!(self.store_file(&files.kernel), self.store_file(&files.modules))?;
        Ok(Kernel { release: files.release, image, modules })
    }
}

impl Import {
    /// Asks, once, what each source names now on `arch`.
    pub async fn pin(
        sources: Vec<ImageSource>,
        arch: Arch,
        surroundings: &Surroundings,
        tell: impl Fn(Step),
    ) -> Result<Self, Error> {
        let (importer, total) =
            (Arc::new(surroundings.compute(Importer::new).await?), sources.len());
        let resolve = |source: ImageSource| {
            let importer = importer.clone();
            surroundings
                .compute(move || importer.resolve(&source, arch).map(|it| (source, it.into())))
        };
        let resolved = stream::iter(sources).map(resolve).buffered(CONCURRENT_MANIFESTS);
        let images = resolved.zip(stream::iter(1..)).map(|(image, done)| {
            tell(Step { what: "images", done, total });
            image
        });
        Ok(Self { images: images.try_collect().await?, importer, arch })
    }

    /// The digest that each source was pinned to, in their order.
    pub fn digests(&self) -> impl Iterator<Item = &str> {
        self.images.iter().map(|(_, image)| &*image.digest)
    }

    /// How each image starts its tasks, in the order of the sources.
    pub fn defaults(&self) -> impl Iterator<Item = Defaults> + '_ {
        self.images.iter().map(|(_, image)| Defaults {
            env: image.env.clone(),
            workdir: image.workdir.clone(),
            user: image.user.clone(),
            entrypoint: image.entrypoint.clone(),
            command: image.cmd.clone(),
        })
    }

    /// Stores the layers that the bucket lacks, and returns a template for each source.
    pub async fn store(
        self,
        client: &Client,
        kernel: &Kernel,
        scratch: &Path,
        tell: impl Fn(Step),
    ) -> Result<Vec<Template>, Error> {
        let mut layers = BTreeMap::new();
        for (_, image) in &self.images {
            for (at, layer) in image.layers.iter().enumerate() {
                layers.entry(&*layer.id).or_insert((image, at));
            }
        }
        let total = layers.len();
        let store = async |(id, (image, at))| {
            Ok::<_, Error>((id, self.layer(client, image, at, scratch).await?))
        };
        let stored = stream::iter(layers).map(store).buffer_unordered(CONCURRENT_LAYERS);
        let stored = stored.zip(stream::iter(1..)).map(|(layer, done)| {
            tell(Step { what: "layers", done, total });
            layer
        });
        let parts: BTreeMap<&str, Part> = stored.try_collect().await?;

        let template = |((source, image), defaults): (&(ImageSource, Arc<Image>), _)| Template {
            origin: pinned(source, image),
            arch: self.arch,
            kernel: kernel.clone(),
            layers: image.layers.iter().map(|layer| parts[&*layer.id]).collect(),
            defaults,
            warm: None,
        };
        Ok(self.images.iter().zip(self.defaults()).map(template).collect())
    }

    async fn layer(
        &self,
        client: &Client,
        image: &Arc<Image>,
        at: usize,
        scratch: &Path,
    ) -> Result<Part, Error> {
        let id = Digest::of_parts([b"layer", image.layers[at].id.as_bytes()]);
        let pack = async || {
            let file = NamedTempFile::new_in(scratch)?.into_temp_path();
            let (importer, image) = (self.importer.clone(), image.clone());
            let pack = move || importer.pack_layer(&image, at, &file).map(|()| file);
            Ok(client.surroundings.compute(pack).await?)
        };
        client.store_part(id, pack).await
    }
}

fn pinned(source: &ImageSource, image: &Image) -> String {
    let (source, digest) = (source.to_string(), &image.digest);
    if source.ends_with(digest) { source } else { format!("{source}@{digest}") }
}
