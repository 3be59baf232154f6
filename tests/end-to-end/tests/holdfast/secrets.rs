//! A secret reaches its task, and nothing that is stored.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use holdfast_end_to_end::{Fleet, GATE, files_below};
use rustix::fs::{SeekFrom, seek};

use crate::column;
use crate::duckdb::DuckDb;

const SECRET: &str = "hush-5f1c9e27b3d84a60";

/// The task puts it together, so it is found only where its output went.
const CONTROL: &str = "control-77aa";

const ZSTD_MAGIC: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];

/// A guest's disks are vast, and nearly empty.
fn without_holes(path: &Path) -> io::Result<Vec<u8>> {
    let (file, mut bytes, mut end) = (File::open(path)?, Vec::new(), 0);
    while let Ok(start) = seek(&file, SeekFrom::Data(end)) {
        end = seek(&file, SeekFrom::Hole(start))?;
        seek(&file, SeekFrom::Start(start))?;
        (&file).take(end - start).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

/// The files that hold `text`: plainly, or in a zstd frame, as task lists and Parquet pages are.
pub(crate) fn holders(folder: &Path, text: &str) -> Vec<String> {
    let holds = |bytes: &[u8]| memchr::memmem::find(bytes, text.as_bytes()).is_some();
    let is_holder = |file: &Path| {
        let path = folder.join(file);
        let bytes = path.is_file().then(|| without_holes(&path).ok()).flatten().unwrap_or_default();
        let unpack = |at: usize| {
            let mut plain = Vec::new();
            _ = zstd::Decoder::new(&bytes[at..]).unwrap().single_frame().read_to_end(&mut plain);
            plain
        };
        holds(&bytes) || memchr::memmem::find_iter(&bytes, ZSTD_MAGIC).any(|at| holds(&unpack(at)))
    };
    let files = files_below(folder).into_iter().filter(|file| is_holder(file));
    files.map(|file| file.display().to_string()).collect()
}

#[test]
fn a_search_of_all_that_is_stored_finds_what_a_task_printed_but_not_its_secret() {
    let Some(duckdb) = DuckDb::find() else { return };
    let mut fleet = Fleet::on_folder();
    fleet.set("TOKEN", SECRET);
    let _planner = fleet.start("planner");
    let worker = fleet.start("worker --name a --state-dir a --cpus 1 --secret team:TOKEN");
    let print = r#"echo "control-$((77))aa $TOKEN ${#TOKEN}""#;
    let line = format!("{print}; {print} >&2; seq 20000; {print}; {print} >kept; {GATE}");
    let settings =
        "count = 1\nmemory = '128MiB'\ndisk = '64MiB'\noutputs = 'kept'\nsecrets = ['TOKEN']";
    fleet.job_with("stranger", "true", settings);
    fleet.job_with("job", &line, &format!("{settings}\ntenant = 'team'"));
    fleet.run("submit stranger.toml").exits(0);
    fleet.run("submit job.toml").exits(0);

    fleet.await_gate(1);
    assert!(!holders(&fleet.path("a"), CONTROL).is_empty());
    assert_eq!(holders(&fleet.path("a"), SECRET), [""; 0]);
    let commands = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|it| fs::read(it.path().join("cmdline")).ok());
    assert!(
        !commands.into_iter().any(|command| String::from_utf8_lossy(&command).contains(SECRET))
    );

    fleet.finish("job").exits(0);
    let masked = format!("{CONTROL} *** {}\n", SECRET.len());
    assert_eq!(column(&duckdb.read(&fleet, "results", "stderr"), "stderr"), [masked]);
    fleet
        .run("status stranger")
        .exits(0)
        .says("secrets of tenant default; 1 worker lacks the secret TOKEN");
    assert!(!worker.log().contains(SECRET));
    worker.stop();
    let found = holders(&fleet.path("bucket"), CONTROL);
    assert!(
        ["outputs/", "reports/results/"]
            .iter()
            .all(|it| found.iter().any(|file| file.starts_with(it)))
    );
    assert_eq!(
        [fleet.path("bucket"), fleet.path("a")].map(|it| holders(&it, SECRET)),
        [[""; 0]; 2]
    );
}

#[test]
fn a_run_on_its_own_asks_for_the_grant_before_it_submits() {
    let mut fleet = Fleet::on_folder();
    fleet.set("TOKEN", SECRET);
    fleet.job_with("job", "true", "count = 1\nsecrets = ['TOKEN']");
    fleet.run("run job.toml").exits(2).says("--secret TOKEN");
    assert!(fleet.run("jobs --json").exits(0).json().is_empty());
}
