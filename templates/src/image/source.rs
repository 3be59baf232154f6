//! What `--from` names.

use std::fs;
use std::path::{Path, PathBuf};

use super::debian;
use crate::oci::holds_images;
use crate::{ImageSource, Result};

/// Where a template's root file system comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// A folder that holds the root.
    Folder(PathBuf),
    /// A tar file of the root: plain, or compressed with gzip, zstd or xz.
    Tar(PathBuf),
    /// These packages of the host's Debian or Ubuntu release, their dependencies, and a shell.
    Debian(Vec<String>),
    /// A container image.
    Image(ImageSource),
}

impl Source {
    /// Reads the value of `--from`: `debian:PKG,PKG`, the path of a root, or a container image.
    pub fn parse(text: &str) -> Result<Self> {
        if let Some(list) = text.strip_prefix("debian:") {
            let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
            let packages: Vec<String> = names.map(str::to_owned).collect();
            debian::check_names(&packages)?;
            return Ok(Self::Debian(packages));
        }
        match fs::metadata(text) {
            Ok(metadata) if !holds_images(Path::new(text)) => {
                Ok(if metadata.is_dir() { Self::Folder } else { Self::Tar }(text.into()))
            }
            _ => ImageSource::parse(text, Path::new("")).map(Self::Image),
        }
    }
}
