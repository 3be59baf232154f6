//! The `holdfast` command: arguments, wiring and printing. `docs/commands.md` is the reference.

mod commands;
mod connect;
mod embedded;
mod failure;
mod folders;
mod heap;
mod help;
mod import;
mod job_report;
mod lodging;
mod logging;
mod lone_task;
mod machine;
mod monitoring;
mod nudges;
mod output;
mod progress;
mod replacement;
mod sandboxes;
mod signals;
mod streams;
mod table;
mod worker_address;

use std::process::ExitCode;

use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser};

use crate::commands::Command;
use crate::connect::{Flags, Globals};
use crate::failure::{Exit, Failure};

/// Runs tasks in fleets of QEMU sandboxes, with an object store as the only shared service.
#[derive(Parser)]
#[command(version, after_help = Exit::HELP)]
struct Arguments {
    #[command(flatten)]
    flags: Flags,
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    let matches = help::grouped(Arguments::command()).get_matches();
    let Arguments { flags, command } =
        Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    logging::start(flags.log_format, command.is_daemon());
    let globals =
        Globals::new(flags, matches.value_source("cell") == Some(ValueSource::CommandLine));
    ExitCode::from(command.run(&globals).unwrap_or_else(Failure::report).code())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use clap::CommandFactory;

    #[test]
    fn every_command_and_flag_has_help_and_is_in_the_reference() {
        fn check(command: &clap::Command, path: &str) {
            const REFERENCE: &str = include_str!("../../docs/commands.md");
            assert!(REFERENCE.contains(path), "{path}");
            assert!(command.get_about().is_some(), "{path}");
            for argument in command.get_arguments() {
                let help = argument.get_help().map(ToString::to_string).unwrap_or_default();
                assert!(!help.is_empty() && !help.starts_with('['), "{path} {}", argument.get_id());
            }
            for flag in command.get_arguments().filter_map(clap::Arg::get_long) {
                assert!(REFERENCE.contains(&format!("--{flag}")), "{path} --{flag}");
            }
            command
                .get_subcommands()
                .filter(|it| !it.is_hide_set())
                .for_each(|it| check(it, &format!("{path} {}", it.get_name())));
        }
        super::Arguments::command().debug_assert();
        check(&super::Arguments::command(), "holdfast");
    }

    #[test]
    fn the_terraform_modules_take_each_variable_that_they_do_not_set_themselves() {
        const INPUTS: &str = include_str!("../../terraform/common/variables.tf");
        const SET: &str = "CELL LABEL MAX_WORKERS MIN_WORKERS NAME REGION SCALE_HOOK SECRET \
                           SECRETS_DIR STATE_DIR";
        let mut holdfast = super::Arguments::command();
        holdfast.build();
        let lists = INPUTS.split("^HOLDFAST_(").skip(1).map(|it| it.split(')').next().unwrap());
        let mut lists = lists.map(|list| BTreeSet::from_iter(list.split('|')));
        for daemons in [&["worker"][..], &["planner", "autoscale"]] {
            let commands = daemons.iter().map(|name| holdfast.find_subcommand(name).unwrap());
            let variables = commands
                .flat_map(clap::Command::get_arguments)
                .filter_map(|flag| flag.get_env()?.to_str()?.strip_prefix("HOLDFAST_"))
                .filter(|name| !SET.split(' ').any(|set| set == *name));
            assert_eq!(lists.next(), Some(variables.collect()));
        }
    }
}
