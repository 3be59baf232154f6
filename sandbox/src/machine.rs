//! What to run, and on what.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use guest_agent::protocol::Collect;

/// Standard input and files together. They travel through a serial port into the guest's RAM.
pub const MAX_INPUT_BYTES: usize = 16 << 20;

/// Arguments and environment together: what Linux allows a new process.
const MAX_ARGUMENT_BYTES: usize = 2 << 20;

/// `PATH_MAX`.
const MAX_PATH_BYTES: usize = 4096;

/// A template on this host's disk, and the size of VM to give it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Machine {
    /// An uncompressed ELF kernel that boots by PVH, or a bzImage.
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

/// What a sandbox runs.
#[derive(Clone, Default, PartialEq, Eq)]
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
    /// Which files to bring back.
    pub collect: Collect,
    /// What the guest may reach. With no rule it has no network.
    pub network: Vec<String>,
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
            .field("collect", &self.collect)
            .field("network", &self.network)
            .finish_non_exhaustive()
    }
}

impl Command {
    /// Why no guest could run this, if that is plain without starting one.
    pub(crate) fn objection(&self) -> Option<String> {
        let input_bytes = self.stdin.len() + self.files.values().map(Vec::len).sum::<usize>();
        let words = self.argv.iter().chain(self.env.keys()).chain(self.env.values());
        // Linux counts a terminator and a pointer for each.
        let argument_bytes: usize = words.map(|word| word.len() + 5).sum();
        if self.argv.is_empty() {
            Some("the command is empty".into())
        } else if input_bytes > MAX_INPUT_BYTES {
            Some(format!(
                "stdin and files hold {input_bytes} bytes, over the limit of {} MiB\n\
                 help: put large files into the template",
                MAX_INPUT_BYTES >> 20
            ))
        } else if argument_bytes > MAX_ARGUMENT_BYTES {
            Some(format!(
                "arguments and environment take {argument_bytes} bytes, over the limit of {} MiB\n\
                 help: pass long text as stdin or as a file",
                MAX_ARGUMENT_BYTES >> 20
            ))
        } else if self.files.keys().any(|path| path.len() > MAX_PATH_BYTES) {
            Some(format!("a file's path is over the limit of {MAX_PATH_BYTES} bytes"))
        } else {
            let name = self.env.keys().find(|name| name.is_empty() || name.contains('='))?;
            Some(format!("`{name:.100}` cannot be the name of an environment variable"))
        }
    }
}
