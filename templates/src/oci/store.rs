//! Reads an image's blobs, wherever they are, and believes none that does not match its digest.

use std::io::{self, Read};
use std::sync::Arc;

use oci_spec::distribution::Reference;

use super::damaged;
use super::digest::{Digest, Hashed};
use super::documents::Descriptor;
use super::files::Files;
use crate::registry::{MAX_MANIFEST_BYTES, Repository};
use crate::{Error, Result};

/// A configuration carries the build's history, with whole scripts in it.
const MAX_CONFIG_BYTES: u64 = 16 << 20;
/// The content that a layer may have, with its headers.
const MAX_LAYER_BYTES: u64 = 72 << 30;

pub(super) enum Store<'a> {
    Registry(Arc<Repository>, &'a Reference),
    Files(&'a Files),
}

#[derive(Clone, Debug)]
pub(super) struct Blob {
    /// Its name in a folder or an archive.
    pub(super) file: String,
    /// Always known in a registry. The layers of old archives have only their diff ids.
    pub(super) digest: Option<Digest>,
    pub(super) bytes: u64,
}

impl From<&Descriptor> for Blob {
    fn from(Descriptor { digest, size, .. }: &Descriptor) -> Self {
        Self { file: digest.file_name(), digest: Some(digest.clone()), bytes: *size }
    }
}

impl Store<'_> {
    pub(super) fn manifest(&self, blob: &Blob) -> Result<Vec<u8>> {
        let (Self::Registry(repository, _), Some(digest)) = (self, &blob.digest) else {
            return self.document(blob, "a manifest", MAX_MANIFEST_BYTES);
        };
        let bytes = repository.manifest(&digest.to_string())?;
        check_digest(digest, &Digest::of(&bytes)).map(|()| bytes)
    }

    pub(super) fn config(&self, blob: &Blob) -> Result<Vec<u8>> {
        self.document(blob, "its configuration", MAX_CONFIG_BYTES)
    }

    /// Passes the blob to `read`, whose work counts only if this succeeds.
    pub(super) fn read<T>(
        &self,
        blob: &Blob,
        read: impl FnOnce(&mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        check_size(blob, "a layer", MAX_LAYER_BYTES)?;
        let input: Box<dyn Read> = match (self, &blob.digest) {
            (Self::Files(files), _) => Box::new(files.require(&blob.file)?),
            (Self::Registry(repository, _), Some(digest)) => {
                Box::new(repository.blob(&digest.to_string(), blob.bytes))
            }
            (Self::Registry(..), None) => return Err(damaged("a blob has no digest")),
        };
        let mut input = Hashed::new(input.take(blob.bytes));
        let result = match read(&mut input) {
            Err(error) if !error.is_bad_input() => return Err(error),
            result => result,
        };
        // A broken download or a wrong digest explains bad data better than its reader can.
        if input.failure.is_none() {
            _ = io::copy(&mut input, &mut io::sink());
        }
        if let Some(failure) = input.failure.take() {
            return Err(failure.downcast().unwrap_or_else(unreadable));
        }
        if let Some(digest) = &blob.digest {
            check_digest(digest, &input.digest())?;
        }
        result
    }

    fn document(&self, blob: &Blob, what: &str, max_bytes: u64) -> Result<Vec<u8>> {
        check_size(blob, what, max_bytes)?;
        self.read(blob, |input| {
            let mut bytes = Vec::new();
            input.read_to_end(&mut bytes).map(|_| bytes).map_err(unreadable)
        })
    }
}

pub(super) fn check_digest(expected: &Digest, found: &Digest) -> Result<()> {
    if expected == found {
        return Ok(());
    }
    Err(damaged(format!("{expected} does not match its content, which is {found}")))
}

fn check_size(blob: &Blob, what: &str, max_bytes: u64) -> Result<()> {
    if blob.bytes <= max_bytes {
        return Ok(());
    }
    Err(Error::input(
        format!("{what} is over the limit of {} MiB", max_bytes >> 20),
        "check that this is a container image, and leave out what the tasks do not need",
    ))
}

fn unreadable(cause: io::Error) -> Error {
    Error::input(format!("cannot read it: {cause}"), "check the file and its disk")
}
