//! The fields of an image's JSON that matter here. Docker's and OCI's forms agree on them.
//!
//! Builders written in Go put `null` for an empty list, so every list is optional.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::damaged;
use super::digest::Digest;
use crate::error::excerpt;
use crate::{Arch, Result};

pub(super) fn parse<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T> {
    serde_json::from_slice(bytes)
        .map_err(|cause| damaged(format!("{what} is invalid: {}", excerpt(&cause.to_string()))))
}

/// An index, which has `manifests`, or the manifest of one image.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Manifest {
    pub(super) schema_version: Option<u32>,
    pub(super) manifests: Option<Vec<Descriptor>>,
    pub(super) config: Option<Descriptor>,
    pub(super) layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Descriptor {
    pub(super) media_type: Option<String>,
    pub(super) digest: Digest,
    pub(super) size: u64,
    pub(super) platform: Option<Platform>,
    annotations: Option<BTreeMap<String, String>>,
}

impl Descriptor {
    /// What a layout's index calls the image: its full name, its tag, or both.
    pub(super) fn names(&self) -> Vec<String> {
        let keys = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];
        keys.iter().filter_map(|key| self.annotation(key)).cloned().collect()
    }

    /// Whether it is a statement about another image, such as its provenance.
    pub(super) fn is_attestation(&self) -> bool {
        let keys = ["vnd.docker.reference.type", "io.containerd.manifest.subject"];
        keys.iter().any(|key| self.annotation(key).is_some())
            || self.platform.as_ref().is_some_and(|platform| platform.os == "unknown")
    }

    fn annotation(&self, key: &str) -> Option<&String> {
        self.annotations.as_ref()?.get(key)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

impl Platform {
    /// Some builders leave the fields empty.
    pub(super) fn suits(&self, arch: Arch) -> bool {
        matches!(&*self.os, "linux" | "")
            && (self.architecture.is_empty() || self.arch() == Some(arch))
    }

    pub(super) fn arch(&self) -> Option<Arch> {
        match &*self.architecture {
            "amd64" | "x86_64" => Some(Arch::Amd64),
            "arm64" | "aarch64" => Some(Arch::Arm64),
            _ => None,
        }
    }

    /// Orders variants by what they ask of the processor: none, then `v1`, `v2` and so on.
    pub(super) fn demands(&self) -> &str {
        self.variant.as_deref().unwrap_or_default()
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.os, self.architecture)
    }
}

#[derive(Deserialize)]
pub(super) struct Config {
    #[serde(flatten)]
    pub(super) platform: Platform,
    pub(super) config: Option<Settings>,
    pub(super) rootfs: Option<RootFs>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Settings {
    pub(super) env: Option<Vec<String>>,
    pub(super) working_dir: Option<String>,
    pub(super) user: Option<String>,
    pub(super) entrypoint: Option<Vec<String>>,
    pub(super) cmd: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub(super) struct RootFs {
    pub(super) diff_ids: Option<Vec<Digest>>,
}

/// One image in the `manifest.json` of `docker save`, with its parts as names of files.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Saved {
    pub(super) config: String,
    pub(super) repo_tags: Option<Vec<String>>,
    pub(super) layers: Option<Vec<String>>,
}
