//! Templates: what a sandbox boots.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::part::Part;
use crate::{Arch, Digest, Record, Task, WriteId};

/// Everyone who runs a job holds its catalogue in memory, at about 2 KiB an image.
pub const MAX_IMAGES: usize = 50_000;

/// One build of a template, or one imported image.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template {
    /// The pinned image, the path or the packages that it was made from. Only a label.
    pub origin: String,
    /// Of its kernel and its programs.
    pub arch: Arch,
    /// What it boots.
    pub kernel: Kernel,
    /// The root file system, as EROFS layers from the lowest.
    pub layers: Vec<Part>,
    /// How its tasks start, unless they say otherwise.
    pub defaults: Defaults,
    /// A shell line that runs once, before the snapshot.
    pub warm: Option<String>,
}

/// A guest kernel.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel {
    /// As `uname -r` prints it.
    pub release: String,
    /// What QEMU loads.
    pub image: Part,
    /// A cpio archive.
    pub modules: Part,
}

impl Kernel {
    /// Equal for two copies of one kernel.
    pub fn digest(&self) -> Digest {
        Digest::of_parts([&self.image, &self.modules].map(|it| &it.blob.digest.as_bytes()[..]))
    }
}

/// What an image's `ENV`, `WORKDIR`, `USER`, `ENTRYPOINT` and `CMD` say.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Defaults {
    /// Variables for every task.
    pub env: BTreeMap<String, String>,
    /// The working folder.
    pub workdir: Option<String>,
    /// A name or a uid, with or without a group.
    pub user: Option<String>,
    /// Goes in front of the command.
    pub entrypoint: Vec<String>,
    /// For a task that has none.
    pub command: Vec<String>,
}

impl Defaults {
    /// What a task runs. As under Docker, a new entry point also drops the image's command.
    pub fn argv(&self, task: &Task) -> Vec<String> {
        let inherits = task.command.is_empty() && task.entrypoint.is_none();
        let command = if inherits { &self.command } else { &task.command };
        [task.entrypoint.as_ref().unwrap_or(&self.entrypoint), command].map(Vec::as_slice).concat()
    }
}

impl Template {
    /// Everything that a worker fetches.
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        [&self.kernel.image, &self.kernel.modules].into_iter().chain(&self.layers)
    }

    /// The size of its root file system.
    pub fn bytes(&self) -> u64 {
        self.layers.iter().fold(0, |sum, layer| sum.saturating_add(layer.blob.bytes))
    }

    /// Equal for two builds that boot the same machine.
    pub fn digest(&self) -> Digest {
        let Defaults { env, workdir, user, entrypoint, command } = &self.defaults;
        let blobs: Vec<_> = self.parts().map(|part| part.blob.digest).collect();
        let content = (blobs, env, workdir, user, entrypoint, command, &self.warm);
        Digest::of(&rmp_serde::to_vec(&content).expect("templates are plain data"))
    }
}

/// What a template's name stands for. Clients change it by compare-and-swap, and never delete it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TemplateRecord {
    /// The build that new jobs get.
    pub current: Option<Build>,
    /// The next one, whose [parts](crate::part) are being held.
    pub staging: Option<Arc<Template>>,
    /// Makes every write differ.
    pub write: WriteId,
}

impl Record for TemplateRecord {
    const KIND: [u8; 4] = *b"tmpl";
    const MAX_BYTES: u64 = 1 << 20;
}

/// A template under a name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Build {
    /// Its content.
    pub template: Arc<Template>,
    /// By the builder's clock.
    pub built_at: Timestamp,
}

/// The templates of a job's tasks.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Catalogue {
    /// For the tasks that name no image.
    pub common: Option<Arc<Template>>,
    /// By the text with which tasks name them.
    pub images: BTreeMap<String, Arc<Template>>,
}

impl Record for Catalogue {
    const KIND: [u8; 4] = *b"ctlg";
    const MAX_BYTES: u64 = 256 << 20;
}

impl Catalogue {
    /// The template of the tasks that name this image, or none.
    pub fn get(&self, image: Option<&str>) -> Option<&Arc<Template>> {
        image.map_or(self.common.as_ref(), |image| self.images.get(image))
    }

    /// The parts of all its templates, with repeats.
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.common.iter().chain(self.images.values()).flat_map(|template| template.parts())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_starts_as_it_would_under_docker() {
        let words = |text: &str| text.split_whitespace().map(str::to_owned).collect::<Vec<_>>();
        let image = Defaults {
            entrypoint: words("tini --"),
            command: words("serve"),
            ..Default::default()
        };
        for (entrypoint, command, argv) in [
            (None, "", "tini -- serve"),
            (None, "test -v", "tini -- test -v"),
            (Some("sh"), "", "sh"),
            (Some(""), "test", "test"),
        ] {
            let (entrypoint, command) = (entrypoint.map(words), words(command));
            assert_eq!(image.argv(&Task { entrypoint, command, ..Task::default() }), words(argv));
        }
    }
}
