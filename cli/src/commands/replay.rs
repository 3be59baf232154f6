//! `holdfast replay`.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bucket_layout::{Cpus, Mebibytes, Resources};
use replay::{MAX_WORKERS, Placement, Setup, Share, Summary, Trace};
use serde_json::json;

use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::output::{self, count};
use crate::replacement::Replacement;

#[derive(clap::Args)]
pub(crate) struct Replay {
    /// A table of arrive_s, duration_s, cpus, memory_mib and perhaps tenant; `-` is standard input
    trace: PathBuf,
    /// How many workers there are
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_WORKERS)))]
    workers: u32,
    /// The CPUs of each
    #[arg(long)]
    cpus: Cpus,
    /// The memory of each, such as 256GiB
    #[arg(long, value_name = "SIZE")]
    memory: Mebibytes,
    /// Consolidate, with moves for at most this share of the VMs that have arrived, such as 2%
    #[arg(long, value_name = "SHARE", default_value = "0%")]
    moves: Share,
    /// Write a CSV of row,at_s,worker for every placement and move
    #[arg(long, value_name = "FILE")]
    placements: Option<PathBuf>,
}

impl Replay {
    pub(super) fn run(self, globals: &Globals) -> Outcome {
        let capacity = Resources { cpus: self.cpus, memory: self.memory, ..Resources::default() };
        let setup = Setup { workers: self.workers, capacity, moves: self.moves };
        let trace = Trace::read(&self.trace)?;
        let summary = match &self.placements {
            None => replay::replay(&trace, &setup, |_| Ok::<_, Failure>(()))?,
            Some(path) => replay_into(self.create(path)?, &trace, &setup).map_err(|error| {
                Failure::unable(format_args!(
                    "cannot write {}: {error}\nhelp: check the space on its disk",
                    path.display()
                ))
            })?,
        };
        if summary.placed + summary.refused == 0 {
            output::note("the trace holds no VMs");
        }
        if summary.too_large > 0 {
            let vms = count(summary.too_large, "VM");
            output::note(format_args!("{vms} would not fit even an empty worker of {capacity}"));
        }
        print(&summary, globals.json).map(|()| Exit::Done)
    }

    fn create(&self, path: &Path) -> Result<Replacement, Failure> {
        let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
        let trace =
            if self.trace == Path::new("-") { Path::new("/dev/stdin") } else { &self.trace };
        let file = if path.is_file() && identity(path) == identity(trace) {
            Err(io::Error::other("it is the trace itself"))
        } else {
            Replacement::of(path)
        };
        file.map_err(|error| {
            Failure::bad_input(format_args!(
                "cannot write {}: {error}\nhelp: give --placements another path",
                path.display()
            ))
        })
    }
}

fn replay_into(file: Replacement, trace: &Trace, setup: &Setup) -> io::Result<Summary> {
    let mut file = BufWriter::new(file);
    writeln!(file, "row,at_s,worker")?;
    let record = |Placement { row, at, worker }| writeln!(file, "{row},{at},{worker}");
    let summary = replay::replay(trace, setup, record)?;
    file.into_inner()?.commit().map(|()| summary)
}

fn print(summary: &Summary, as_json: bool) -> Result<(), Failure> {
    let Summary { placed, refused, moves, peak_busy, .. } = summary;
    let ratio = summary.busy_over_bound();
    if as_json {
        return output::json(&json!({
            "placed": placed,
            "refused": refused,
            "moves": moves,
            "busy_over_bound": ratio,
            "peak_busy": peak_busy,
        }));
    }
    let ratio = ratio.map_or("-".to_owned(), |ratio| format!("{ratio:.4}"));
    output::line(format_args!(
        "placed {placed}\nrefused {refused}\nmoves {moves}\nbusy_over_bound {ratio}\npeak_busy {peak_busy}"
    ))
}
