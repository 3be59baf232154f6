//! What passes between host and guest as a disk, being too large for messages.

/// The disks that every guest has. One that a sandbox does not use is blank.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Disk {
    /// The image's EROFS layers.
    Layers,
    /// An ext4 file system with the folders [`Disk::WRITABLE_FOLDERS`].
    Writable,
    /// An EROFS image with an entry for each of [`Setting::places`](super::Setting::places).
    Inputs,
    /// No file system: a tar from its first byte.
    Outputs,
}

impl Disk {
    /// All of them.
    pub const ALL: [Self; 4] = [Self::Layers, Self::Writable, Self::Inputs, Self::Outputs];

    /// The upper and the work folder of the overlay.
    pub const WRITABLE_FOLDERS: [&str; 2] = ["files", "work"];

    /// The serial number by which the guest knows it.
    pub fn serial(self) -> &'static str {
        match self {
            Self::Layers => "layers",
            Self::Writable => "writable",
            Self::Inputs => "inputs",
            Self::Outputs => "outputs",
        }
    }
}
