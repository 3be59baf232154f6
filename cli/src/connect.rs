//! The flags that every command takes, and the way from them to a fleet, a bucket and a cell.

use std::env;
use std::path::PathBuf;
use std::sync::OnceLock;

use bucket_layout::store::{Location, probe};
use bucket_layout::{Bucket, BucketError, CellAddress, CellName, RegionName, Surroundings, keys};
use client::fleet_file::{self, Access, Environment};
use client::{Client, Fleet, Outage, Region};
use futures::future::join_all;

use crate::failure::Failure;
use crate::{folders, logging, monitoring};

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub(crate) struct Flags {
    /// A folder, s3://BUCKET, gs://BUCKET or az://CONTAINER [default: in your data folder] [env: HOLDFAST_BUCKET]
    // Plain text here, since clap would repeat a bad value, and a URL may hold a password.
    #[arg(long, global = true)]
    bucket: Option<String>,
    /// In place of --bucket: a file that lists the bucket of each region [env: HOLDFAST_FLEET]
    #[arg(long, global = true, value_name = "FILE")]
    fleet: Option<PathBuf>,
    /// The cell to run in, submit to or look at [default: `default`; for a new job, the emptiest]
    #[arg(long, global = true, env = "HOLDFAST_CELL", value_name = "[REGION/]CELL")]
    cell: Option<CellAddress>,
    /// Print JSON; a list is JSON Lines
    #[arg(long, global = true)]
    json: bool,
    /// How to write logs, notices and errors to standard error
    #[arg(
        long,
        global = true,
        env = "HOLDFAST_LOG_FORMAT",
        default_value = "text",
        value_name = "FORMAT"
    )]
    pub(crate) log_format: logging::Format,
}

pub(crate) struct Globals {
    bucket: Option<String>,
    fleet: Option<PathBuf>,
    /// The cell as the user named it, if they did.
    pub(crate) address: Option<CellAddress>,
    /// Whether they did so on the command line, and not by a variable.
    pub(crate) is_cell_typed: bool,
    /// That cell's name within its bucket, or else the default one.
    pub(crate) cell: CellName,
    pub(crate) json: bool,
    /// The fleet file is read once, since it may be a pipe.
    regions: OnceLock<Vec<Access>>,
}

impl Globals {
    /// Either flag for the bucket overrules both variables.
    pub(crate) fn new(flags: Flags, is_cell_typed: bool) -> Self {
        let Flags { mut bucket, mut fleet, cell: address, json, .. } = flags;
        if bucket.is_none() && fleet.is_none() {
            bucket = env::var_os("HOLDFAST_BUCKET").map(|it| it.to_string_lossy().into_owned());
            fleet = env::var_os("HOLDFAST_FLEET").filter(|it| !it.is_empty()).map(PathBuf::from);
        }
        let cell = address.as_ref().map(|it| it.cell.clone()).unwrap_or_default();
        Self { bucket, fleet, address, is_cell_typed, cell, json, regions: OnceLock::new() }
    }

    /// There is at least one.
    pub(crate) fn regions(&self) -> Result<&[Access], Failure> {
        if let Some(regions) = self.regions.get() {
            return Ok(regions);
        }
        let regions = match (&self.fleet, &self.bucket) {
            (Some(file), None) => fleet_file::load(file)?,
            (None, Some(text)) => vec![text.parse::<Location>()?.into()],
            (None, None) => vec![Location::folder(folders::default_bucket()?).into()],
            (Some(_), Some(_)) => {
                return Err(Failure::bad_input(
                    "both a bucket and a fleet file are given\n\
                     help: keep one of --bucket and --fleet, or of HOLDFAST_BUCKET and HOLDFAST_FLEET",
                ));
            }
        };
        Ok(self.regions.get_or_init(|| regions))
    }

    /// The region of `--cell`, which must say so if there are several.
    pub(crate) fn region(&self) -> Result<&Access, Failure> {
        self.region_named(self.address.as_ref().and_then(|it| it.region.as_ref()))
    }

    /// That region, and the cell in it.
    pub(crate) fn cell_address(&self) -> Result<CellAddress, Failure> {
        Ok(CellAddress { region: self.region()?.name.clone(), cell: self.cell.clone() })
    }

