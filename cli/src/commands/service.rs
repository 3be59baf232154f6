//! `holdfast service`.

mod deploy;
mod logs;
mod show;

use bucket_layout::ServiceName;
use client::services::Services;
use serde_json::json;

use crate::connect::Globals;
use crate::failure::{Exit, Outcome};
use crate::output;

#[derive(clap::Subcommand)]
pub(crate) enum Service {
    /// Deploy services, and wait until each has listened and taken over
    Deploy(deploy::Deploy),
    /// List the services, with their instances and traffic
    List,
    /// Show one, with its deployments and workers
    Show {
        /// The service's name
        name: ServiceName,
    },
    /// Print the end of what one's instances have printed
    Logs(logs::Logs),
    /// Go back to an earlier deployment, with no trial
    Rollback {
        /// The service's name
        name: ServiceName,
        /// Its number [default: the last before the current one that has served]
        #[arg(long, value_name = "NUMBER")]
        to: Option<u32>,
    },
    /// Stop serving some, and free their names and hosts
    Remove {
        /// The services' names
        #[arg(required = true, value_name = "NAME")]
        names: Vec<ServiceName>,
    },
}

impl Service {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let this = match self {
            Self::Deploy(command) => return command.run(globals).await,
            Self::List => return show::list(globals).await,
            other => other,
        };
        let client = globals.client().await?;
        let services = Services { client: &client, cell: &globals.cell };
        match this {
            Self::Show { name } => show::one(globals, &services, &name).await?,
            Self::Logs(command) => command.run(globals, &services).await?,
            Self::Rollback { name, to } => {
                let (number, is_change) = services.roll_back(&name, to).await?;
                match globals.json {
                    true => output::json(&json!({ "service": name, "deployment": number }))?,
                    false if is_change => output::line(format_args!(
                        "{name} goes back to deployment {number}, as its instances are replaced"
                    ))?,
                    false => {
                        output::line(format_args!("{name} is at deployment {number} already"))?
                    }
                }
            }
            Self::Remove { names } => {
                services.remove(&names).await?;
                names.iter().for_each(|name| output::note(format_args!("removed {name}")));
            }
            Self::Deploy(_) | Self::List => {}
        }
        Ok(Exit::Done)
    }
}
