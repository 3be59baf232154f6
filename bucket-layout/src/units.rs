//! What a sandbox needs and a worker has.

use std::fmt;
use std::iter::Sum;
use std::ops::Add;
use std::str::FromStr;

use bytesize::{ByteSize, MIB};
use serde::{Deserialize, Serialize};

/// A number of virtual CPUs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cpus(pub u32);

/// An amount of memory or disk.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mebibytes(pub u32);

/// Text that is not an amount.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InvalidAmount {
    /// Of CPUs.
    #[error("{0:?} is not a number of CPUs\nhelp: write a whole number from 1, such as 2")]
    Cpus(String),
    /// Of memory.
    #[error("{0:?} is not a size\nhelp: write it with a unit, such as 512MiB or 2GiB")]
    Memory(String),
}

impl FromStr for Cpus {
    type Err = InvalidAmount;

    fn from_str(text: &str) -> Result<Self, InvalidAmount> {
        let count = text.trim().parse().ok().filter(|&count| count > 0);
        count.map(Self).ok_or_else(|| InvalidAmount::Cpus(text.to_owned()))
    }
}

impl FromStr for Mebibytes {
    type Err = InvalidAmount;

    /// Rounds up to a whole mebibyte. A lone letter is a power of two, as it is to Docker and QEMU.
    /// A bare number is refused: it could mean bytes or mebibytes.
    fn from_str(text: &str) -> Result<Self, InvalidAmount> {
        let lower = text.to_lowercase();
        let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
        let unit = match unit.trim().trim_end_matches('s') {
            "k" | "kibibyte" => "KiB",
            "m" | "mebibyte" => "MiB",
            "g" | "gibibyte" => "GiB",
            "t" | "tebibyte" => "TiB",
            "byte" => "B",
            "kilobyte" => "KB",
            "megabyte" => "MB",
            "gigabyte" => "GB",
            "terabyte" => "TB",
            other => other,
        };
        Some(format!("{}{unit}", number.trim()))
            .filter(|_| !unit.is_empty())
            .and_then(|text| text.parse::<ByteSize>().ok())
            .and_then(|size| u32::try_from(size.as_u64().div_ceil(MIB)).ok())
            .filter(|&mebibytes| mebibytes > 0)
            .map(Self)
            .ok_or_else(|| InvalidAmount::Memory(text.to_owned()))
    }
}

impl Mebibytes {
    /// Rounds up.
    pub fn covering(bytes: u64) -> Self {
        Self(bytes.div_ceil(MIB).try_into().unwrap_or(u32::MAX))
    }

    /// The same amount.
    pub fn bytes(self) -> u64 {
        u64::from(self.0) * MIB
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} CPU{}", self.0, if self.0 == 1 { "" } else { "s" })
    }
}

impl fmt::Display for Mebibytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            whole if whole > 0 && whole.is_multiple_of(1024) => write!(f, "{} GiB", whole / 1024),
            mebibytes => write!(f, "{mebibytes} MiB"),
        }
    }
}

/// CPUs, memory and disk together.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Resources {
    /// Virtual CPUs.
    pub cpus: Cpus,
    /// The guest's RAM.
    pub memory: Mebibytes,
    /// What is set aside for its writable layer.
    pub disk: Mebibytes,
}

/// How large a sandbox is, as its user says it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Size {
    /// Its CPUs.
    pub cpus: Cpus,
    /// Its RAM.
    pub memory: Mebibytes,
    /// Its writable layer, if the user cares.
    pub disk: Option<Mebibytes>,
}

impl Default for Size {
    fn default() -> Self {
        Self { cpus: Cpus(1), memory: Mebibytes(1024), disk: None }
    }
}

/// A size that no sandbox can have.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{cause}\nhelp: {help}")]
pub struct ImpossibleSize {
    /// What is wrong with it.
    pub cause: String,
    /// What to ask for.
    pub help: String,
}

impl Size {
    /// What QEMU can give an x86 guest without an IOMMU.
    const MAX_CPUS: Cpus = Cpus(255);
    /// The kernel and its initramfs do not boot in less.
    const MIN_MEMORY: Mebibytes = Mebibytes(128);
    /// A file system and its own tables do not fit in less.
    const MIN_DISK: Mebibytes = Mebibytes(64);
    /// The layer is a sparse file on the worker, whose tables grow with its size.
    const MAX_DISK: Mebibytes = Mebibytes(1 << 20);

