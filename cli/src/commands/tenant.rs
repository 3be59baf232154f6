//! `holdfast tenant`.

use std::num::NonZeroU32;
use std::str::FromStr;

use bucket_layout::tenant::Tenant as Settings;
use bucket_layout::{Cpus, Mebibytes, TenantName};
use serde_json::json;

use crate::connect::Globals;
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
        let client = globals.client().await?;
        let tenants = match self {
            Self::List => client.tenants().await?,
            Self::Set(Set { name, cpus, memory, weight }) => {
                let edit = |tenant: &mut Settings| {
                    tenant.cpus = cpus.map_or(tenant.cpus, |quota| quota.0);
                    tenant.memory = memory.map_or(tenant.memory, |quota| quota.0);
                    tenant.weight = weight.unwrap_or(tenant.weight);
                };
                [(name.clone(), client.edit_tenant(&name, edit).await?)].into()
            }
            Self::Remove { name } if !client.tenants().await?.contains_key(&name) => {
                let help = "`holdfast tenant list` shows those that have";
                return Err(Failure::bad_input(format_args!(
                    "tenant {name} has no settings\nhelp: {help}"
                )));
            }
            Self::Remove { name } => {
                let edit = |tenant: &mut Settings| *tenant = Settings::default();
                [(name.clone(), client.edit_tenant(&name, edit).await?)].into()
            }
        };
        if tenants.is_empty() {
            output::note("no tenant has settings; each has no quota, and a weight of 1");
        }
        let mut table = Table::new(["TENANT", "CPUS", "MEMORY", "WEIGHT"]);
        for (name, Settings { cpus, memory, weight }) in tenants {
            if globals.json {
                output::json(
                    &json!({ "tenant": name, "cpus": cpus, "memory_mib": memory, "weight": weight }),
                )?;
            } else {
                let [cpus, memory] =
                    [cpus.map(|it| it.0.to_string()), memory.map(|it| it.to_string())]
                        .map(|quota| quota.unwrap_or_else(|| "no limit".to_owned()));
                table.push([name.to_string(), cpus, memory, weight.to_string()])?;
            }
        }
        table.flush().map(|()| Exit::Done)
    }
}
