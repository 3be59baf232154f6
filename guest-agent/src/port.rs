//! The guest's end of the virtio-serial port. Nothing here blocks, whether or not a host is there.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use crate::boot::await_device;
use crate::failure::Doing;
use crate::frame::{self, Decoder};
use crate::protocol::{CHUNK_BYTES, Event, Request};
use crate::wakeups::Wakeups;

pub(crate) struct Port {
    device: File,
    buffer: Vec<u8>,
    decoder: Decoder<Request>,
    unsent: VecDeque<u8>,
}

impl Port {
    pub(crate) fn open(wakeups: &Wakeups) -> io::Result<Self> {
        let device = await_device(|| {
            let port = fs::read_dir("/sys/class/virtio-ports")?.next();
            let name = port.ok_or(io::ErrorKind::NotFound)??.file_name();
            File::options().read(true).write(true).open(Path::new("/dev").join(name))
        })
        .doing("open the virtio-serial port")?;
        wakeups.watch(&device)?;
        Ok(Self {
            device,
            buffer: vec![0; CHUNK_BYTES],
            decoder: Decoder::default(),
            unsent: VecDeque::new(),
        })
    }

    /// The requests that one read completes, or `None` if there was nothing to read.
    pub(crate) fn receive(&mut self, wakeups: &Wakeups) -> Option<Vec<Request>> {
        let read = wakeups.may_read(&self.device).then(|| self.device.read(&mut self.buffer));
        let length = read?.ok().filter(|&length| length > 0);
        wakeups.note_read(&self.device, length.is_none());
        let length = length?;
        let mut input = &self.buffer[..length];
        // A frame that does not decode was torn by a dying host, or comes from a newer one.
        Some(std::iter::from_fn(|| self.decoder.decode(&mut input)).flatten().collect())
    }

    pub(crate) fn send(&mut self, event: &Event) -> io::Result<()> {
        let mut wire = Vec::new();
        frame::encode(event, &mut wire).map_err(io::Error::other)?;
        self.unsent.extend(wire);
        Ok(())
    }

    /// Writes some of what was sent, and says whether anything moved.
    pub(crate) fn flush(&mut self) -> bool {
        if self.unsent.is_empty() {
            return false;
        }
        let written = self.device.write(self.unsent.as_slices().0).unwrap_or(0);
        self.unsent.drain(..written);
        written > 0
    }

    pub(crate) fn is_flushed(&self) -> bool {
        self.unsent.is_empty()
    }

    /// Drops what was meant for a host that has gone.
    pub(crate) fn discard_unsent(&mut self) {
        self.unsent.clear();
    }
}
