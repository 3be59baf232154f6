//! What to run, and on what.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use guest_agent::protocol::{Collect, Secret, Setting, Start};

use crate::{LiveFiles, MAX_OUTPUT_BYTES, RunError, collected};

/// Standard input and files together. They travel through a serial port into the guest's RAM.
pub const MAX_INPUT_BYTES: usize = 16 << 20;

/// Arguments and environment together: what Linux allows a new process.
const MAX_ARGUMENT_BYTES: usize = 2 << 20;

/// `PATH_MAX`.
const MAX_PATH_BYTES: usize = 4096;

/// Globs, or places of inputs, together: ten thousand of a usual length, and they fit one message.
const MAX_LIST_BYTES: usize = 1 << 20;

/// A longer time-out means "never", and would overflow a clock.
const MAX_TIMEOUT: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// A distribution's kernel reserves 50 MiB, and the agent and a command's inputs need room too.
const MIN_MEMORY_MIB: u32 = 96;

/// QEMU's limit on amd64 without an interrupt remapper.
const MAX_CPUS: u32 = 255;

/// From what the largest `files` fit in with room to spare, to what mounts in the least memory.
const DISK_MIB: RangeInclusive<u32> = 64..=1 << 20;

/// A template on this host's disk, and the size of VM to give it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Machine {
    /// For amd64, an uncompressed ELF that boots by PVH, or a bzImage. For arm64, an `Image`.
    pub kernel: PathBuf,
    /// A newc archive of uncompressed `modules/NN-name.ko`, loaded in the order of their names.
    pub modules: PathBuf,
    /// Identifies the content of `kernel` and `modules`. Shared snapshots are found by it.
    pub boot_digest: String,
    /// The root file system, as EROFS layers for overlayfs, lowest first. A file may repeat.
    pub layers: Vec<PathBuf>,
    /// Identifies everything in the template. A warm template's snapshot is found by it.
    pub digest: String,
    /// The environment of the warm line and of every command.
    pub env: BTreeMap<String, String>,
    /// The image's `WORKDIR`.
    pub workdir: Option<String>,
    /// The image's `USER`: a name or a number, and optionally `:` and a group.
    pub user: Option<String>,
    /// A line for `/bin/sh`, run once before the snapshot.
    pub warm: Option<String>,
    /// Virtual CPUs.
    pub cpus: u32,
    /// The guest's RAM.
    pub memory_mib: u32,
    /// The size of the writable layer.
    pub disk_mib: u32,
}

impl Machine {
    pub(crate) fn check_size(&self) -> Result<(), RunError> {
        let Self { cpus, memory_mib, disk_mib, .. } = *self;
        if (1..=MAX_CPUS).contains(&cpus)
            && memory_mib >= MIN_MEMORY_MIB
            && DISK_MIB.contains(&disk_mib)
        {
            return Ok(());
        }
        Err(RunError::Template(format!(
            "no sandbox boots with {cpus} CPUs, {memory_mib} MiB and a disk of {disk_mib} MiB\n\
             help: ask for 1 to {MAX_CPUS} CPUs, at least {MIN_MEMORY_MIB} MiB, and a disk of {} MiB to {} TiB",
            DISK_MIB.start(),
            DISK_MIB.end() >> 20
        )))
    }
}

/// What a sandbox runs.
#[derive(Clone, Default)]
pub struct Command {
    /// The program and its arguments. No shell is involved.
    pub argv: Vec<String>,
    /// Laid over the machine's environment.
    pub env: BTreeMap<String, String>,
    /// The whole standard input.
    pub stdin: Vec<u8>,
    /// Files to write first, by their path: absolute, or relative to the working folder.
    pub files: BTreeMap<String, Vec<u8>>,
    /// Counted from the command's start, not the VM's.
    pub timeout: Duration,
    /// In place of the machine's working folder, or relative to it.
    pub workdir: Option<String>,
    /// In place of the machine's user.
    pub user: Option<String>,
    /// Variables laid over `env`, whose values are stored nowhere and are masked in output.
    pub secrets: BTreeMap<String, Vec<u8>>,
    /// Files and folders too large for `files`.
    pub inputs: Option<Inputs>,
    /// Files that it finds in place, and that are replaced while it runs.
    pub live: LiveFiles,
    /// Which files to bring back.
    pub collect: Collect,
    /// What the guest may reach. With no rule it has no network.
    pub network: Vec<String>,
    /// Start it before the snapshot, which the same command with the same word here shares.
    pub prestart: Option<String>,
}

