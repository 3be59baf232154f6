//! Finds the one image that a source stands for, and reads what it consists of.

use std::collections::BTreeSet;

use oci_spec::distribution::Reference;

use super::choose::{self, Candidate};
use super::digest::Digest;
use super::documents::{Config, Descriptor, Manifest, Saved, parse};
use super::files::Files;
use super::store::{Blob, Store, check_digest};
use super::{Image, ImageSource, Layer, Origin, damaged};
use crate::error::excerpt;
use crate::registry::Repository;
use crate::{Arch, Error, Result};

/// As many as Docker allows.
const MAX_LAYERS: usize = 127;
/// Real images have one index, or an index of indexes.
const MAX_NESTED_INDEXES: usize = 4;

struct Parts {
    digest: Digest,
    config: Blob,
    layers: Vec<Blob>,
}

pub(super) fn resolve(
    source: &ImageSource,
    arch: Arch,
    origin: &Origin,
    store: &Store,
) -> Result<Image> {
    let Parts { digest, config, layers } = match store {
        Store::Registry(repository, reference) => {
            descend(store, fetch(repository, reference)?, arch)
        }
        Store::Files(files) => in_files(store, files, source.tag_in_files(), arch),
    }?;
    if !(1..=MAX_LAYERS).contains(&layers.len()) {
        return Err(Error::input(
            format!("it has {} layers, and an image needs 1 to {MAX_LAYERS}", layers.len()),
            "build it with at least one file, and join steps if there are too many",
        ));
    }
    let config: Config = parse(&store.config(&config)?, "its configuration")?;
    if !config.platform.suits(arch) {
        return Err(choose::wrong_platform([&config.platform], arch));
    }
    let ids = config.rootfs.ok_or_else(|| not_an_image("it has no root file system"))?.diff_ids;
    let ids = ids.unwrap_or_default();
    if ids.len() != layers.len() {
        return Err(damaged("its manifest and its configuration disagree on the number of layers"));
    }
    let blobs = without_repeats(layers.into_iter().zip(ids).collect());

    let settings = config.config.unwrap_or_default();
    let env = settings.env.unwrap_or_default();
    let env =
        env.iter().filter_map(|pair| pair.split_once('=').filter(|(name, _)| !name.is_empty()));
    Ok(Image {
        digest: digest.to_string(),
        layers: Vec::from_iter(
            blobs.iter().map(|(blob, id)| Layer { id: id.to_string(), bytes: blob.bytes }),
        ),
        env: env.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
        workdir: settings.working_dir.filter(|folder| !folder.is_empty()),
        user: settings.user.filter(|user| !user.is_empty()),
        entrypoint: settings.entrypoint.unwrap_or_default(),
        cmd: settings.cmd.unwrap_or_default(),
        source: source.clone(),
        origin: origin.clone(),
        blobs,
    })
}

/// Keeps the highest of equal layers: overlayfs refuses to stack one twice.
fn without_repeats(mut blobs: Vec<(Blob, Digest)>) -> Vec<(Blob, Digest)> {
    let mut seen = BTreeSet::new();
    blobs.reverse();
    blobs.retain(|(_, id)| seen.insert(id.clone()));
    blobs.reverse();
    blobs
}

/// The manifest or index that a reference names. As under Docker, a digest overrides a tag.
fn fetch(repository: &Repository, reference: &Reference) -> Result<Vec<u8>> {
    let Some(digest) = reference.digest() else {
        return repository.manifest(reference.tag().unwrap_or("latest"));
    };
    let expected = Digest::try_from(digest.to_owned())
        .map_err(|problem| Error::input(problem, "name the image by a tag or by sha256:…"))?;
    let bytes = repository.manifest(digest)?;
    check_digest(&expected, &Digest::of(&bytes)).map(|()| bytes)
}

/// Follows indexes from the document `bytes` down to an image.
fn descend(store: &Store, mut bytes: Vec<u8>, arch: Arch) -> Result<Parts> {
    for _ in 0..=MAX_NESTED_INDEXES {
        match parse(&bytes, "its manifest")? {
            Manifest { schema_version: Some(1), .. } => {
                return Err(Error::input(
                    "its manifest has schema 1, which Docker no longer runs either",
                    "convert it with `skopeo copy --format v2s2`",
                ));
            }
            Manifest { manifests: Some(entries), .. } => {
                bytes = store.manifest(&choose::for_platform(&entries, arch)?.into())?;
            }
            Manifest { config: Some(config), layers, .. } => {
                let layers = layers.iter().flatten().map(layer).collect::<Result<_>>()?;
                return Ok(Parts { digest: Digest::of(&bytes), config: (&config).into(), layers });
            }
            _ => return Err(not_an_image("its manifest names no configuration")),
        }
    }
    Err(damaged(format!("its indexes are nested more than {MAX_NESTED_INDEXES} deep")))
}

fn layer(descriptor: &Descriptor) -> Result<Blob> {
    match descriptor.media_type.as_deref() {
        Some(kind) if !kind.contains(".tar") || kind.ends_with("encrypted") => {
            Err(not_an_image(&format!("it has a layer of the type {}", excerpt(kind))))
        }
        _ => Ok(descriptor.into()),
    }
}

fn in_files(store: &Store, files: &Files, tag: Option<&str>, arch: Arch) -> Result<Parts> {
    let blob = |file: &str, digest| {
        Ok::<_, Error>(Blob { file: file.to_owned(), digest, bytes: files.require(file)?.length() })
    };
    if files.get("index.json")?.is_some() {
        let index: Manifest = parse(&store.manifest(&blob("index.json", None)?)?, "index.json")?;
        // Docker 25 leaves the index empty for an image without a tag.
        if let Some(entries) = index.manifests.filter(|entries| !entries.is_empty()) {
            return descend(store, store.manifest(&choose::in_layout(entries, tag, arch)?)?, arch);
        }
    }
    if files.get("manifest.json")?.is_none() {
        return Err(not_an_image("no index.json or manifest.json in it lists an image"));
    }
    let saved: Vec<Saved> =
        parse(&store.manifest(&blob("manifest.json", None)?)?, "manifest.json")?;
    let candidates = saved.into_iter().map(|image| {
        let config = blob(&image.config, Digest::in_name(&image.config))?;
        let digest = config.digest.clone();
        let digest = digest.map_or_else(|| store.config(&config).map(|c| Digest::of(&c)), Ok)?;
        let names = image.repo_tags.unwrap_or_default();
        Ok(Candidate { names, digest, image: (config, image.layers.unwrap_or_default()) })
    });
    let Candidate { digest, image: (config, layers), .. } =
        choose::only(choose::tagged(candidates.collect::<Result<_>>()?, tag)?)?;
    let layers = layers.iter().map(|file| blob(file, None)).collect::<Result<_>>()?;
    Ok(Parts { digest, config, layers })
}

fn not_an_image(why: &str) -> Error {
    Error::input(
        format!("this is not a container image: {why}"),
        "name an image that `docker run` would accept",
    )
}
