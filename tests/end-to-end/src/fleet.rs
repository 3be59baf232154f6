//! A bucket, and a folder in which a test runs commands against it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rig::Minio;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Process, Proxy, Ran, eventually, snapshot, vms};

/// A bucket with the template `busybox`. Dropping it kills every VM that it started.
pub struct Fleet {
    /// Its server, if it is not a folder.
    pub minio: Option<Minio>,
    /// Whether its workers are spared their first boot.
    pub shares_a_snapshot: bool,
    env: BTreeMap<String, String>,
    folder: TempDir,
}

impl Fleet {
    /// In the folder `bucket`.
    pub fn on_folder() -> Self {
        let fleet = Self::without_template("bucket", Vec::new());
        fleet.build_template("busybox", &[]).exits(0);
        fleet
    }

    /// In a MinIO of its own; `None` if the test has to be skipped.
    pub fn on_minio() -> Option<Self> {
        Self::on_empty_minio().inspect(|fleet| drop(fleet.build_template("busybox", &[]).exits(0)))
    }

    /// The same, with no template.
    pub fn on_empty_minio() -> Option<Self> {
        let minio = Minio::start()?;
        let mut fleet = Self::without_template(&minio.url(), minio.env());
        fleet.minio = Some(minio);
        Some(fleet)
    }

    /// Of a bucket that nothing has touched.
    pub fn without_template(bucket: &str, env: Vec<(String, String)>) -> Self {
        let env = env.into_iter().collect();
        let mut fleet = Self {
            minio: None,
            shares_a_snapshot: true,
            env,
            folder: tempfile::tempdir().expect("create a folder"),
        };
        for (name, value) in vms::install_witness(fleet.folder.path()) {
            fleet.set(name, &value);
        }
        let state = fleet.path("state").display().to_string();
        for (name, value) in
            [("HOLDFAST_BUCKET", bucket), ("HOLDFAST_ACCEL", "tcg"), ("XDG_STATE_HOME", &state)]
        {
            fleet.set(name, value);
        }
        fleet
    }

    /// Sets a variable for every later command, and returns its last value.
    pub fn set(&mut self, name: &str, value: &str) -> Option<String> {
        self.env.insert(name.to_owned(), value.to_owned())
    }

    /// Takes a variable from every later command.
    pub fn unset(&mut self, name: &str) {
        self.env.remove(name);
    }

    /// Its MinIO.
    pub fn minio(&mut self) -> &mut Minio {
        self.minio.as_mut().expect("this fleet is on a folder")
    }

    /// Sends every later command's requests to its MinIO through a proxy.
    pub fn proxy(&mut self) -> Proxy {
        let proxy = Proxy::to(&self.env["AWS_ENDPOINT_URL"]);
        self.set("AWS_ENDPOINT_URL", proxy.url());
        proxy
    }

