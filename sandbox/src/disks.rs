//! The files behind a guest's four disks.
//!
//! A snapshot records that a disk exists, not what is on it. So a clone may get any file for a
//! disk that its snapshot never mounted, and that is how one snapshot serves every image.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::{Machine, RunError, ext4, sparse};

/// Linux gives one disk 255 partitions. Docker stops at 127 layers.
const MAX_LAYERS: usize = 255;

/// EROFS's block. Layers lie end to end, and each must start on one.
const LAYER_ALIGNMENT: u64 = 4096;

/// Room for the largest image of a service's own files. It is sparse.
pub const MAX_CODE_BYTES: u64 = 1 << 30;

/// A disk that has no file is blank.
#[derive(Default)]
pub(crate) struct Disks {
    /// Lowest first.
    pub(crate) layers: Vec<Layer>,
    pub(crate) writable: Option<File>,
    pub(crate) inputs: Option<File>,
    pub(crate) outputs: Option<File>,
}

pub(crate) struct Layer {
    pub(crate) file: File,
    pub(crate) bytes: u64,
}

pub(crate) fn open(path: &Path) -> Result<File, RunError> {
    File::open(path).map_err(RunError::host(format!("open {}", path.display())))
}

pub(crate) fn open_layers(machine: &Machine) -> Result<Vec<Layer>, RunError> {
    let refuse = |cause: String| {
        RunError::Template(format!("{cause}\nhelp: build the template again, from a sound image"))
    };
    let paths = topmost_of_each(&machine.layers);
    if paths.len() > MAX_LAYERS {
        let count = paths.len();
        return Err(refuse(format!(
            "the image has {count} layers, over the limit of {MAX_LAYERS}"
        )));
    }
    let open = |(number, path): (usize, &PathBuf)| {
        let file = open(path)?;
        let bytes = file.metadata().map_err(RunError::host("measure a layer"))?.len();
        if bytes == 0 || !bytes.is_multiple_of(LAYER_ALIGNMENT) {
            return Err(refuse(format!(
                "the image's layer {number}, of {bytes} bytes, is not EROFS"
            )));
        }
        Ok(Layer { file, bytes })
    };
    (1..).zip(paths).map(open).collect()
}

/// A new, empty file in `folder`. Unless it is given a path, it has no name, and so goes with its
/// QEMU and leaves nothing that a task wrote behind.
pub(crate) fn create(folder: &Path, path: Option<&Path>) -> Result<File, RunError> {
    let named =
        |path| File::options().read(true).write(true).create_new(true).mode(0o600).open(path);
    path.map_or_else(|| tempfile::tempfile_in(folder), named)
        .map_err(RunError::host("make a writable disk"))
}

/// A read-only disk that the host may fill later, since none can be attached to a running guest.
pub(crate) fn blank_code(path: &Path) -> Result<File, RunError> {
    let made = File::create_new(path).and_then(|file| file.set_len(MAX_CODE_BYTES));
    made.map_err(RunError::host("make a disk for code")).and_then(|()| open(path))
}

/// Makes a new file a copy of `original`, or else an empty file system.
pub(crate) async fn writable(
    disk: File,
    mib: u32,
    original: Option<File>,
) -> Result<File, RunError> {
    let made = in_background(move || {
        match original {
            Some(original) => sparse::copy(&original, &disk),
            None => ext4::format(&disk, mib),
        }?;
        Ok(disk)
    });
    made.await.map_err(RunError::host("make a writable disk"))
}

/// Copies layers end to end. QEMU will not save a guest whose disk is several files.
pub(crate) fn join(layers: Vec<Layer>, mut file: &File) -> io::Result<()> {
    layers.into_iter().try_for_each(|mut layer| io::copy(&mut layer.file, &mut file).map(drop))
}

pub(crate) async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// A layer that comes again higher up hides all that it did lower down.
fn topmost_of_each(layers: &[PathBuf]) -> Vec<&PathBuf> {
    let last_time = |(index, path): &(usize, &PathBuf)| !layers[index + 1..].contains(path);
    layers.iter().enumerate().filter(last_time).map(|(_, path)| path).collect()
}
