//! One module a command.

mod autoscale;
mod brake;
mod cancel;
mod cell;
mod cells;
mod compact;
mod config;
mod cordon;
mod dashboard;
mod doctor;
mod download;
mod drain;
mod events;
mod format;
mod gateway;
mod health;
mod jobs;
mod key;
mod local;
mod logs;
mod manual;
mod metrics;
mod move_job;
mod only;
mod pause;
mod planner;
mod pool;
mod relay;
mod remove;
mod replay;
mod results;
mod retry;
mod run;
mod sandbox;
mod service;
mod status;
mod submit;
mod template;
mod tenant;
mod token;
mod usage;
mod views;
mod wait;
mod why;
mod worker;
mod workers;

use crate::connect::Globals;
use crate::failure::{Failure, Outcome};
use crate::{heap, monitoring};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Submit a job and wait for it; on a folder with no live cell, run it here
    Run(run::Run),
    /// Submit a job
    Submit(submit::Submit),
    /// Wait until every task of a job has a result
    Wait(wait::Wait),
    /// Print a job's results
    Results(results::Results),
    /// Print a task's exact standard output and standard error
    Logs(logs::Logs),
    /// Write out the files that a job's tasks left
    Download(download::Download),
    /// Make a new job of the tasks that did not succeed
    Retry(retry::Retry),
    /// Start no more of a job's tasks for now
    Pause(pause::Pause),
    /// Let a paused job go on
    Resume(pause::Pause),
    /// Stop a job; tasks that have results keep them
    Cancel(cancel::Cancel),
    /// Delete a finished job's results and files, and free its name
    Remove(remove::Remove),
    /// Give a dead cell's unfinished tasks of a job to other cells
    Move(move_job::Move),
    /// Create and use long-lived sandboxes
    Sandbox(sandbox::Sandbox),
    /// Deploy HTTP servers that run only while they have requests
    #[command(subcommand)]
    Service(service::Service),
    /// Keep VMs ready, so that a sandbox is created at once
    #[command(subcommand)]
    Pool(pool::Pool),
    /// Print a token with which others may use one sandbox, or a tenant's
    Token(token::Token),
    /// List, rotate and revoke the keys that sign tokens
    #[command(subcommand)]
    Key(key::Key),
    /// List the cells of every region, with their health and capacity
    Cells,
    /// List the jobs, finished ones too
    Jobs,
    /// Show what is desired beside what the workers report
    Status(status::Status),
    /// Say why tasks wait, and why they went where they did
    Why(why::Why),
    /// Serve a read-only web page of the fleet
    Dashboard(dashboard::Dashboard),
    /// Add up how long sandboxes ran, and what they reserved
    Usage(usage::Usage),
    /// Print what has happened to sandboxes, jobs and workers, or post it to a webhook
    Events(events::Events),
    /// Print the SQL that defines the reports' tables in DuckDB
    Views,
    /// Merge the reports into large files now, and let go of what has expired
    Compact(compact::Compact),
    /// Show or set how long reports are kept
    Retention(compact::Retention),
    /// Build, list and remove what sandboxes boot
    #[command(subcommand)]
    Template(template::Template),
    /// Set the quotas and weights of those who share the fleet
    #[command(subcommand)]
    Tenant(tenant::Tenant),
    /// Edit, roll out and follow the configuration of applications
    #[command(subcommand)]
    Config(config::Config),
    /// Plan for a cell, or stand by to
    Planner(planner::Planner),
    /// Run a cell's tasks on this machine
    Worker(worker::Worker),
    /// Run a cell here, unless one is live, until standard input ends
    Local(local::Local),
    /// Route HTTP requests to a cell's services
    Gateway(gateway::Gateway),
    /// List a cell's workers, and what each has
    Workers,
    /// Give workers no more work
    Cordon(cordon::Cordon),
    /// Let cordoned workers have work again
    Uncordon(cordon::Cordon),
    /// Have workers finish or give back their tasks, and leave the cell
    Drain(drain::Drain),
    /// Have a group of machines follow the number of workers that a cell wants
    Autoscale(autoscale::Autoscale),
    /// Show or raise the format that a bucket's writers use
    Format(format::Format),
    /// Check QEMU, acceleration, the kernel and the bucket
    Doctor,
    /// Check a cell from the bucket alone, and say how to mend it
    Health,
    /// Print or serve the whole fleet's gauges for Prometheus, from the buckets alone
    Metrics(metrics::Metrics),
    /// Mend a cell
    #[command(subcommand)]
    Cell(cell::Cell),
    /// Overrule the brake that holds the work of silent workers
    #[command(subcommand)]
    Brake(brake::Brake),
    /// Place a trace of VMs on imagined workers, to see how many it needs
    Replay(replay::Replay),
    /// Print a script that completes these commands in a shell
    Completions(manual::Completions),
    /// Write a man page for each command
    Manual(manual::Manual),
    #[command(hide = true)]
    Relay(relay::Relay),
}

