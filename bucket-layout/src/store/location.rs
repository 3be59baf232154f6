//! Where a bucket is, as `--bucket` spells it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use super::cloud::CloudStore;
use super::cloud_variables::{Cloud, Variables};
use super::folder::FolderStore;
use super::{Store, StoreError, Trouble, is_plain_key};

/// Schemes that other tools use for the same stores, and our spelling of each.
const OTHER_SCHEMES: [(&str, Cloud); 8] = [
    ("s3a", Cloud::S3),
    ("r2", Cloud::S3),
    ("minio", Cloud::S3),
    ("gcs", Cloud::Gcs),
    ("azure", Cloud::Azure),
    ("abfs", Cloud::Azure),
    ("abfss", Cloud::Azure),
    ("wasbs", Cloud::Azure),
];

/// A folder, or a cloud's bucket with an optional prefix.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location(Place);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Place {
    Folder(PathBuf),
    Cloud(CloudAddress),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct CloudAddress {
    pub(super) cloud: Cloud,
    pub(super) bucket: String,
    /// Without a slash at either end.
    pub(super) prefix: Option<String>,
}

/// Text that names no bucket. It is not repeated, since a URL may hold a password.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("not a bucket: {cause}\nhelp: {help}")]
pub struct InvalidLocation {
    cause: String,
    help: String,
}

impl Location {
    /// The bucket in this folder, whatever its name looks like.
    pub fn folder(root: impl Into<PathBuf>) -> Self {
        Self(Place::Folder(root.into()))
    }

    /// The bucket's folder, if it is one.
    pub fn as_folder(&self) -> Option<&Path> {
        if let Place::Folder(root) = &self.0 { Some(root) } else { None }
    }

    /// Creates a folder bucket's root, if it is missing. Does nothing for a cloud's bucket.
    pub fn make_folder(&self) -> Result<(), StoreError> {
        let Place::Folder(root) = &self.0 else { return Ok(()) };
        std::fs::create_dir_all(root).map_err(|error| {
            let help = "give --bucket a folder that you may write to";
            Trouble::new(format!("cannot create the folder: {error}"), help).at(self)
        })
    }

    /// Prepares a store with the settings in `env`. It sends no request and creates nothing.
    pub fn open(&self, env: &BTreeMap<String, String>) -> Result<Arc<dyn Store>, StoreError> {
        self.open_from(None, env)
    }

    /// As [`Self::open`]. If the settings have an `origin`, errors name that and not the variables.
    pub fn open_from(
        &self,
        origin: Option<&str>,
        env: &BTreeMap<String, String>,
    ) -> Result<Arc<dyn Store>, StoreError> {
        Ok(match &self.0 {
            Place::Folder(root) => Arc::new(FolderStore::open(root)?),
            Place::Cloud(address) => Arc::new(CloudStore::open(address.clone(), env, origin)?),
        })
    }

    /// The variables that it reads. A folder has none.
    pub fn variables(&self) -> Option<Variables> {
        if let Place::Cloud(address) = &self.0 { Some(address.cloud.variables()) } else { None }
    }
}

impl FromStr for Location {
    type Err = InvalidLocation;

    fn from_str(text: &str) -> Result<Self, InvalidLocation> {
        const FORMS: &str = "give a folder, s3://BUCKET, gs://BUCKET or az://CONTAINER";
        if text.trim().is_empty() {
            return Err(invalid("--bucket or HOLDFAST_BUCKET is empty", FORMS));
        }
        let Some((scheme, rest)) = split_scheme(text.trim()) else {
            if text.starts_with("~/") {
                return Err(invalid("no shell has expanded its `~`", "write the whole path"));
            }
            return Ok(Self::folder(text));
        };
        let cloud = Cloud::ALL.into_iter().find(|cloud| cloud.scheme() == scheme);
        if let (Some(cloud), Some(rest)) = (cloud, rest.strip_prefix("://")) {
            return CloudAddress::parse(cloud, rest).map(|address| Self(Place::Cloud(address)));
        }
        let alias = OTHER_SCHEMES.iter().find(|(other, _)| *other == scheme);
        if let Some(cloud) = cloud.or(alias.map(|&(_, cloud)| cloud)) {
            return Err(invalid(
                format!("it looks like a URL, but does not start with `{}://`", cloud.scheme()),
                format!("write {}://BUCKET, or start a folder's name with `./`", cloud.scheme()),
            ));
        }
        match scheme.as_str() {
            "http" | "https" => Err(invalid(
                "this is a server's address",
                "write s3://BUCKET, and put the server's address in AWS_ENDPOINT_URL",
            )),
            "file" => Err(invalid("a folder takes no `file:`", "write its plain path")),
            _ if rest.starts_with(":/") => {
                Err(invalid(format!("unknown scheme `{scheme}`"), FORMS))
            }
            _ => Ok(Self::folder(text)),
        }
    }
}

