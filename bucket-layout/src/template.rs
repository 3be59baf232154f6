//! Templates: what a sandbox boots.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{BuildId, Digest, Record, TemplateName, WriteId};

/// An immutable object, known by its content.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    /// The hash of its bytes.
    pub digest: Digest,
    /// Its size.
    pub bytes: u64,
}

/// One build of a template.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template {
    /// What job files refer to.
    pub name: TemplateName,
    /// The owner of the blobs.
    pub build: BuildId,
    /// By the builder's clock.
    pub built_at: Timestamp,
    /// The root file system, as EROFS.
    pub image: Blob,
    /// The kernel.
    pub kernel: Blob,
    /// The kernel's modules, as a cpio archive.
    pub modules: Blob,
    /// Variables for every task.
    pub env: BTreeMap<String, String>,
    /// A shell line that runs once, before the snapshot.
    pub warm: Option<String>,
}

impl Template {
    /// Everything that a worker fetches.
    pub fn blobs(&self) -> [Blob; 3] {
        [self.image, self.kernel, self.modules]
    }

    /// Equal for two builds that boot the same machine.
    pub fn digest(&self) -> Digest {
        let blobs = self.blobs();
        let blobs = blobs.iter().map(|blob| &blob.digest.as_bytes()[..]);
        let warm = self.warm.as_deref().unwrap_or_default().as_bytes();
        let env = self.env.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
        Digest::of_parts(blobs.chain([warm]).chain(env))
    }
}

/// What a template's name stands for. Clients change it by compare-and-swap.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TemplateRecord {
    /// The build that new jobs get.
    pub current: Option<Template>,
    /// Builds whose blobs are being uploaded, and are safe from collection.
    pub staging: BTreeSet<BuildId>,
    /// Makes every write differ.
    pub write: WriteId,
}

impl Record for TemplateRecord {
    const KIND: [u8; 4] = *b"tmpl";
    const MAX_BYTES: u64 = 1 << 20;
}
