//! Picks one of several images: by its tag, and by its platform.

use std::collections::BTreeSet;

use oci_spec::distribution::Reference;

use super::digest::Digest;
use super::documents::{Descriptor, Platform};
use super::store::Blob;
use crate::error::excerpt;
use crate::{Arch, Error, Result};

/// An image in a layout or an archive.
pub(super) struct Candidate<T> {
    pub(super) names: Vec<String>,
    pub(super) digest: Digest,
    pub(super) image: T,
}

/// The entry of an index that is for Linux on `arch`, or else one that does not say.
pub(super) fn for_platform(entries: &[Descriptor], arch: Arch) -> Result<&Descriptor> {
    let images = || entries.iter().filter(|entry| !entry.is_attestation());
    images()
        .filter(|entry| entry.platform.as_ref().is_none_or(|platform| platform.suits(arch)))
        .min_by_key(|&entry| {
            let platform = entry.platform.as_ref();
            (
                platform.and_then(Platform::arch).is_none(),
                platform.is_none(),
                platform.map(Platform::demands),
            )
        })
        .ok_or_else(|| wrong_platform(images().filter_map(|entry| entry.platform.as_ref()), arch))
}

/// The entry of a layout's index, which may list both tags and platforms.
pub(super) fn in_layout(entries: Vec<Descriptor>, tag: Option<&str>, arch: Arch) -> Result<Blob> {
    let images = entries.into_iter().filter(|entry| !entry.is_attestation());
    let candidates =
        images.map(|image| Candidate { names: image.names(), digest: image.digest.clone(), image });
    let candidates = tagged(candidates.collect(), tag)?;
    let is_one_of_platforms = |other: &Candidate<Descriptor>| {
        other.image.platform.is_some() && other.names == candidates[0].names
    };
    if !candidates.iter().all(is_one_of_platforms) {
        return Ok((&only(candidates)?.image).into());
    }
    let entries: Vec<_> = candidates.into_iter().map(|candidate| candidate.image).collect();
    for_platform(&entries, arch).map(Blob::from)
}

/// The candidates that `tag` stands for: a full name, the part after its colon, or a digest.
pub(super) fn tagged<T>(all: Vec<Candidate<T>>, tag: Option<&str>) -> Result<Vec<Candidate<T>>> {
    let Some(tag) = tag else { return Ok(all) };
    let (wanted, ending) = (tag.parse::<Reference>().ok(), format!(":{tag}"));
    let fits = |name: &String| {
        name == tag || name.ends_with(&ending) || (wanted.is_some() && name.parse().ok() == wanted)
    };
    let (found, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|candidate| {
        candidate.names.iter().any(fits) || candidate.digest.to_string() == tag
    });
    if found.is_empty() {
        return Err(unclear(&format!("it has no image called {tag:?}"), &others));
    }
    Ok(found)
}

/// The one image that all `candidates` are.
pub(super) fn only<T>(mut candidates: Vec<Candidate<T>>) -> Result<Candidate<T>> {
    if candidates.iter().any(|other| other.digest != candidates[0].digest) {
        return Err(unclear("it holds several images", &candidates));
    }
    candidates.pop().ok_or_else(|| Error::input("it holds no image", "save an image into it"))
}

fn unclear<T>(problem: &str, candidates: &[Candidate<T>]) -> Error {
    let name = |one: &Candidate<T>| one.names.first().cloned().unwrap_or(one.digest.to_string());
    let names = listed(candidates.iter().map(name));
    Error::input(problem, format!("name one as PATH:TAG; there are {names}"))
}

pub(super) fn wrong_platform<'a>(
    found: impl IntoIterator<Item = &'a Platform>,
    arch: Arch,
) -> Error {
    let found = Vec::from_iter(found);
    let mut help = format!("build, pull or save it with `--platform linux/{arch}`");
    if let Some(other) = found.iter().find_map(|it| it.arch().filter(|&other| it.suits(other))) {
        help += &format!(
            "; or run it on {other} workers, with `--arch {other}` for a template \
             or `arch = \"{other}\"` in a job file"
        );
    }
    let found = listed(found.into_iter().map(Platform::to_string));
    Error::input(format!("it is not for linux/{arch}; its platforms are {found}"), help)
}

fn listed(names: impl Iterator<Item = String>) -> String {
    let names = Vec::from_iter(names.collect::<BTreeSet<_>>());
    if names.is_empty() { "none".to_owned() } else { excerpt(&names.join(", ")) }
}
