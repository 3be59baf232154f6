//! How soon eight agents on MinIO have an edit, beside eight watchers of a real etcd, and what a
//! node's requests cost. `scripts/bench config` runs it.
//!
//! Each time runs from before the editing command is started until the value is in a node's file.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use holdfast_end_to_end::{Fleet, Process, eventually};
use rand::{RngExt, SeedableRng};

const NODES: usize = 8;
const EDITS: usize = 125;

const SETTINGS: [(&str, &str); 3] = [
    ("polling", ""),
    ("nudges", "--nudge 127.0.0.1"),
    ("nudges, --poll 30s", "--nudge 127.0.0.1 --poll 30s"),
];

/// S3's, in dollars a million. A listing costs as much as a write.
const READ_PRICE: f64 = 0.4;
const WRITE_PRICE: f64 = 5.0;

const MONTH: Duration = Duration::from_secs(730 * 3600);

fn main() -> io::Result<()> {
    let mut fleet = Fleet::on_empty_minio().expect("MinIO is installed");
    let (direct, memory) = (fleet.minio().endpoint(), tempfile::tempdir_in("/dev/shm")?);
    let sync = |fleet: &Fleet, namespace: &str, flags: &str, name: String| {
        let file = memory.path().join(&name);
        let place = format!("--name {name} --state-dir {name} --out {}", file.display());
        let agent = fleet.start(&format!("config sync {namespace} {place} {flags}"));
        eventually("an agent to start", || file.exists());
        (agent, file)
    };

    // One more node of each setting idles throughout, behind a proxy that counts its requests.
    fleet.run("config set idle key value").exits(0);
    let idlers = [0, 1, 2].map(|at| {
        let proxy = fleet.proxy();
        let agent = sync(&fleet, "idle", SETTINGS[at].1, format!("idle-{at}"));
        fleet.set("AWS_ENDPOINT_URL", &direct);
        (proxy, agent)
    });
    fleet.run("config drift idle --wait 1m").exits(0);
    idlers.iter().for_each(|(proxy, _)| drop(proxy.take()));
    let idle_since = Instant::now();

    let baseline = etcd(&fleet)?;
    let routes = (0..100).map(|n| format!("host-{n}: {{ pool: blue, timeout_ms: {n} }}\n"));
    fleet.write("routes.yaml", routes.collect::<String>());
    let times = [0, 1, 2].map(|at| {
        let namespace = format!("routing-{at}");
        fleet.run(&format!("config apply {namespace} routes.yaml")).exits(0);
        let agents =
            (0..NODES).map(|n| sync(&fleet, &namespace, SETTINGS[at].1, format!("n-{at}-{n}")));
        let (_agents, files): (Vec<Process>, Vec<_>) = agents.unzip();
        fleet.run(&format!("config drift {namespace} --wait 1m")).exits(0);
        measure(&files, |value| fleet.command(&format!("config set {namespace} key {value}")))
    });

    println!(
        "{:<20} {:>9} {:>9} {:>9} {:>11} {:>15}",
        "", "median", "p99", "slowest", "p99 / etcd", "a node a month"
    );
    println!("{:<20} {}", "etcd watch", summary(&baseline, &baseline));
    for (((name, _), times), (proxy, _)) in SETTINGS.iter().zip(&times).zip(&idlers) {
        let price = |it: &String| {
            if it.starts_with("GET") && !it.contains("list-type") {
                READ_PRICE
            } else {
                WRITE_PRICE
            }
        };
        let dollars = proxy.take().iter().map(price).sum::<f64>() / 1e6;
        let monthly = dollars * MONTH.div_duration_f64(idle_since.elapsed());
        println!("{name:<20} {} {:>15}", summary(times, &baseline), format!("${monthly:.2}"));
    }
    println!("{} samples a row; costs from {:.0?} of idling", baseline.len(), idle_since.elapsed());
    Ok(())
}

fn etcd(fleet: &Fleet) -> io::Result<Vec<Duration>> {
    let etcd = rig::Etcd::start().expect("etcd is installed");
    let put = |value: &str| {
        let mut command = etcd.client();
        command.args(["put", "key", value]);
        command
    };
    let files: Vec<_> = (0..NODES).map(|n| fleet.path(format!("etcd-{n}"))).collect();
    let watch = |file| etcd.client().args(["watch", "key"]).stdout(File::create(file)?).spawn();
    let watchers = files.iter().map(watch).collect::<io::Result<Vec<_>>>()?;
    eventually("the watchers", || {
        put("ready").output().is_ok() && files.iter().all(|it| holds(it, "ready"))
    });
    let times = measure(&files, put);
    for mut watcher in watchers {
        watcher.kill().and_then(|()| watcher.wait())?;
    }
    Ok(times)
}

/// Every node's time for every edit, from the shortest.
fn measure(files: &[PathBuf], edit: impl Fn(&str) -> Command) -> Vec<Duration> {
    let (mut times, mut random) = (Vec::new(), rand::rngs::StdRng::seed_from_u64(0));
    for number in 0..EDITS {
        // So that edits fall anywhere in a node's cycle of polls.
        sleep(Duration::from_millis(random.random_range(500..1_250)));
        let (value, began) = (format!("edit-{number}-end"), Instant::now());
        let mut editor = edit(&value).stdout(Stdio::null()).spawn().expect("start the editor");
        let mut waiting = Vec::from_iter(files);
        while !waiting.is_empty() {
            assert!(began.elapsed() < Duration::from_secs(120), "an edit never arrived");
            sleep(Duration::from_millis(1));
            let arrived = waiting.extract_if(.., |file| holds(file, &value));
            times.extend(arrived.map(|_| began.elapsed()));
        }
        assert!(editor.wait().expect("reap the editor").success());
    }
    times.sort_unstable();
    times
}

fn holds(file: &PathBuf, value: &str) -> bool {
    fs::read_to_string(file).is_ok_and(|text| text.contains(value))
}

fn summary(times: &[Duration], baseline: &[Duration]) -> String {
    let at = |times: &[Duration], percent: usize| times[(times.len() * percent).div_ceil(100) - 1];
    let [median, p99, slowest] = [50, 99, 100].map(|it| at(times, it).as_millis());
    let ratio = at(times, 99).div_duration_f64(at(baseline, 99));
    format!("{median:>6} ms {p99:>6} ms {slowest:>6} ms {ratio:>11.1}")
}