    /// A region by its name, or else the only one.
    pub(crate) fn region_named(&self, wanted: Option<&RegionName>) -> Result<&Access, Failure> {
        let regions = self.regions()?;
        let names: Vec<_> =
            regions.iter().filter_map(|it| Some(it.name.as_ref()?.as_str())).collect();
        let help = match &names[..] {
            [] => "pass --fleet with a file that lists it".to_owned(),
            _ => {
                format!(
                    "pass `--cell REGION/CELL`, or `--region` where there is that; the regions are {}",
                    names.join(", ")
                )
            }
        };
        match (regions, wanted) {
            ([only], None) => Ok(only),
            (_, None) => Err(Failure::bad_input(format_args!("no region is named\nhelp: {help}"))),
            (_, Some(name)) => {
                regions.iter().find(|it| it.name.as_ref() == wanted).ok_or_else(|| {
                    Failure::bad_input(format_args!("no region `{name}`\nhelp: {help}"))
                })
            }
        }
    }

    pub(crate) fn location_of(&self, region: &Region) -> Result<Location, Failure> {
        let access = self.regions()?.iter().find(|it| it.name == region.name);
        Ok(access.expect("a fleet is made of these").location.clone())
    }

    pub(crate) fn has_fleet_file(&self) -> bool {
        self.fleet.is_some()
    }

    pub(crate) fn is_default_bucket(&self) -> bool {
        self.bucket.is_none() && self.fleet.is_none()
    }

    /// Whether every bucket is a folder that nobody has made yet.
    pub(crate) fn is_missing_folder(&self) -> Result<bool, Failure> {
        Ok(self.regions()?.iter().all(is_missing_folder))
    }

    /// Whether this is the default bucket, and nothing has used it yet.
    pub(crate) fn is_new_user(&self) -> Result<bool, Failure> {
        Ok(self.is_default_bucket() && self.is_missing_folder()?)
    }

    /// For a command that needs something to be there. Otherwise a new user would hear of a lost disk.
    pub(crate) fn demand_use(&self) -> Result<(), Failure> {
        if !self.is_new_user()? {
            return Ok(());
        }
        Err(Failure::unable(
            "there is nothing here yet\n\
             help: begin with `holdfast template build`, or name a fleet's bucket with --bucket",
        ))
    }

    /// The cell's bucket. Sends no request, and creates nothing.
    pub(crate) fn bucket(&self) -> Result<Bucket, Failure> {
        Ok(open(self.region()?)?)
    }

    /// A client of the cell's bucket, which is set up.
    pub(crate) async fn client(&self) -> Result<Client, Failure> {
        self.client_in(self.address.as_ref().and_then(|it| it.region.as_ref())).await
    }

    /// The same for a region by its name, or else the only one.
    pub(crate) async fn client_in(&self, region: Option<&RegionName>) -> Result<Client, Failure> {
        self.demand_use()?;
        let bucket = open(self.region_named(region)?)?;
        Ok(Client { fleet: bucket.fleet().await?, bucket, surroundings: Surroundings::real() })
    }

    /// As [`Self::client`], of a bucket that has passed the probe, and is set up if it was not.
    pub(crate) async fn founding_client(&self) -> Result<Client, Failure> {
        found(self.region()?).await
    }

    /// The cells that a command which only looks is about: one, or all those of a fleet file.
    pub(crate) async fn cells(&self) -> Result<(Fleet, Vec<(Region, CellName)>), Failure> {
        if self.has_fleet_file() && self.address.is_none() {
            return self.every_cell().await;
        }
        self.demand_use()?;
        let fleet = self.connect(std::slice::from_ref(self.region()?)).await?;
        let region = fleet.first()?;
        if self.is_cell_typed
            && region.client.bucket.cells().await.is_ok_and(|all| !all.contains(&self.cell))
        {
            tracing::warn!("{}", no_such_cell(&self.cell).into_text());
        }
        Ok((fleet, vec![(region, self.cell.clone())]))
    }

    /// The cells that a command about the reports covers: all there are, unless one is typed.
    pub(crate) async fn every_cell(&self) -> Result<(Fleet, Vec<(Region, CellName)>), Failure> {
        let fleet = self.fleet().await?;
        let names = fleet.ask_all(async |it| Ok(it.client.bucket.cells().await?)).await?;
        let cells = names
            .into_iter()
            .flat_map(|(region, names)| names.into_iter().map(move |name| (region.clone(), name)));
        let mut cells = Vec::from_iter(cells);
        if let Some(wanted) = self.address.as_ref().filter(|_| self.is_cell_typed) {
            cells.retain(|(region, cell)| {
                *cell == wanted.cell && (wanted.region.is_none() || wanted.region == region.name)
            });
            if cells.is_empty() && first_outage(&fleet).is_none() {
                return Err(no_such_cell(wanted));
            }
        }
        Ok((fleet, cells))
    }