    /// Holds it to the limits of every sandbox.
    pub fn check(self) -> Result<(), ImpossibleSize> {
        let (Self { cpus, memory, .. }, disk) = (self, self.writable());
        let (cause, wanted) = if cpus == Cpus(0) || cpus > Self::MAX_CPUS {
            (format!("no sandbox can have {cpus}"), format!("1 to {}", Self::MAX_CPUS))
        } else if memory < Self::MIN_MEMORY {
            let cause = format!("{memory} of memory is too little to boot in");
            (cause, format!("at least {}", Self::MIN_MEMORY))
        } else if !(Self::MIN_DISK..=Self::MAX_DISK).contains(&disk) {
            let cause = format!("no sandbox can have a disk of {disk}");
            (cause, format!("{} to {}", Self::MIN_DISK, Self::MAX_DISK))
        } else {
            return Ok(());
        };
        Err(ImpossibleSize { cause, help: format!("ask for {wanted}") })
    }

    /// How much it may write.
    pub fn writable(self) -> Mebibytes {
        self.disk.unwrap_or(Mebibytes(10 << 10))
    }

    /// What it reserves. Few fill a disk that they did not ask for, so less is set aside for that.
    pub fn resources(self) -> Resources {
        Resources {
            cpus: self.cpus,
            memory: self.memory,
            disk: self.disk.unwrap_or(Mebibytes(1024)),
        }
    }
}

impl Resources {
    /// With no disk.
    pub const fn new(cpus: u32, memory_mib: u32) -> Self {
        Self { cpus: Cpus(cpus), memory: Mebibytes(memory_mib), disk: Mebibytes(0) }
    }

    /// Whether `room` is at least this large in every respect.
    pub fn fits_in(self, room: Self) -> bool {
        self.cpus <= room.cpus && self.memory <= room.memory && self.disk <= room.disk
    }

    /// How many sandboxes of this size `room` holds at once.
    pub fn slots_in(self, room: Self) -> u32 {
        let by_disk = room.disk.0.checked_div(self.disk.0).unwrap_or(u32::MAX);
        (room.cpus.0 / self.cpus.0.max(1)).min(room.memory.0 / self.memory.0.max(1)).min(by_disk)
    }

    /// The smaller of each resource.
    pub fn least(self, other: Self) -> Self {
        self.combine(other, u32::min)
    }

    /// The larger of each resource.
    pub fn most(self, other: Self) -> Self {
        self.combine(other, u32::max)
    }

    /// What is left after `used`, or nothing.
    pub fn minus(self, used: Self) -> Self {
        self.combine(used, u32::saturating_sub)
    }

    /// What so many sandboxes of this size reserve. Saturates.
    pub fn times(self, count: u32) -> Self {
        self.combine(self, |each, _| each.saturating_mul(count))
    }

    fn combine(self, other: Self, with: impl Fn(u32, u32) -> u32) -> Self {
        Self {
            cpus: Cpus(with(self.cpus.0, other.cpus.0)),
            memory: Mebibytes(with(self.memory.0, other.memory.0)),
            disk: Mebibytes(with(self.disk.0, other.disk.0)),
        }
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u32::saturating_add)
    }
}

impl Sum for Resources {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Add::add)
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.disk {
            Mebibytes(0) => write!(f, "{} and {}", self.cpus, self.memory),
            disk => write!(f, "{}, {} and {disk} of disk", self.cpus, self.memory),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_reads_as_people_write_it() {
        for (text, mebibytes) in
            [("256MiB", 256), ("1.5 GiB", 1536), ("2gib", 2048), ("2G", 2048), ("1GB", 954)]
        {
            assert_eq!(text.parse(), Ok(Mebibytes(mebibytes)), "{text}");
        }
        for text in ["512", "", "0MiB", "-1GiB", "lots", "9999PiB"] {
            assert!(text.parse::<Mebibytes>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_scarcer_resource_sets_the_slots() {
        let of = Resources::new;
        assert_eq!(of(1, 1024).slots_in(of(8, 2048)), 2);
        assert_eq!(of(3, 256).slots_in(of(8, 2048)), 2);
        assert_eq!(of(9, 256).slots_in(of(8, 2048)), 0);
        let with_disk = |size, disk| Resources { disk: Mebibytes(disk), ..size };
        assert_eq!(with_disk(of(1, 256), 300).slots_in(with_disk(of(8, 2048), 1000)), 3);
    }
}