impl Command {
    pub(crate) fn is_daemon(&self) -> bool {
        match self {
            Self::Config(command) => command.is_daemon(),
            Self::Autoscale(_) | Self::Dashboard(_) | Self::Gateway(_) => true,
            Self::Events(command) => command.follow,
            Self::Metrics(command) => command.listen.is_some(),
            other => matches!(other, Self::Planner(_) | Self::Worker(_)),
        }
    }

    pub(crate) fn run(self, globals: &Globals) -> Outcome {
        match self {
            Self::Relay(relay) => return relay.run(),
            Self::Dashboard(_) => heap::share_among_threads(),
            Self::Worker(_) | Self::Local(_) => heap::return_large_blocks(),
            _ => {}
        }
        let runtime = tokio::runtime::Runtime::new().map_err(Failure::unable)?;
        let outcome = runtime.block_on(monitoring::with_pulse(Box::pin(self.dispatch(globals))));
        // A request that hangs in a thread must not hold up the exit.
        runtime.shutdown_background();
        outcome
    }

    async fn dispatch(self, globals: &Globals) -> Outcome {
        match self {
            Self::Relay(command) => command.run(),
            Self::Completions(command) => command.run(),
            Self::Manual(command) => command.run(),
            Self::Autoscale(command) => command.run(globals).await,
            Self::Format(command) => command.run(globals).await,
            Self::Replay(command) => command.run(globals),
            Self::Run(command) => command.run(globals).await,
            Self::Submit(command) => command.run(globals).await,
            Self::Wait(command) => command.run(globals).await,
            Self::Results(command) => command.run(globals).await,
            Self::Logs(command) => command.run(globals).await,
            Self::Cancel(command) => command.run(globals).await,
            Self::Download(command) => command.run(globals).await,
            Self::Retry(command) => command.run(globals).await,
            Self::Pause(command) => command.run(globals, true).await,
            Self::Resume(command) => command.run(globals, false).await,
            Self::Remove(command) => command.run(globals).await,
            Self::Sandbox(command) => command.run(globals).await,
            Self::Service(command) => command.run(globals).await,
            Self::Gateway(command) => command.run(globals).await,
            Self::Pool(command) => command.run(globals).await,
            Self::Token(command) => command.run(globals).await,
            Self::Key(command) => command.run(globals).await,
            Self::Tenant(command) => command.run(globals).await,
            Self::Config(command) => command.run(globals).await,
            Self::Move(command) => command.run(globals).await,
            Self::Dashboard(command) => command.run(globals).await,
            Self::Usage(command) => command.run(globals).await,
            Self::Events(command) => command.run(globals).await,
            Self::Views => views::run(globals).await,
            Self::Compact(command) => command.run(globals).await,
            Self::Retention(command) => command.run(globals).await,
            Self::Cells => cells::run(globals).await,
            Self::Jobs => jobs::run(globals).await,
            Self::Status(command) => command.run(globals).await,
            Self::Why(command) => command.run(globals).await,
            Self::Template(command) => command.run(globals).await,
            Self::Planner(command) => command.run(globals).await,
            Self::Worker(command) => command.run(globals).await,
            Self::Local(command) => command.run(globals).await,
            Self::Workers => workers::run(globals).await,
            Self::Cordon(command) => command.run(globals, true).await,
            Self::Uncordon(command) => command.run(globals, false).await,
            Self::Drain(command) => command.run(globals).await,
            Self::Doctor => doctor::run(globals).await,
            Self::Health => health::run(globals).await,
            Self::Metrics(command) => command.run(globals).await,
            Self::Cell(command) => command.run(globals).await,
            Self::Brake(command) => command.run(globals).await,
        }
    }
}
