//! The public keys whose tokens a bucket's workers accept.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Digest, KeyId, Record, WriteId};

/// All that have ever been added. Clients change it by compare-and-swap.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signers {
    /// By [`Signer::id_of`].
    pub keys: BTreeMap<KeyId, Signer>,
    /// Makes every write differ.
    pub write: WriteId,
}

impl Record for Signers {
    const KIND: [u8; 4] = *b"sgns";
    /// Some 30,000 keys.
    const MAX_BYTES: u64 = 4 << 20;
}

/// One key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signer {
    /// Ed25519.
    #[serde(with = "serde_bytes")]
    pub public: [u8; 32],
    /// By its owner's clock.
    pub added_at: Timestamp,
    /// It stays listed, so that its owner does not add it again.
    pub is_revoked: bool,
    /// It is a gateway's, and its tokens allow only requests to services.
    #[serde(default)]
    pub is_gateway: bool,
}

impl Signer {
    /// What a token names a public key by.
    pub fn id_of(public: &[u8; 32]) -> KeyId {
        Digest::of(public).shorten()
    }
}