/// Files and folders that a command finds in place.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Inputs {
    /// An EROFS image whose root has the entries `0`, `1` and so on.
    pub image: PathBuf,
    /// Where each entry goes: absolute, or relative to the working folder. A folder is merged
    /// into one that is already there.
    pub places: Vec<String>,
}

impl fmt::Debug for Command {
    /// Names the secrets without their values.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Command")
            .field("argv", &self.argv)
            .field("env", &self.env)
            .field("files", &self.files.keys())
            .field("timeout", &self.timeout)
            .field("workdir", &self.workdir)
            .field("user", &self.user)
            .field("secrets", &self.secrets.keys())
            .field("inputs", &self.inputs)
            .field("live", &self.live.keys())
            .field("collect", &self.collect)
            .field("network", &self.network)
            .field("prestart", &self.prestart)
            .finish_non_exhaustive()
    }
}

impl Command {
    /// Why no guest could run this, if that is plain without starting one.
    pub(crate) fn objection(&self) -> Option<String> {
        let input_bytes = self.stdin.len() + self.files.values().map(Vec::len).sum::<usize>();
        let mut names = self.env.keys().chain(self.secrets.keys());
        let words = self.argv.iter().chain(names.clone()).chain(self.env.values()).map(String::len);
        // Linux counts a terminator and a pointer for each.
        let argument_bytes: usize =
            words.chain(self.secrets.values().map(Vec::len)).map(|length| length + 5).sum();
        let listed = self.places().iter().chain(self.globs());
        let mut paths =
            self.files.keys().chain(&self.workdir).chain(&self.user).chain(listed.clone());
        if self.argv.is_empty() {
            Some("the command is empty".into())
        } else if self.prestart.is_some() && !self.secrets.is_empty() {
            Some(
                "a command with secrets cannot be prestarted, since its snapshot would hold them"
                    .into(),
            )
        } else if input_bytes > MAX_INPUT_BYTES {
            Some(format!(
                "stdin and files hold {input_bytes} bytes, over the limit of {} MiB\n\
                 help: pass large files as inputs",
                MAX_INPUT_BYTES >> 20
            ))
        } else if argument_bytes > MAX_ARGUMENT_BYTES {
            Some(format!(
                "arguments and environment take {argument_bytes} bytes, over the limit of {} MiB\n\
                 help: pass long text as stdin or as a file",
                MAX_ARGUMENT_BYTES >> 20
            ))
        } else if let Some(path) = paths.find(|path| path.len() > MAX_PATH_BYTES) {
            Some(format!("`{path:.100}…` is over the limit of {MAX_PATH_BYTES} bytes"))
        } else if listed.map(|path| path.len() + 5).sum::<usize>() > MAX_LIST_BYTES {
            Some(format!(
                "the names of inputs and outputs are over the limit of {} MiB\n\
                 help: name their folders instead",
                MAX_LIST_BYTES >> 20
            ))
        } else if let Some((name, _)) = self.secrets.iter().find(|(_, value)| value.contains(&0)) {
            Some(format!(
                "the secret `{name:.100}` holds a NUL byte, which no variable can\n\
                 help: encode it, for instance as base64"
            ))
        } else {
            let name = names.find(|name| name.is_empty() || name.contains('='))?;
            Some(format!("`{name:.100}` cannot be the name of an environment variable"))
        }
    }

    pub(crate) fn setting(&self, machine: &Machine) -> Setting {
        let folders = machine.workdir.iter().chain(&self.workdir);
        let workdir = folders.fold(Path::new("/").to_owned(), |path, folder| path.join(folder));
        Setting {
            user: self.user.clone().or(machine.user.clone()).unwrap_or_default(),
            workdir: workdir.to_string_lossy().into_owned(),
            places: self.places().into(),
            network: !self.network.is_empty(),
        }
    }

    pub(crate) fn start(&self, machine: &Machine) -> Start {
        let secrets = self.secrets.clone().into_iter();
        Start {
            argv: self.argv.clone(),
            env: machine.env.clone().into_iter().chain(self.env.clone()).collect(),
            secrets: secrets.map(|(name, value)| (name, Secret(value))).collect(),
            timeout: self.timeout.min(MAX_TIMEOUT),
            max_output_bytes: MAX_OUTPUT_BYTES,
            keep_background: false,
            collect: self.collect.clone(),
            max_collected_bytes: collected::max_bytes(machine.disk_mib),
        }
    }

    fn places(&self) -> &[String] {
        self.inputs.as_ref().map_or(&[], |inputs| &inputs.places)
    }

    fn globs(&self) -> &[String] {
        match &self.collect {
            Collect::Globs(globs) => globs,
            Collect::Nothing | Collect::Changes => &[],
        }
    }
}
