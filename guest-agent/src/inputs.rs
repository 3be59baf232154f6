//! The files and standard input that arrive ahead of a command.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::failure::Doing;

#[derive(Default)]
pub(crate) struct Inputs {
    stdin: VecDeque<Vec<u8>>,
    first_failure: Option<io::Error>,
}

impl Inputs {
    pub(crate) fn add_stdin(&mut self, data: Vec<u8>) {
        self.stdin.push_back(data);
    }

    pub(crate) fn add_file(&mut self, path: &str, offset: u64, data: &[u8]) {
        if self.first_failure.is_none() {
            let written = write_at(Path::new(path), offset, data);
            self.first_failure = written.doing(format_args!("write the file `{path}`")).err();
        }
    }

    /// The standard input, provided that every file is in place.
    pub(crate) fn finish(self) -> io::Result<VecDeque<Vec<u8>>> {
        self.first_failure.map_or(Ok(self.stdin), Err)
    }
}

fn write_at(path: &Path, offset: u64, data: &[u8]) -> io::Result<()> {
    if let (0, Some(folder)) = (offset, path.parent()) {
        fs::create_dir_all(folder)?;
    }
    let file = File::options().write(true).create(true).truncate(offset == 0).open(path)?;
    file.write_all_at(data, offset)
}
