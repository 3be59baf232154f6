//! `holdfast tenant`.

use std::num::NonZeroU32;
use std::str::FromStr;

use bucket_layout::tenant::{Tenant as Settings, Tenants};
use bucket_layout::{Cpus, Mebibytes, TenantName};
use client::Region;
use serde_json::json;

use crate::connect::{Globals, demand_all, warn_of_outages};
use crate::failure::{Exit, Failure, Outcome};
use crate::output;
use crate::table::Table;

#[derive(clap::Subcommand)]
pub(crate) enum Tenant {
    /// Set a tenant's quota or weight; what is not given stays as it is
    Set(Set),
    /// List the tenants that have settings
    List,
    /// Give a tenant the defaults again: no quota, and a weight of 1
    Remove {
        /// The tenant's name
        name: TenantName,
    },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("settings").required(true).multiple(true))]
pub(crate) struct Set {
    /// What job files call it
    name: TenantName,
    /// How many CPUs its sandboxes may reserve together in a cell, or `none`
    #[arg(long, group = "settings")]
    cpus: Option<Quota<Cpus>>,
    /// How much memory, such as 64GiB, or `none`
    #[arg(long, group = "settings", value_name = "SIZE")]
    memory: Option<Quota<Mebibytes>>,
    /// Its claim on workers that other tenants want too, against their weights
    #[arg(long, group = "settings")]
    weight: Option<NonZeroU32>,
}

#[derive(Clone, Copy)]
struct Quota<T>(Option<T>);

impl<T: FromStr> FromStr for Quota<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        if text == "none" { Ok(Self(None)) } else { text.parse().map(Some).map(Self) }
    }
}

impl Tenant {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let fleet = globals.fleet().await?;
        let all = async || fleet.ask_all(async |it| it.client.tenants().await).await;
        let edit = async |name: &TenantName, edit: &dyn Fn(&mut Settings)| {
            let edit = async |it: &Region| {
                Ok([(name.clone(), it.client.edit_tenant(name, edit).await?)].into())
            };
            fleet.ask_all(edit).await
        };
        let regions = match &self {
            Self::List => all().await?,
            Self::Set(Set { name, cpus, memory, weight }) => {
                let set = |tenant: &mut Settings| {
                    tenant.cpus = cpus.map_or(tenant.cpus, |quota| quota.0);
                    tenant.memory = memory.map_or(tenant.memory, |quota| quota.0);
                    tenant.weight = weight.unwrap_or(tenant.weight);
                };
                edit(name, &set).await?
            }
            Self::Remove { name } if !all().await?.iter().any(|(_, it)| it.contains_key(name)) => {
                demand_all(&fleet)?;
                let help = "`holdfast tenant list` shows those that have";
                return Err(Failure::bad_input(format_args!(
                    "tenant {name} has no settings\nhelp: {help}"
                )));
            }
            Self::Remove { name } => edit(name, &|tenant| *tenant = Settings::default()).await?,
        };
        print(globals, regions)?;
        match self {
            Self::List => warn_of_outages(&fleet, "its tenants are not listed"),
            _ => demand_all(&fleet)?,
        }
        Ok(Exit::Done)
    }
}

/// Each region keeps its own settings, and so has its own lines.
fn print(globals: &Globals, regions: Vec<(Region, Tenants)>) -> Result<(), Failure> {
    let lines = regions.into_iter().flat_map(|(region, tenants)| {
        tenants.into_iter().map(move |(name, settings)| (name, region.name.clone(), settings))
    });
    let mut tenants: Vec<_> = lines.collect();
    tenants.sort_by(|a, b| a.0.cmp(&b.0));
    if tenants.is_empty() {
        output::note("no tenant has settings; each has no quota, and a weight of 1");
    }
    let mut table = Table::new(["TENANT", "CPUS", "MEMORY", "WEIGHT"]);
    for (name, region, Settings { cpus, memory, weight }) in tenants {
        if globals.json {
            output::json(
                &json!({ "tenant": name, "region": region, "cpus": cpus, "memory_mib": memory, "weight": weight }),
            )?;
        } else {
            let [cpus, memory] = [cpus.map(|it| it.0.to_string()), memory.map(|it| it.to_string())]
                .map(|quota| quota.unwrap_or_else(|| "no limit".to_owned()));
            let name = region.map_or(name.to_string(), |region| format!("{name} in {region}"));
            table.push([name, cpus, memory, weight.to_string()])?;
        }
    }
    table.flush()
}
