//! The way from the flags of every command to a user's long-lived sandboxes.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use bucket_layout::{Digest, Surroundings};
use client::sandboxes::{Credentials, Sandboxes};

use crate::connect::{self, Globals};
use crate::failure::Failure;
use crate::folders;

/// Long enough for a first boot, with its image to fetch.
pub(crate) const PATIENCE: Duration = Duration::from_secs(300);

/// Sends no request, and opens no bucket.
pub(crate) fn open(globals: &Globals, patience: Duration) -> Result<Sandboxes<'_>, Failure> {
    let (regions, environment) = (globals.regions()?, connect::environment());
    let buckets = Vec::from_iter(regions.iter().map(|it| it.fingerprint(&environment)));
    let buckets = Digest::of_parts(buckets.iter().map(|it| &it.as_bytes()[..]));
    let notebook = folders::notebooks()?.join(format!("{buckets:.16}"));

    let key_file = env::var_os("HOLDFAST_SIGNING_KEY").filter(|it| !it.is_empty());
    let key_file = key_file.map_or_else(folders::signing_key, |it| Ok(PathBuf::from(it)))?;
    let credentials = Credentials::new(given_token(), key_file);

    let open = || regions.iter().map(|it| (it.name.clone(), connect::open(it))).collect();
    Ok(Sandboxes::new(Box::new(open), &notebook, credentials, Surroundings::real(), patience))
}

/// One that stands in for a signing key.
pub(crate) fn given_token() -> Option<String> {
    Some(env::var("HOLDFAST_TOKEN").ok()?.trim().to_owned()).filter(|it| !it.is_empty())
}
