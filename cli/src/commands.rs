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

use futures::future::LocalBoxFuture;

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
        let outcome = runtime.block_on(monitoring::with_pulse(self.dispatch(globals)));
        // A request that hangs in a thread must not hold up the exit.
        runtime.shutdown_background();
        outcome
    }

    fn dispatch(self, globals: &Globals) -> LocalBoxFuture<'_, Outcome> {
        match self {
            Self::Relay(command) => boxed(move || async move { command.run() }),
            Self::Completions(command) => boxed(move || async move { command.run() }),
            Self::Manual(command) => boxed(move || async move { command.run() }),
            Self::Autoscale(command) => boxed(move || command.run(globals)),
            Self::Format(command) => boxed(move || command.run(globals)),
            Self::Replay(command) => boxed(move || async move { command.run(globals) }),
            Self::Run(command) => boxed(move || command.run(globals)),
            Self::Submit(command) => boxed(move || command.run(globals)),
            Self::Wait(command) => boxed(move || command.run(globals)),
            Self::Results(command) => boxed(move || command.run(globals)),
            Self::Logs(command) => boxed(move || command.run(globals)),
            Self::Cancel(command) => boxed(move || command.run(globals)),
            Self::Download(command) => boxed(move || command.run(globals)),
            Self::Retry(command) => boxed(move || command.run(globals)),
            Self::Pause(command) => boxed(move || command.run(globals, true)),
            Self::Resume(command) => boxed(move || command.run(globals, false)),
            Self::Remove(command) => boxed(move || command.run(globals)),
            Self::Sandbox(command) => boxed(move || command.run(globals)),
            Self::Service(command) => boxed(move || command.run(globals)),
            Self::Gateway(command) => boxed(move || command.run(globals)),
            Self::Pool(command) => boxed(move || command.run(globals)),
            Self::Token(command) => boxed(move || command.run(globals)),
            Self::Key(command) => boxed(move || command.run(globals)),
            Self::Tenant(command) => boxed(move || command.run(globals)),
            Self::Config(command) => boxed(move || command.run(globals)),
            Self::Move(command) => boxed(move || command.run(globals)),
            Self::Dashboard(command) => boxed(move || command.run(globals)),
            Self::Usage(command) => boxed(move || command.run(globals)),
            Self::Events(command) => boxed(move || command.run(globals)),
            Self::Views => boxed(move || views::run(globals)),
            Self::Compact(command) => boxed(move || command.run(globals)),
            Self::Retention(command) => boxed(move || command.run(globals)),
            Self::Cells => boxed(move || cells::run(globals)),
            Self::Jobs => boxed(move || jobs::run(globals)),
            Self::Status(command) => boxed(move || command.run(globals)),
            Self::Why(command) => boxed(move || command.run(globals)),
            Self::Template(command) => boxed(move || command.run(globals)),
            Self::Planner(command) => boxed(move || command.run(globals)),
            Self::Worker(command) => boxed(move || command.run(globals)),
            Self::Local(command) => boxed(move || command.run(globals)),
            Self::Workers => boxed(move || workers::run(globals)),
            Self::Cordon(command) => boxed(move || command.run(globals, true)),
            Self::Uncordon(command) => boxed(move || command.run(globals, false)),
            Self::Drain(command) => boxed(move || command.run(globals)),
            Self::Doctor => boxed(move || doctor::run(globals)),
            Self::Health => boxed(move || health::run(globals)),
            Self::Metrics(command) => boxed(move || command.run(globals)),
            Self::Cell(command) => boxed(move || command.run(globals)),
            Self::Brake(command) => boxed(move || command.run(globals)),
        }
    }
}

/// Some futures are large. Made apart, only the one that runs takes up stack.
fn boxed<'a, F: Future<Output = Outcome> + 'a>(
    make: impl FnOnce() -> F,
) -> LocalBoxFuture<'a, Outcome> {
    Box::pin(make())
}
