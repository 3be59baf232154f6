//! What `--from` names.

use std::fs;
use std::path::PathBuf;

use super::debian;
use crate::{Error, Result};

const FORMS: &str = "--from takes a folder, a tar file, or packages such as debian:python3,git";

/// Where a template's root file system comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// A folder that holds the root.
    Folder(PathBuf),
    /// A tar file of the root: plain, or compressed with gzip, zstd or xz.
    Tar(PathBuf),
    /// These packages of the host's Debian or Ubuntu release, their dependencies, and a shell.
    Debian(Vec<String>),
}

impl Source {
    /// Reads the value of `--from`: `debian:PKG,PKG`, or the path of a folder or a tar file.
    pub fn parse(text: &str) -> Result<Self> {
        if let Some(list) = text.strip_prefix("debian:") {
            let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
            let packages: Vec<String> = names.map(str::to_owned).collect();
            debian::check_names(&packages)?;
            return Ok(Self::Debian(packages));
        }
        match fs::metadata(text) {
            Ok(metadata) if metadata.is_dir() => Ok(Self::Folder(text.into())),
            Ok(_) => Ok(Self::Tar(text.into())),
            Err(cause) => Err(Error::input(format!("cannot read {text:?}: {cause}"), FORMS)),
        }
    }
}
