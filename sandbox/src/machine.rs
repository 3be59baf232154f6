//! What to run, and on what.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

/// Standard input and files together. They travel through a serial port into the guest's RAM.
pub const MAX_INPUT_BYTES: usize = 16 << 20;

/// Arguments and environment together: what Linux allows a new process.
const MAX_ARGUMENT_BYTES: usize = 2 << 20;

/// `PATH_MAX`.
const MAX_PATH_BYTES: usize = 4096;

/// A template on this host's disk, and the size of VM to give it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Machine {
    /// Identifies the content of `kernel`, `modules` and `image`. Snapshots are found by it.
    pub digest: String,
    /// An uncompressed ELF kernel that boots by PVH, or a bzImage.
    pub kernel: PathBuf,
    /// A newc archive of uncompressed `modules/NN-name.ko`, loaded in the order of their names.
    pub modules: PathBuf,
    /// The root file system, as EROFS.
    pub image: PathBuf,
    /// The environment of the warm line and of every command.
    pub env: BTreeMap<String, String>,
    /// A line for `/bin/sh`, run once before the snapshot.
    pub warm: Option<String>,
    /// Virtual CPUs.
    pub cpus: u32,
    /// The guest's RAM.
    pub memory_mib: u32,
}

/// What a sandbox runs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Command {
    /// The program and its arguments. No shell is involved.
    pub argv: Vec<String>,
    /// Laid over the machine's environment.
    pub env: BTreeMap<String, String>,
    /// The whole standard input.
    pub stdin: Vec<u8>,
    /// Files to write first, by their path in the guest.
    pub files: BTreeMap<String, Vec<u8>>,
    /// Counted from the command's start, not the VM's.
    pub timeout: Duration,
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
