//! The ids that Holdfast draws or computes. None is ever used twice.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_bytes::ByteArray;

/// Text that is not an id.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("not an id")]
pub struct InvalidId;

/// Hexadecimal in keys and JSON, raw bytes in records.
macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $bytes:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        pub struct $name([u8; $bytes]);

        impl Ord for $name {
            /// As its bytes. The first few nearly always decide, and a tick compares millions.
            #[inline]
            fn cmp(&self, other: &Self) -> Ordering {
                let start = |id: &Self| u128::from_be_bytes(std::array::from_fn(|at| id.0[at]));
                start(self).cmp(&start(other)).then_with(|| self.0[16..].cmp(&other.0[16..]))
            }
        }

        impl PartialOrd for $name {
            #[inline]
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl $name {
            /// The id's bytes.
            pub fn as_bytes(&self) -> &[u8; $bytes] {
                &self.0
            }
        }

        impl From<[u8; $bytes]> for $name {
            fn from(bytes: [u8; $bytes]) -> Self {
                Self(bytes)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&hex::encode(self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                hex::FromHex::from_hex(text).map(Self).map_err(|_| InvalidId)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                if to.is_human_readable() { to.collect_str(self) } else { to.serialize_bytes(&self.0) }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                if from.is_human_readable() {
                    String::deserialize(from)?.parse().map_err(de::Error::custom)
                } else {
                    ByteArray::deserialize(from).map(|bytes| Self(bytes.into_array()))
                }
            }
        }
    };
}

id!(
    /// Tells a bucket from any other that later appears at the same address.
    FleetId, 16
);
id!(
    /// One submission of a job.
    JobId, 16
);
id!(
    /// One upload of a part.
    CopyId, 16
);
id!(
    /// A result log: what work is addressed to, and what a seal ends.
    LogId, 16
);
id!(
    /// One planner's unbroken hold on a cell's lease.
    TermId, 16
);
id!(
    /// One write, so that its writer can recognise it after a lost reply.
    WriteId, 16
);
id!(
    /// One grant of tasks to one log.
    AssignmentId, 16
);
id!(
    /// One lifecycle event. It follows from what the event says.
    EventId, 16
);
id!(
    /// One VM: an attempt at a task, an instance, or a long-lived sandbox from a wake to a hibernation.
    SandboxId, 16
);
id!(
    /// A long-lived sandbox, wherever it is and whether or not it runs.
    ResidentId, 16
);
id!(
    /// A service, from its first deployment until it is removed.
    ServiceId, 16
);
id!(
    /// A key that signs tokens or encrypts checkpoints. It follows from the key.
    KeyId, 16
);
id!(
    /// A BLAKE3 hash.
    Digest, 32
);

impl Digest {
    /// Hashes bytes.
    pub fn of(bytes: &[u8]) -> Self {
        blake3::hash(bytes).into()
    }

    /// Hashes several parts, so that no other split of the same bytes gives the same hash.
    pub fn of_parts<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut hasher = blake3::Hasher::new();
        for part in parts {
            hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
        }
        hasher.finalize().into()
    }

    /// The first half, which is as good as a random id.
    pub fn shorten<Id: From<[u8; 16]>>(&self) -> Id {
        Id::from(std::array::from_fn(|at| self.0[at]))
    }
}

impl From<blake3::Hash> for Digest {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}
