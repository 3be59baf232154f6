//! Tokens: JWTs, signed with Ed25519.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use bucket_layout::signers::Signer;
use bucket_layout::{FleetId, KeyId, ResidentId, TenantName};
use jiff::Timestamp;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};

use crate::{Action, Refusal, Why};

/// What a token may allow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// Commands and shells.
    Exec,
    /// Reading and writing files.
    Files,
    /// Connecting to ports.
    Forward,
    /// Listing and showing.
    Read,
    /// Claiming from a pool.
    Create,
    /// Hibernating and waking.
    Hibernate,
    /// Making copies.
    Fork,
    /// Ending.
    Destroy,
    /// Passing requests to any service, as a gateway does.
    Serve,
}

impl Operation {
    /// All that are about sandboxes.
    pub const ALL: [Self; 8] = [
        Self::Exec,
        Self::Files,
        Self::Forward,
        Self::Read,
        Self::Create,
        Self::Hibernate,
        Self::Fork,
        Self::Destroy,
    ];

    /// The one that a call is.
    pub fn of(action: &Action) -> Self {
        match action {
            Action::Exec { .. } => Self::Exec,
            Action::Connect(_) => Self::Forward,
            _ => Self::Files,
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Operation {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|it| it.to_string() == text);
        found.ok_or_else(|| {
            format!("the operations are {}", Self::ALL.map(|it| it.to_string()).join(", "))
        })
    }
}

/// What a token says. With neither a sandbox nor a tenant, it can only read and serve.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    /// The buckets whose workers it is for.
    pub aud: Vec<FleetId>,
    /// When it expires, in seconds since 1970.
    pub exp: i64,
    /// It is for this sandbox alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<ResidentId>,
    /// It is for this tenant's sandboxes alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<TenantName>,
    /// What it may do with them.
    pub allow: BTreeSet<Operation>,
}

impl Claims {
    /// The key that a token says it was signed with.
    pub fn key_of(token: &str) -> Result<KeyId, Refusal> {
        let kid = jsonwebtoken::decode_header(token).ok().and_then(|header| header.kid);
        kid.and_then(|kid| kid.parse().ok())
            .ok_or_else(|| unauthorized("is not a JWT with a key's id in `kid`"))
    }

    /// `signer` is that key, if the worker knows it.
    pub fn verify(
        token: &str,
        signer: Option<&Signer>,
        fleet: FleetId,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        let signer = signer
            .ok_or_else(|| unauthorized("is signed with a key that this worker does not know"))?;
        let mut validation = Validation::new(Algorithm::EdDSA);
        // Both are checked below, the time against the clock that is handed in.
        (validation.validate_exp, validation.validate_aud) = (false, false);
        let decoded = jsonwebtoken::decode::<Self>(
            token,
            &DecodingKey::from_ed_der(&signer.public),
            &validation,
        );
        match decoded.map_err(|error| unauthorized(&format!("is not valid: {error}")))?.claims {
            _ if signer.is_revoked => {
                Err(unauthorized("is signed with a key that has been revoked"))
            }
            claims if claims.exp <= now.as_second() => {
                Err(unauthorized(&format!("has expired; the worker's time is {now:.0}")))
            }
            claims if !claims.aud.contains(&fleet) => Err(unauthorized("is for another bucket")),
            claims if signer.is_gateway && claims.allow != [Operation::Serve].into() => {
                Err(unauthorized("is signed with a gateway's key, which can only serve"))
            }
            claims => Ok(claims),
        }
    }

    /// Refuses an operation that it does not allow on any sandbox.
    pub fn permit(&self, operation: Operation) -> Result<(), Refusal> {
        let has_scope = self.sandbox.is_some() || self.tenant.is_some();
        let is_scoped =
            operation == Operation::Read || has_scope != (operation == Operation::Serve);
        let refusal =
            || Refusal::new(Why::Forbidden, format!("the token does not allow `{operation}`"));
        (is_scoped && self.allow.contains(&operation)).then_some(()).ok_or_else(refusal)
    }

    /// Refuses a sandbox that it is not for. A tenant that is not known yet is not held against it.
    pub fn cover(
        &self,
        id: Option<ResidentId>,
        tenant: Option<&TenantName>,
    ) -> Result<(), Refusal> {
        let is_covered = self.sandbox.is_none_or(|only| Some(only) == id)
            && self.tenant.as_ref().zip(tenant).is_none_or(|(only, tenant)| only == tenant);
        is_covered.then_some(()).ok_or_else(|| {
            Refusal::new(Why::Forbidden, "the token is for another sandbox or tenant")
        })
    }
}

