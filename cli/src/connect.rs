//! The flags that every command takes, and the way from them to a bucket.

use std::collections::BTreeMap;

use bucket_layout::store::{Location, probe};
use bucket_layout::{Bucket, CellName, Surroundings, keys};
use client::Client;

use crate::failure::Failure;
use crate::folders;

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub(crate) struct Globals {
    /// A folder, s3://BUCKET, gs://BUCKET or az://CONTAINER [default: in your data folder]
    // Plain text here, since clap would repeat a bad value, and a URL may hold a password.
    #[arg(long, global = true, env = "HOLDFAST_BUCKET", hide_env_values = true)]
    bucket: Option<String>,
    /// The cell to run in, submit to or look at
    #[arg(long, global = true, env = "HOLDFAST_CELL", default_value = "default")]
    pub(crate) cell: CellName,
    /// Print JSON; a list is JSON Lines
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

impl Globals {
    pub(crate) fn location(&self) -> Result<Location, Failure> {
        match &self.bucket {
            Some(text) => Ok(text.parse()?),
            None => Ok(Location::folder(folders::default_bucket()?)),
        }
    }

    pub(crate) fn in_cell(&self, cell: &CellName) -> Self {
        Self { bucket: self.bucket.clone(), cell: cell.clone(), json: self.json }
    }

    pub(crate) fn is_default_bucket(&self) -> bool {
        self.bucket.is_none()
    }

    /// Whether the bucket is a folder that nobody has made yet.
    pub(crate) fn is_missing_folder(&self) -> Result<bool, Failure> {
        Ok(self
            .location()?
            .as_folder()
            .is_some_and(|folder| matches!(folder.try_exists(), Ok(false))))
    }

    /// Sends no request, and creates nothing.
    pub(crate) fn bucket(&self) -> Result<Bucket, Failure> {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        let env: BTreeMap<_, _> = std::env::vars_os().filter_map(text).collect();
        Ok(Bucket::new(self.location()?.open(&env)?))
    }

    /// A client of a bucket that is set up.
    pub(crate) async fn client(&self) -> Result<Client, Failure> {
        let bucket = self.bucket()?;
        Ok(Client { fleet: bucket.fleet().await?, bucket, surroundings: Surroundings::real() })
    }

    /// A client of a bucket that has passed the probe, and is set up if it was not.
    pub(crate) async fn founding_client(&self) -> Result<Client, Failure> {
        self.location()?.make_folder()?;
        let (bucket, surroundings) = (self.bucket()?, Surroundings::real());
        probe(bucket.store(), &keys::probe(surroundings.id())).await?;
        Ok(Client { fleet: bucket.found_fleet(&surroundings).await?, bucket, surroundings })
    }
}

/// A planner's way to a cell.
pub(crate) fn planned_cell(client: &Client, name: &CellName) -> planner::Cell {
    let Client { bucket, fleet, surroundings } = client.clone();
    planner::Cell { bucket, fleet, name: name.clone(), surroundings }
}