/// Splits off what is, or was meant to be, a URL's scheme: a word before `:` or `//`.
fn split_scheme(text: &str) -> Option<(String, &str)> {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '+')?;
    let (scheme, rest) = text.split_at(end);
    (end > 0 && (rest.starts_with(':') || rest.starts_with("//")))
        .then(|| (scheme.to_ascii_lowercase(), rest))
}

fn invalid(cause: impl Into<String>, help: impl Into<String>) -> InvalidLocation {
    InvalidLocation { cause: cause.into(), help: help.into() }
}

impl CloudAddress {
    fn parse(cloud: Cloud, text: &str) -> Result<Self, InvalidLocation> {
        let text = text.trim_end_matches('/');
        let (bucket, prefix) = text.split_once('/').map_or((text, None), |(b, p)| (b, Some(p)));
        let is_plain = |text: &str, others: &str| {
            is_plain_key(text) && text.chars().all(|c| c.is_alphanumeric() || others.contains(c))
        };
        if !bucket.is_ascii() || !is_plain(bucket, "._-") {
            return Err(invalid(
                "its name must be letters, digits, `.`, `_` and `-`",
                format!(
                    "write {}://BUCKET/PREFIX; a server's address goes in {}",
                    cloud.scheme(),
                    cloud.endpoint_variable()
                ),
            ));
        }
        if prefix.is_some_and(|prefix| !is_plain(prefix, "._-=+@ /")) {
            return Err(invalid(
                "its prefix has an empty part, `.`, `..` or an unusual character",
                "use letters, digits, spaces and `._-=+@`, with one `/` between parts",
            ));
        }
        Ok(Self { cloud, bucket: bucket.to_owned(), prefix: prefix.map(str::to_owned) })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::Folder(root) => root.display().fmt(f),
            Place::Cloud(address) => address.fmt(f),
        }
    }
}

impl fmt::Display for CloudAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.cloud.scheme(), self.bucket)?;
        self.prefix.iter().try_for_each(|prefix| write!(f, "/{prefix}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folders_and_buckets_are_told_apart() {
        for folder in ["bucket", "/var/b", "./s3://x", "s3", "s3/x", "run:3", "a//b", "../é b"] {
            assert_eq!(folder.parse(), Ok(Location::folder(folder)));
        }
        for (text, shown) in [
            ("s3://fleet", "s3://fleet"),
            (" S3://fleet/\n", "s3://fleet"),
            ("gs://my.fleet/a/b/", "gs://my.fleet/a/b"),
            ("az://fleet/team=é", "az://fleet/team=é"),
        ] {
            let location: Location = text.parse().unwrap();
            assert_eq!(location.as_folder(), None);
            assert_eq!(location.to_string(), shown);
        }
    }

    #[test]
    fn a_mistyped_url_never_becomes_a_folder() {
        for (text, hint) in [
            ("", "empty"),
            ("s3:/x", "s3://BUCKET"),
            ("s3:x", "s3://BUCKET"),
            ("s3//x", "s3://BUCKET"),
            ("gcs://x", "gs://BUCKET"),
            ("s3://", "its name"),
            ("s3:///x", "its name"),
            ("s3://localhost:9000/x", "AWS_ENDPOINT_URL"),
            ("s3://me:hunter2@x", "its name"),
            ("s3://x/a//b", "its prefix"),
            ("s3://x/../b", "its prefix"),
            ("az://x/a?sig=hunter2", "its prefix"),
            ("https://example.org/x", "AWS_ENDPOINT_URL"),
            ("file:///x", "plain path"),
            ("ftp://x", "unknown scheme `ftp`"),
            ("~/bucket", "whole path"),
        ] {
            let error = text.parse::<Location>().unwrap_err().to_string();
            assert!(error.contains(hint) && !error.contains("hunter2"), "{text}: {error}");
        }
    }
}
