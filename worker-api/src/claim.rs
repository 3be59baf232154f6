//! What a new sandbox is to be.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bucket_layout::resident::{MAX_ENV_BYTES, Shape, Spec};
use bucket_layout::{
    Cpus, Labels, Mebibytes, NamespaceName, ResidentId, SandboxName, Size, TemplateName,
    TenantName, Terms,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Refusal;
use crate::call::check_env;

/// Unless its user says otherwise.
const IDLE_SECONDS: u64 = 300;

/// Ten years stand for "never", and still fit every clock.
const MAX_SECONDS: u64 = 10 * 365 * 24 * 3600;

/// The body of `POST /v1/sandboxes`. The same becomes a request to a planner.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(missing_docs, reason = "see openapi.yaml")]
pub struct Claim {
    pub id: Option<ResidentId>,
    pub name: Option<SandboxName>,
    pub template: TemplateName,
    #[serde(default)]
    pub tenant: TenantName,
    pub cpus: Option<Cpus>,
    pub memory_mib: Option<Mebibytes>,
    pub disk_mib: Option<Mebibytes>,
    pub ttl_seconds: Option<u64>,
    pub idle_seconds: Option<u64>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub network: Vec<String>,
    #[serde(default)]
    pub secrets: BTreeSet<String>,
    #[serde(default)]
    pub config: BTreeSet<NamespaceName>,
    #[serde(default)]
    pub requires: Labels,
}

impl Claim {
    /// With every default.
    pub fn of(template: TemplateName) -> Self {
        let (id, name, tenant, cpus, memory_mib, disk_mib, ttl_seconds, idle_seconds) =
            Default::default();
        let (env, network, secrets, config, requires) = Default::default();
        Self {
            id,
            name,
            template,
            tenant,
            cpus,
            memory_mib,
            disk_mib,
            ttl_seconds,
            idle_seconds,
            env,
            network,
            secrets,
            config,
            requires,
        }
    }

    /// How large it is.
    pub fn size(&self) -> Size {
        let Size { cpus, memory, .. } = Size::default();
        Size {
            cpus: self.cpus.unwrap_or(cpus),
            memory: self.memory_mib.unwrap_or(memory),
            disk: self.disk_mib,
        }
    }

    /// Its network rules, spelt and ordered in one way.
    pub fn rules(&self) -> Result<Vec<String>, Refusal> {
        at_most(self.network.len(), network::MAX_RULES, "network rules")?;
        let rules =
            self.network.iter().map(|rule| rule.parse::<network::Rule>().map(|it| it.to_string()));
        let rules: BTreeSet<_> = rules.collect::<Result<_, _>>().map_err(Refusal::bad_request)?;
        Ok(rules.into_iter().collect())
    }

    /// Checks all that does not depend on the template.
    pub fn terms(&self) -> Result<Terms, Refusal> {
        self.size().check().map_err(Refusal::bad_request)?;
        check_env(&self.env, MAX_ENV_BYTES)?;
        check_env(
            &self.secrets.iter().map(|name| (name.clone(), String::new())).collect(),
            MAX_ENV_BYTES,
        )?;
        at_most(self.secrets.len(), Terms::MAX_SECRETS, "secrets")?;
        at_most(self.config.len(), Terms::MAX_NAMESPACES, "namespaces")?;
        at_most(self.requires.len(), bucket_layout::MAX_LABELS, "required labels")?;
        if self.ttl_seconds == Some(0) {
            return Err(Refusal::bad_request("a time to live is at least a second"));
        }
        Ok(Terms {
            tenant: self.tenant.clone(),
            network: self.rules()?,
            secrets: self.secrets.iter().cloned().collect(),
            config: self.config.iter().cloned().collect(),
            requires: self.requires.clone(),
            ..Terms::default()
        })
    }

    /// The sandbox, as of now.
    pub fn into_spec(self, id: ResidentId, shape: Shape, now: Timestamp) -> Result<Spec, Refusal> {
        let span = |seconds: u64| Duration::from_secs(seconds.min(MAX_SECONDS));
        Ok(Spec {
            id,
            shape,
            terms: self.terms()?,
            name: self.name.unwrap_or_else(|| Spec::default_name(id)),
            env: self.env,
            created_at: now,
            expires_at: self.ttl_seconds.and_then(|ttl| now.checked_add(span(ttl)).ok()),
            idle: Some(span(self.idle_seconds.unwrap_or(IDLE_SECONDS)))
                .filter(|idle| !idle.is_zero()),
        })
    }
}

fn at_most(count: usize, limit: usize, what: &str) -> Result<(), Refusal> {
    (count <= limit)
        .then_some(())
        .ok_or_else(|| Refusal::bad_request(format!("a sandbox has at most {limit} {what}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_is_held_to_the_size_of_any_sandbox() {
        let judge = |fields: &str| {
            let claim = serde_json::from_str::<Claim>(&format!(r#"{{"template": "t", {fields}}}"#));
            claim.unwrap().terms().is_ok()
        };
        assert!(judge(r#""cpus": 255, "memory_mib": 128, "disk_mib": 64"#));
        for fields in
            [r#""cpus": 0"#, r#""cpus": 256"#, r#""memory_mib": 127"#, r#""disk_mib": 63"#]
        {
            assert!(!judge(fields), "{fields}");
        }
    }
}
