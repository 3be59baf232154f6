//! What names a container image.

use std::fmt;
use std::path::{Path, PathBuf};

use oci_spec::distribution::Reference;

use super::holds_images;
use crate::{Error, Result};

const FORMS: &str = "name an image such as python:3.13 or ghcr.io/team/app:1, or the path of an \
                     OCI layout or a `docker save` archive; --from also takes a folder, a tar \
                     file, or packages such as debian:python3,git";

const LOCAL_PREFIXES: [&str; 3] = ["oci:", "oci-archive:", "docker-archive:"];
const ARCHIVE_ENDINGS: [&str; 6] = [".tar", ".tgz", ".gz", ".zst", ".xz", ".bz2"];

/// An image in a registry, an OCI layout or an archive.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ImageSource(pub(super) Place);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Place {
    Registry(Reference),
    Local { path: PathBuf, tag: Option<String> },
}

impl ImageSource {
    /// Reads `PATH` or `PATH:TAG` if that path holds images, and otherwise a reference as Docker
    /// does. `docker://` forces the second; `oci:`, `oci-archive:` and `docker-archive:` the first.
    pub fn parse(text: &str, relative_to: &Path) -> Result<Self> {
        let text = text.trim();
        if let Some(reference) = text.strip_prefix("docker://") {
            return Self::registry(reference);
        }
        if let Some(rest) = LOCAL_PREFIXES.iter().find_map(|prefix| text.strip_prefix(prefix)) {
            return Self::local(rest, relative_to, Path::exists)
                .ok_or_else(|| no_images(rest, relative_to));
        }
        match Self::local(text, relative_to, holds_images) {
            Some(source) => Ok(source),
            None if looks_like_a_path(text) => Err(no_images(text, relative_to)),
            None => Self::registry(text),
        }
    }

    fn registry(text: &str) -> Result<Self> {
        let reference = text.parse().map_err(|cause| {
            let is_only_upper_case = text.to_lowercase().parse::<Reference>().is_ok();
            let cause: &dyn fmt::Display =
                if is_only_upper_case { &"its name must be in lower case" } else { &cause };
            Error::input(format!("{text:?} is neither a file nor an image ({cause})"), FORMS)
        })?;
        Ok(Self(Place::Registry(reference)))
    }

    fn local(text: &str, relative_to: &Path, accept: fn(&Path) -> bool) -> Option<Self> {
        // Both a path and a tag may hold colons.
        let splits = text.match_indices(':').map(|(at, _)| (&text[..at], Some(&text[at + 1..])));
        [(text, None)].into_iter().chain(splits).find_map(|(name, tag)| {
            let (path, tag) = (within(relative_to, name), tag.map(str::to_owned));
            (!name.is_empty() && accept(&path)).then_some(Self(Place::Local { path, tag }))
        })
    }

    pub(super) fn tag_in_files(&self) -> Option<&str> {
        let Place::Local { tag, .. } = &self.0 else { return None };
        tag.as_deref()
    }
}

/// Without the `./` that joining may repeat.
fn within(folder: &Path, name: &str) -> PathBuf {
    folder.join(name).components().collect()
}

/// Whether a mistyped path is likelier than a name on Docker Hub.
fn looks_like_a_path(text: &str) -> bool {
    let name = text.split(':').next().unwrap_or_default();
    // In `registry.xz:5000/app`, what precedes the colon is a host.
    let port = text[name.len()..].trim_start_matches(':').split_once('/');
    let is_host = port.is_some_and(|(port, _)| port.parse::<u16>().is_ok());
    text.starts_with(['/', '.', '~'])
        || text.ends_with('/')
        || (!is_host && ARCHIVE_ENDINGS.iter().any(|ending| name.ends_with(ending)))
}

fn no_images(text: &str, relative_to: &Path) -> Error {
    let path = within(relative_to, text.split(':').next().unwrap_or_default());
    let problem = match path.metadata() {
        Ok(_) => format!("{path:?} is neither an OCI layout nor an archive of images"),
        Err(cause) => format!("cannot read {path:?}: {cause}"),
    };
    Error::input(problem, FORMS)
}

impl fmt::Display for ImageSource {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::Registry(reference) => write!(out, "{reference}"),
            Place::Local { path, tag: None } => write!(out, "{}", path.display()),
            Place::Local { path, tag: Some(tag) } => write!(out, "{}:{tag}", path.display()),
        }
    }
}