    /// Every region, of which at least one answers.
    pub(crate) async fn fleet(&self) -> Result<Fleet, Failure> {
        self.demand_use()?;
        let fleet = self.any_fleet().await?;
        fleet.first()?;
        Ok(fleet)
    }

    /// Every region, though none may answer.
    pub(crate) async fn any_fleet(&self) -> Result<Fleet, Failure> {
        self.connect(self.regions()?).await
    }

    /// As [`Self::fleet`], for a command to which `--cell` is no way to a bucket.
    pub(crate) async fn whole_fleet(&self) -> Result<Fleet, Failure> {
        self.demand_use()?;
        let fleet = fleet_of(self.regions()?).await?;
        fleet.first()?;
        Ok(fleet)
    }

    /// As [`Self::fleet`], having probed each bucket that answers, and set it up if it was not.
    pub(crate) async fn founding_fleet(&self) -> Result<Fleet, Failure> {
        let (regions, outages) = (self.regions()?, self.any_fleet().await?.outages());
        let is_worth_trying = |it: &&Access| {
            let is_down =
                outages.iter().any(|down| down.region == it.name && !down.is_new_bucket());
            !is_down || it.location.as_folder().is_some() || regions.len() == 1
        };
        let founded = join_all(regions.iter().filter(is_worth_trying).map(found)).await;
        founded.into_iter().try_for_each(|client| client.map(drop))?;
        self.fleet().await
    }

    async fn connect(&self, regions: &[Access]) -> Result<Fleet, Failure> {
        let preferred = self.address.as_ref().and_then(|it| it.region.clone());
        if preferred.is_some() {
            self.region()?;
        }
        Ok(fleet_of(regions).await?.preferring(preferred))
    }
}

/// These regions, though none may answer.
pub(crate) async fn fleet_of(regions: &[Access]) -> Result<Fleet, Failure> {
    let buckets = regions.iter().map(|it| (it.name.clone(), open(it))).collect();
    Ok(Fleet::connect(buckets, monitoring::surroundings()).await?)
}

/// Whether all that ails a region is that nobody has set its bucket up.
pub(crate) fn is_new(region: &Access, outage: &Outage) -> bool {
    outage.is_new_bucket() || is_missing_folder(region)
}

fn is_missing_folder(region: &Access) -> bool {
    region.location.as_folder().is_some_and(|folder| matches!(folder.try_exists(), Ok(false)))
}

/// Sends no request, and creates nothing.
pub(crate) fn open(region: &Access) -> Result<Bucket, BucketError> {
    region.open(&environment()).map(monitoring::measured)
}

/// This process's variables.
pub(crate) fn environment() -> Environment {
    let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        name.into_string().ok().zip(value.into_string().ok())
    };
    env::vars_os().filter_map(text).collect()
}

/// Probes a bucket, and sets it up if it was not.
pub(crate) async fn found(region: &Access) -> Result<Client, Failure> {
    region.location.make_folder()?;
    let (bucket, surroundings) = (open(region)?, monitoring::surroundings());
    probe(bucket.store(), &keys::probe(surroundings.id())).await?;
    Ok(Client { fleet: bucket.found_fleet(&surroundings).await?, bucket, surroundings })
}

/// The first region that may hold something which cannot be seen.
pub(crate) fn first_outage(fleet: &Fleet) -> Option<Outage> {
    fleet.outages().into_iter().find(|it| !it.is_new_bucket())
}

/// Says which regions a command has had to do without.
pub(crate) fn warn_of_outages(fleet: &Fleet, consequence: &str) {
    for outage in fleet.outages().iter().filter(|it| !it.is_new_bucket()) {
        tracing::warn!("{}; {consequence}", outage.cause());
    }
}

/// Fails a command that was to change every region, and could not.
pub(crate) fn demand_all(fleet: &Fleet) -> Result<(), Failure> {
    match first_outage(fleet) {
        None => Ok(()),
        Some(outage) => Err(Failure::unable(format_args!(
            "that is not done in {}\nhelp: run this command again when the region answers",
            outage.cause()
        ))),
    }
}

/// A planner's way to a cell.
pub(crate) fn planned_cell(client: &Client, name: &CellName) -> planner::Cell {
    let Client { bucket, fleet, surroundings } = client.clone();
    planner::Cell { bucket, fleet, name: name.clone(), surroundings }
}

pub(crate) fn no_such_cell(name: impl std::fmt::Display) -> Failure {
    Failure::bad_input(format_args!("no cell `{name}`\nhelp: `holdfast cells` lists them"))
}
