//! Times a read, with the view that it needs, beside a `HashMap` behind a lock. A writer replaces
//! the snapshot ten times a second meanwhile. `scripts/bench config` runs it.

use std::collections::HashMap;
use std::error::Error;
use std::hint::black_box;
use std::sync::RwLock;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use holdfast_config_reader::{Reader, encode, snapshot_path};

const READS_A_ROUND: usize = 2_000_000;
const ROUNDS: usize = 9;

fn main() -> Result<(), Box<dyn Error>> {
    for keys in [100, 10_000, 100_000] {
        let entry = |n| (format!("tenant-{n}.example.com"), format!(r#"{{"pool":"pool-{n}"}}"#));
        let values: HashMap<String, String> = (0..keys).map(entry).collect();
        // In an order that has nothing to do with the file's.
        let wanted: Vec<String> = (0..keys).map(|n| entry(n).0).collect();
        let bytes = encode(1, values.iter().map(|(key, value)| (&**key, &**value)));

        let folder = tempfile::tempdir_in("/dev/shm")?;
        let (file, next) = (folder.path().join("routing.json"), folder.path().join("next"));
        let path = snapshot_path(&file);
        let publish = move || -> io::Result<()> {
            fs::write(&next, &bytes)?;
            fs::rename(&next, &path)
        };
        publish()?;
        // It ends when the folder is removed.
        thread::spawn(move || {
            while publish().is_ok() {
                thread::sleep(Duration::from_millis(100));
            }
        });

        let (reader, locked) = (Reader::open(&file)?, RwLock::new(values));
        let [low, ours, high] = time(&wanted, |key| reader.view().get(key).map(str::len));
        let [_, theirs, _] = time(&wanted, |key| locked.read().ok()?.get(key).map(String::len));
        println!(
            "{keys:>7} keys: {ours:.0} ns a read ({low:.0} to {high:.0}); \
             a locked HashMap {theirs:.0} ns; ratio {:.2}",
            ours / theirs
        );
    }
    Ok(())
}

/// The nanoseconds of a read in the fastest, the median and the slowest round.
fn time(keys: &[String], read: impl Fn(&str) -> Option<usize>) -> [f64; 3] {
    let mut rounds = [(); ROUNDS].map(|()| {
        let began = Instant::now();
        for key in keys.iter().cycle().take(READS_A_ROUND) {
            assert!(black_box(read(black_box(key))).is_some());
        }
        began.elapsed().as_nanos() as f64 / READS_A_ROUND as f64
    });
    rounds.sort_by(f64::total_cmp);
    [rounds[0], rounds[ROUNDS / 2], rounds[ROUNDS - 1]]
}
