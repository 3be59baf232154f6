//! The two kinds of guest, and all that differs between their machines.

use std::fmt::{self, Display};

use crate::{Accel, host};

/// The instruction set of a guest: of its kernel, its agent and its programs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arch {
    /// x86-64, on QEMU's `microvm` machine.
    Amd64,
    /// AArch64, on QEMU's `virt` machine.
    Arm64,
}

impl Arch {
    /// The only one that KVM can run here.
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 };

    /// What a 64-bit, little-endian ELF file that starts with `header` runs on.
    pub(crate) fn of_elf(header: &[u8]) -> Option<Self> {
        match header.strip_prefix(b"\x7fELF\x02\x01")?.get(12..14)? {
            [62, 0] => Some(Self::Amd64),
            [183, 0] => Some(Self::Arm64),
            _ => None,
        }
    }

    pub(crate) fn qemu(self) -> &'static str {
        match self {
            Self::Amd64 => "qemu-system-x86_64",
            Self::Arm64 => "qemu-system-aarch64",
        }
    }

    /// Where Debian and Ubuntu keep [`Self::qemu`].
    pub(crate) fn qemu_package(self) -> &'static str {
        match self {
            Self::Amd64 => "qemu-system-x86",
            Self::Arm64 => "qemu-system-arm",
        }
    }

    /// The first release that knows all of [`Self::machine`] and [`Self::cpu`].
    pub(crate) fn oldest_qemu(self) -> (u32, u32) {
        match self {
            Self::Amd64 => (5, 2),
            Self::Arm64 => (6, 0),
        }
    }

    pub(crate) fn machine(self) -> &'static str {
        match self {
            // The guest finds its devices by ACPI.
            Self::Amd64 => "microvm,acpi=on",
            // Here by a device tree. The default interrupt controller stops at eight CPUs, and KVM
            // on most servers cannot offer it. An ITS serves only PCI devices.
            Self::Arm64 => "virt,gic-version=max,its=off,acpi=off",
        }
    }

    /// Emulated, it is everything that QEMU knows, less what only slows it.
    pub(crate) fn cpu(self, accel: Accel) -> &'static str {
        match (self, accel) {
            (_, Accel::Kvm) => "host",
            // A fifth level of page tables, and the claim that `rep movsb` is fast.
            (Self::Amd64, Accel::Tcg) => "max,la57=off,erms=off",
            // A cipher at every call and return.
            (Self::Arm64, Accel::Tcg) => "max,pauth=off",
        }
    }

    pub(crate) fn kernel_arguments(self, accel: Accel) -> String {
        const AMD64: &str = "console=ttyS0 reboot=t no_timer_check";
        match (self, accel) {
            (Self::Amd64, Accel::Kvm) => AMD64.into(),
            // Under emulation, calibrating the clock can hang.
            (Self::Amd64, Accel::Tcg) => {
                format!("{AMD64} tsc_early_khz={} tsc=reliable", host::emulated_tsc_khz())
            }
            (Self::Arm64, _) => "console=ttyAMA0".into(),
        }
    }
}

impl Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        })
    }
}

#[cfg(test)]
impl Arch {
    pub(crate) const FOREIGN: Self =
        if matches!(Self::HOST, Self::Amd64) { Self::Arm64 } else { Self::Amd64 };
}