    /// A path in the test's folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file in the test's folder.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        path.parent().map(fs::create_dir_all).transpose().expect("create a folder");
        fs::write(path, content).expect("write a file");
    }

    /// Reads a text file in the test's folder.
    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).expect("read a file")
    }

    /// Writes `NAME.toml`: so many small tasks, each running a shell line.
    pub fn job(&self, name: &str, count: u32, line: &str) {
        self.job_with(name, line, &format!("count = {count}\nmemory = '128MiB'"));
    }

    /// Writes `NAME.toml`, with all other settings given. Each start leaves a trace in [`Self::starts`].
    pub fn job_with(&self, name: &str, line: &str, settings: &str) {
        let line = format!("{}; {line}", vms::testify(&format!("{name}/{{{{index}}}}")));
        let head =
            format!("name = '{name}'\ntemplate = 'busybox'\ncommand = ['sh', '-c', '''{line} ''']");
        self.write(format!("{name}.toml"), format!("{head}\n{settings}\n"));
    }

    /// Builds a template of busybox.
    pub fn build_template(&self, name: &str, flags: &[&str]) -> Ran {
        let root = rig::busybox_root().display().to_string();
        self.run_with(&format!("template build {name} --from"), &[&[&*root], flags].concat())
    }

    /// Runs `holdfast` to its end, with further arguments that may hold spaces.
    #[track_caller]
    pub fn run_with(&self, arguments: &str, more: &[&str]) -> Ran {
        self.start_with(arguments, more).finish()
    }

    /// Starts `holdfast`, with further arguments that may hold spaces.
    pub fn start_with(&self, arguments: &str, more: &[&str]) -> Process {
        if self.shares_a_snapshot {
            snapshot::offer(self, arguments);
        }
        let mut command = self.command(arguments);
        command.args(more);
        Process::spawn(command, self.folder.path())
    }

    /// Starts `holdfast` with arguments that are separated by spaces.
    pub fn start(&self, arguments: &str) -> Process {
        self.start_with(arguments, &[])
    }

    /// Runs `holdfast` to its end.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> Ran {
        self.start(arguments).finish()
    }

    /// Starts a worker, with a state folder of its name.
    pub fn worker(&self, name: &str, cpus: u32) -> Process {
        self.start(&format!("worker --name {name} --state-dir {name} --cpus {cpus} --memory 2GiB"))
    }

    /// What `status --json` prints, for a job or, given nothing, for the cell.
    #[track_caller]
    pub fn status(&self, job: &str) -> Value {
        self.run(&format!("status --json {job}")).exits(0).json().remove(0)
    }

    /// Waits until a planner has so many live workers.
    #[track_caller]
    pub fn await_workers(&self, count: usize) {
        eventually("the workers to join", || {
            let workers = self.status("")["workers"].take();
            let has_joined =
                |it: &&Value| it["state"] == "live" && it["generation"].as_u64() > Some(0);
            workers.as_array().into_iter().flatten().filter(has_joined).count() == count
        });
    }

    /// Waits until a job's tasks have started so many times.
    #[track_caller]
    pub fn await_starts(&self, job: &str, count: usize) {
        eventually("tasks to start", || self.starts(job).len() >= count);
    }

    /// Waits until so many tasks are at the [`GATE`](crate::GATE).
    #[track_caller]
    pub fn await_gate(&self, count: usize) {
        eventually("tasks to reach the gate", || vms::waiting(self.folder.path()).len() == count);
    }

    /// Lets the tasks that are at the [`GATE`](crate::GATE) now go on.
    pub fn open_gate(&self) {
        vms::open_gate(self.folder.path());
    }

    /// Runs `holdfast wait`, and lets every task through the [`GATE`](crate::GATE) meanwhile.
    #[track_caller]
    pub fn finish(&self, job: &str) -> Ran {
        let mut wait = self.start(&format!("wait {job}"));
        eventually("the job to finish", || {
            self.open_gate();
            wait.has_ended()
        });
        wait.finish()
    }

    /// The `kind` of each problem that `status` shows.
    #[track_caller]
    pub fn problems(&self) -> Vec<String> {
        let problems = self.status("")["problems"].take();
        let kinds = problems.as_array().into_iter().flatten().filter_map(|it| it["kind"].as_str());
        kinds.map(str::to_owned).collect()
    }

    /// Waits until `status` shows a problem of this kind.
    #[track_caller]
    pub fn await_problem(&self, kind: &str) {
        eventually(kind, || self.problems().iter().any(|shown| shown == kind));
    }

    /// Waits until `health` finds nothing wrong.
    #[track_caller]
    pub fn await_health(&self) {
        eventually("the cell to be healthy", || self.run("health").code == Some(0));
    }

    /// A job's results.
    #[track_caller]
    pub fn results(&self, job: &str) -> Vec<Value> {
        self.run(&format!("results {job} --json")).exits(0).json()
    }

    /// Every word that its guests have left with [`testify`](crate::testify).
    pub fn testimony(&self) -> Vec<String> {
        vms::testimony(self.folder.path())
    }

    /// The index of a job's task for each time that it started, in order. This is read from the
    /// guests' consoles, so it does not rest on anything that Holdfast reports.
    pub fn starts(&self, job: &str) -> Vec<u32> {
        let testimony = self.testimony();
        let indexes = testimony
            .iter()
            .filter_map(|word| word.strip_prefix(job)?.strip_prefix('/')?.parse().ok());
        let mut indexes: Vec<u32> = indexes.collect();
        indexes.sort_unstable();
        indexes
    }

    /// How many QEMU processes it has.
    pub fn vms(&self) -> usize {
        vms::find(self.folder.path()).len()
    }

    /// Kills its VMs, as a reboot of the host would.
    pub fn kill_vms(&self) {
        vms::kill(self.folder.path());
    }

    /// The command itself. Only the user's cache comes from outside, for the kernel's sake.
    pub fn command(&self, arguments: &str) -> Command {
        self.command_of(&rig::binary("holdfast"), arguments)
    }

    /// Another program, with the same folder and variables.
    pub fn command_of(&self, program: &Path, arguments: &str) -> Command {
        let mut command = Command::new(program);
        let inherited = ["HOME", "XDG_CACHE_HOME"]
            .map(|name| std::env::var(name).ok().map(|value| (name, value)));
        command.env_clear().envs(inherited.into_iter().flatten()).envs(self.env.clone());
        command.current_dir(self.folder.path()).args(arguments.split_whitespace());
        command
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.kill_vms();
    }
}
