//! The names that users choose. Each is safe as one segment of a key, a path or a URL.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::ResidentId;

/// Fits a host name with its domain, and leaves a file name room for a suffix.
const MAX_NAME_BYTES: usize = 128;

/// Text that cannot be a name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "{text:?} is not a valid {kind} name\nhelp: use 1 to {MAX_NAME_BYTES} letters, digits, `.`, `_` \
     and `-`, starting with a letter or digit"
)]
pub struct InvalidName {
    kind: &'static str,
    text: String,
}

fn is_valid(text: &str) -> bool {
    text.len() <= MAX_NAME_BYTES
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $kind:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            /// The name as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidName;

            fn try_from(text: String) -> Result<Self, InvalidName> {
                if is_valid(&text) { Ok(Self(text)) } else { Err(InvalidName { kind: $kind, text }) }
            }
        }

        impl FromStr for $name {
            type Err = InvalidName;

            fn from_str(text: &str) -> Result<Self, InvalidName> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

name!(
    /// Names a planner and its workers within a bucket.
    CellName, "cell"
);
name!(
    /// Names a job within a bucket.
    JobName, "job"
);
name!(
    /// Names a set of configuration keys within a bucket.
    NamespaceName, "namespace"
);
name!(
    /// Names a machine that follows configuration, within its region and cell.
    NodeName, "node"
);
name!(
    /// Names a bucket within a fleet file.
    RegionName, "region"
);
name!(
    /// Names a long-lived sandbox.
    SandboxName, "sandbox"
);
name!(
    /// Names a service within a cell.
    ServiceName, "service"
);
name!(
    /// Names a template within a bucket.
    TemplateName, "template"
);
name!(
    /// Names one of those who share a fleet.
    TenantName, "tenant"
);
name!(
    /// Names a worker within a cell.
    WorkerName, "worker"
);

/// Wherever users name a sandbox, they may give its id.
impl From<ResidentId> for SandboxName {
    fn from(id: ResidentId) -> Self {
        Self(id.to_string())
    }
}

impl Default for CellName {
    fn default() -> Self {
        Self("default".to_owned())
    }
}

impl Default for TenantName {
    fn default() -> Self {
        Self("default".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_key() {
        for text in ["", "..", ".hidden", "-flag", "a/b", "a b", "a\n", "é", &"x".repeat(129)] {
            assert!(text.parse::<JobName>().is_err(), "{text:?}");
        }
        for text in ["a", "7", "Eval_2.rc-1", &"x".repeat(128)] {
            assert_eq!(text.parse::<JobName>().unwrap().as_str(), text);
        }
    }
}
