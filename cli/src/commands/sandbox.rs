//! `holdfast sandbox`.

mod copy;
mod create;
mod exec;
mod forward;
mod show;
mod terminal;

use std::time::Duration;

use bucket_layout::{SandboxName, WorkerName};
use client::sandboxes::Sandboxes;

pub(super) use self::create::Shape;
use super::drain::deadline;
use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::sandboxes;

#[derive(clap::Args)]
pub(crate) struct Sandbox {
    /// How long to wait for a sandbox to start, stop or move [default: 5m]
    #[arg(long, global = true, display_order = 100, value_parser = deadline, value_name = "DURATION")]
    wait: Option<Duration>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Create one, and return when it can be used
    Create(create::Create),
    /// List those that have not ended
    List,
    /// Show one
    Show(One),
    /// Run a command in one, and exit with its status
    Exec(exec::Exec),
    /// Use a terminal in one
    Shell(exec::Shell),
    /// Copy a file or a folder into one, or out of it
    Cp(copy::Cp),
    /// Lead a port of this machine to a port in one
    Forward(forward::Forward),
    /// Write its memory and disk to the bucket, and free its CPUs and memory
    Hibernate(One),
    /// Resume one that is hibernated
    Wake {
        #[command(flatten)]
        one: One,
        /// If it is lost, go back to its last checkpoint, and give up all that it has done since
        #[arg(long)]
        from_checkpoint: bool,
    },
    /// Make independent copies of one, with its processes
    Fork {
        #[command(flatten)]
        one: One,
        /// How many
        #[arg(long, default_value_t = 1)]
        count: u32,
    },
    /// Move one to another worker of its cell
    Migrate {
        #[command(flatten)]
        one: One,
        /// That worker
        #[arg(long, value_name = "WORKER")]
        to: WorkerName,
    },
    /// End some for good, with their files and checkpoints
    Destroy {
        /// Their names or ids
        #[arg(required = true, value_name = "NAME")]
        names: Vec<SandboxName>,
    },
}

#[derive(clap::Args)]
struct One {
    /// The sandbox's name, or its id
    name: SandboxName,
}

impl Sandbox {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        if !matches!(self.command, Command::List) {
            globals.demand_use()?;
        }
        let all = &sandboxes::open(globals, self.wait.unwrap_or(sandboxes::PATIENCE))?;
        let changed = match self.command {
            Command::Create(command) => return command.run(globals, all).await,
            Command::Exec(command) => return command.run(globals, all).await,
            Command::Shell(command) => return command.run(all).await,
            Command::Cp(command) => return command.run(globals, all).await,
            Command::Forward(command) => return command.run(globals, all).await,
            Command::List => return show::list(globals, all).await,
            Command::Show(one) => return show::one(globals, &all.show(&one.name).await?),
            Command::Destroy { names } => return destroy(globals, all, &names).await,
            Command::Fork { one, count } => {
                let copies = all.fork(&one.name, count).await?;
                return copies
                    .iter()
                    .try_for_each(|it| show::name(globals, it, true))
                    .map(|()| Exit::Done);
            }
            Command::Hibernate(one) => all.hibernate(&one.name).await?,
            Command::Wake { one, from_checkpoint: true } => all.revive(&one.name).await?,
            Command::Wake { one, .. } => all.wake(&one.name).await?,
            Command::Migrate { one, to } => all.migrate(&one.name, &to).await?,
        };
        show::state(globals, &changed).map(|()| Exit::Done)
    }
}

/// One that fails holds up no other.
async fn destroy(globals: &Globals, all: &Sandboxes<'_>, names: &[SandboxName]) -> Outcome {
    let mut exit = Exit::Done;
    for name in names {
        match all.destroy(name).await {
            Ok((found, is_done)) => {
                if !is_done && let Some(holder) = &found.holder {
                    tracing::warn!(
                        "{} cannot be asked; it ends {name} once a planner tells it to",
                        holder.worker
                    );
                }
                show::state(globals, &found)?;
            }
            Err(error) => exit = Failure::from(error).report(),
        }
    }
    Ok(exit)
}
