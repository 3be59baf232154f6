//! A booted guest, frozen: its RAM, the state of its devices, and the disk that a warm line wrote.
//!
//! The RAM is a sealed memfd that every clone maps copy-on-write. QEMU opens a memory file for
//! writing even so; the seal is what stops an escaped guest from poisoning later clones.
//!
//! On disk a snapshot is `manifest | the stretches of RAM in use | those of the disk | BLAKE3`.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use bytes::Bytes;
use rustix::fs::{MemfdFlags, SealFlags};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::checkpoint::Hashing;
use crate::disks::in_background;
use crate::hardware::Hardware;
use crate::migration::{self, Inlet, Ram};
use crate::sparse::{self, Outline};
use crate::vm::Vm;

/// Device state is some 60 KiB, and 10 KiB more for each CPU.
const MAX_STATE_BYTES: u64 = 16 << 20;

/// With millions of stretches.
const MAX_MANIFEST_BYTES: u64 = 64 << 20;

pub(crate) struct Snapshot {
    pub(crate) memory: File,
    state: Bytes,
    /// The writable disk, if the guest has mounted one. Each clone needs a copy.
    pub(crate) disk: Option<File>,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    state: Bytes,
    memory: Outline,
    disk: Option<Outline>,
}

/// RAM for a guest that is to become a snapshot. It takes up only the pages that are touched.
pub(crate) fn blank_memory(bytes: u64) -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let memory = File::from(rustix::fs::memfd_create("snapshot", flags)?);
    memory.set_len(bytes)?;
    Ok(memory)
}

impl Snapshot {
    /// Freezes `vm`, which runs with `memory` as its RAM.
    pub(crate) async fn take(mut vm: Vm, memory: File, disk: Option<File>) -> io::Result<Self> {
        // QEMU stops the guest itself and notes that it was running, so clones need no `cont`.
        let socket = migration::send(&mut vm.monitor, Ram::LeftOut).await?;
        let mut state = Vec::new();
        migration::asynchronous(socket)?.take(MAX_STATE_BYTES).read_to_end(&mut state).await?;
        migration::until_complete(&mut vm.monitor).await?;
        vm.process.kill().await?;
        in_background(move || {
            sparse::trim(&memory).and_then(|()| Self::seal(memory, state.into(), disk))
        })
        .await
    }

    /// Makes `hardware` a clone, which waits for [`Self::restore`].
    pub(crate) fn install(&self, hardware: &mut Hardware) -> io::Result<Inlet> {
        hardware.cloned_memory(self.memory.try_clone()?);
        Inlet::install(hardware)
    }

    /// Returns once the clone's processors run, or once it is whole if it `is_paused`.
    pub(crate) async fn restore(
        &self,
        vm: &mut Vm,
        inlet: Inlet,
        is_paused: bool,
    ) -> io::Result<()> {
        let mut socket = migration::asynchronous(inlet.open(&mut vm.monitor, Ram::LeftOut).await?)?;
        // QEMU need not read the description that trails the state, so the write may fail.
        let _ = socket.write_all(&self.state).await;
        drop(socket);
        match is_paused {
            true => migration::until_complete(&mut vm.monitor).await,
            false => vm.monitor.until_running_is(true).await,
        }
    }

    pub(crate) fn save(&self, mut file: impl Write) -> io::Result<()> {
        let manifest = Manifest {
            state: self.state.clone(),
            memory: Outline::of(&self.memory)?,
            disk: self.disk.as_ref().map(Outline::of).transpose()?,
        };
        let mut hasher = blake3::Hasher::new();
        let mut append = |_offset, piece: &[u8]| {
            hasher.update(piece);
            file.write_all(piece)
        };
        append(0, &rmp_serde::to_vec_named(&manifest).map_err(io::Error::other)?)?;
        manifest.memory.read(&self.memory, &mut append)?;
        if let Some((outline, disk)) = manifest.disk.zip(self.disk.as_ref()) {
            outline.read(disk, append)?;
        }
        file.write_all(hasher.finalize().as_bytes())
    }

    /// The disk, if there is one, becomes a nameless file in `scratch`.
    /// `memory` is blank. A QEMU may have mapped it already, if its guest has not run.
    pub(crate) fn load(file: impl Read, memory: File, scratch: &Path) -> io::Result<Self> {
        let damaged = || io::Error::other("it is damaged");
        let mut reader = Hashing::new(BufReader::new(file));
        let manifest = rmp_serde::from_read((&mut reader).take(MAX_MANIFEST_BYTES));
        let manifest: Manifest = manifest.map_err(|_| damaged())?;
        manifest.memory.fill(&memory, &mut reader)?;
        let mut disk = None;
        if let Some(outline) = manifest.disk {
            outline.fill(disk.insert(tempfile::tempfile_in(scratch)?), &mut reader)?;
        }
        let (hash, mut stored) = (reader.checksum().hash, [0; blake3::OUT_LEN]);
        if reader.read_exact(&mut stored).is_err() || hash != stored {
            return Err(damaged());
        }
        Self::seal(memory, manifest.state, disk)
    }

    fn seal(memory: File, state: Bytes, disk: Option<File>) -> io::Result<Self> {
        let seals = SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL;
        rustix::fs::fcntl_add_seals(&memory, seals)?;
        Ok(Self { memory, state, disk })
    }
}

#[cfg(test)]
impl Snapshot {
    /// A mebibyte of RAM that holds `text` in its middle.
    pub(crate) fn holding(text: &str) -> Self {
        use std::os::unix::fs::FileExt;

        let memory = blank_memory(1 << 20).unwrap();
        memory.write_all_at(text.as_bytes(), 1 << 19).unwrap();
        Self::seal(memory, Bytes::from_static(b"devices"), None).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use std::env::temp_dir;
    use std::io::Seek;
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::FileExt;

    use super::*;

    fn saved() -> File {
        let mut file = tempfile::tempfile().unwrap();
        Snapshot::holding("warm").save(&file).unwrap();
        file.rewind().unwrap();
        file
    }

    #[test]
    fn only_touched_memory_is_stored_and_it_comes_back_sealed() {
        let file = saved();
        assert!(file.metadata().unwrap().len() < 1 << 17);

        let snapshot = Snapshot::load(&file, blank_memory(0).unwrap(), &temp_dir()).unwrap();
        let mut text = [0; 4];
        snapshot.memory.read_exact_at(&mut text, 1 << 19).unwrap();
        assert_eq!((&text, &snapshot.state[..]), (b"warm", &b"devices"[..]));

        let as_qemu_sees_it = format!("/proc/self/fd/{}", snapshot.memory.as_raw_fd());
        let mut reopened = File::options().write(true).open(as_qemu_sees_it).unwrap();
        assert!(reopened.write_all(b"poison").is_err());
        assert!(reopened.set_len(0).is_err());
    }

    #[test]
    fn a_flipped_or_cut_file_is_refused() {
        let (flipped, cut) = (saved(), saved());
        flipped.write_all_at(b"!", 2000).unwrap();
        cut.set_len(10).unwrap();
        for file in [flipped, cut] {
            assert_eq!(
                Snapshot::load(&file, blank_memory(0).unwrap(), &temp_dir())
                    .err()
                    .unwrap()
                    .to_string(),
                "it is damaged"
            );
        }
    }
}