fn unauthorized(cause: &str) -> Refusal {
    Refusal::new(Why::Unauthorized, format!("the token {cause}"))
}

/// A private key. As text it is its seed, in 64 hexadecimal digits.
pub struct SigningKey {
    seed: [u8; 32],
    pair: Ed25519KeyPair,
}

impl SigningKey {
    /// From random bytes.
    pub fn from_seed(seed: [u8; 32]) -> Self {
        Self {
            seed,
            pair: Ed25519KeyPair::from_seed_unchecked(&seed).expect("any 32 bytes are a seed"),
        }
    }

    /// None if the text is not a key.
    pub fn from_text(text: &str) -> Option<Self> {
        hex::FromHex::from_hex(text).ok().map(Self::from_seed)
    }

    /// To store it.
    pub fn to_text(&self) -> String {
        hex::encode(self.seed)
    }

    /// What workers hold.
    pub fn public(&self) -> [u8; 32] {
        self.pair.public_key().as_ref().try_into().expect("Ed25519's size")
    }

    /// What they know that by.
    pub fn id(&self) -> KeyId {
        Signer::id_of(&self.public())
    }

    /// A token.
    pub fn sign(&self, claims: &Claims) -> String {
        let header = Header { kid: Some(self.id().to_string()), ..Header::new(Algorithm::EdDSA) };
        let key = EncodingKey::from_ed_der(
            self.pair.to_pkcs8v1().expect("a key can be written").as_ref(),
        );
        jsonwebtoken::encode(&header, claims, &key).expect("plain data, and a sound key")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claims() -> Claims {
        let (aud, allow) = (vec![[1; 16].into()], [Operation::Exec].into());
        Claims { aud, exp: 100, sandbox: Some([2; 16].into()), tenant: None, allow }
    }

    #[test]
    fn only_a_current_token_of_a_current_key_for_this_bucket_is_believed() {
        let [key, forger] = [7, 8].map(|byte| SigningKey::from_seed([byte; 32]));
        let signer = Signer {
            public: key.public(),
            added_at: Timestamp::UNIX_EPOCH,
            is_revoked: false,
            is_gateway: false,
        };
        let verify = |token: &str, signer: &Signer, fleet: u8, second| {
            Claims::verify(
                token,
                Some(signer),
                [fleet; 16].into(),
                Timestamp::from_second(second).unwrap(),
            )
            .ok()
        };
        let token = key.sign(&claims());
        assert_eq!(Claims::key_of(&token), Ok(key.id()));
        assert_eq!(verify(&token, &signer, 1, 99), Some(claims()));

        let by_public_key = EncodingKey::from_secret(&signer.public).unwrap();
        let confused = jsonwebtoken::encode(&Header::default(), &claims(), &by_public_key).unwrap();
        for refused in [
            verify(&token, &signer, 1, 100),
            verify(&token, &signer, 3, 99),
            verify(&token, &Signer { is_revoked: true, ..signer.clone() }, 1, 99),
            verify(&token, &Signer { is_gateway: true, ..signer.clone() }, 1, 99),
            verify(&forger.sign(&claims()), &signer, 1, 99),
            verify(&confused, &signer, 1, 99),
        ] {
            assert_eq!(refused, None);
        }
    }

    #[test]
    fn a_token_keeps_to_its_scope() {
        let (ours, theirs) = (Some([2; 16].into()), Some([3; 16].into()));
        assert!(claims().permit(Operation::Exec).and(claims().cover(ours, None)).is_ok());
        assert!(claims().permit(Operation::Files).is_err());
        assert!(claims().cover(theirs, None).is_err() && claims().cover(None, None).is_err());

        let unscoped = Claims { sandbox: None, ..claims() };
        assert!(unscoped.permit(Operation::Exec).is_err());
        let serving = Claims { allow: [Operation::Serve].into(), ..unscoped.clone() };
        assert!(serving.permit(Operation::Serve).is_ok());
        assert!(Claims { tenant: "a".parse().ok(), ..serving }.permit(Operation::Serve).is_err());
        let of_tenant = Claims { tenant: "a".parse().ok(), ..unscoped };
        assert!(of_tenant.cover(theirs, "a".parse().ok().as_ref()).is_ok());
        assert!(of_tenant.cover(theirs, "b".parse().ok().as_ref()).is_err());
    }
}
