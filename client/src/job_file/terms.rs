//! The settings that hold for the whole job.

use std::collections::BTreeSet;

use bucket_layout::{Label, Labels, MAX_LABELS, NamespaceName, Terms};

use super::document::Document;
use super::error::{InputError, quote};
use super::values;

/// Room for any scheme of ranks. A larger number is likelier a slip.
const MAX_PRIORITY: i32 = 1000;

/// Each attempt is a row in the reports, and a task that failed this often will not pass.
const MAX_RETRIES: u32 = 100;

const NETWORK_FORMS: &str = r#"write "none", "public" or { allow = ["example.org:443"] }"#;

pub(super) fn read(document: &Document<'_>) -> Result<Terms, InputError> {
    let tenant = document.get("tenant").map(|name| document.name("tenant", name));
    Ok(Terms {
        tenant: tenant.transpose()?.unwrap_or_default(),
        priority: document.whole_number("priority", -MAX_PRIORITY..=MAX_PRIORITY)?.unwrap_or(0),
        max_parallel: document.whole_number("max_parallel", 1..=u32::MAX)?,
        retries: document.whole_number("retries", 0..=MAX_RETRIES)?.unwrap_or(0),
        network: network(document)?,
        secrets: secrets(document)?,
        config: config(document)?,
        requires: requires(document)?,
        tier: document.get("tier").map(|tier| document.name("tier", tier)).transpose()?,
        prestart: prestart(document)?,
    })
}

fn prestart(document: &Document<'_>) -> Result<bool, InputError> {
    let Some(value) = document.get("prestart") else { return Ok(false) };
    let (place, text) = (document.place(value), document.text("prestart", value)?);
    let is_on = text.trim().to_lowercase().parse().map_err(|_| {
        place.error(format!("`prestart` cannot be {}", quote(text)), "write true or false")
    })?;
    if is_on && !secrets(document)?.is_empty() {
        let cause = "`prestart` would put `secrets` into a snapshot, on each worker's disk";
        return Err(place.error(cause, "remove one of the two"));
    }
    Ok(is_on)
}

fn network(document: &Document<'_>) -> Result<Vec<String>, InputError> {
    let Some(value) = document.get("network") else { return Ok(Vec::new()) };
    let refuse = |cause: &str| Err(document.place(value).error(cause, NETWORK_FORMS));
    let Some(table) = value.get_ref().as_table() else {
        return match value.get_ref().as_str() {
            Some("none") => Ok(Vec::new()),
            Some("public") => Ok(vec!["public".to_owned()]),
            Some(other) => refuse(&format!("`network` cannot be {}", quote(other))),
            None => refuse("`network` takes a word or a table"),
        };
    };
    if let Some(key) = table.keys().find(|key| key.get_ref() != "allow") {
        let cause = format!("unknown key {} in `network`", quote(key.get_ref()));
        return Err(document.place(key).error(cause, NETWORK_FORMS));
    }
    let rules = document.items("allow", table.get("allow"), network::MAX_RULES)?;
    rules.iter().map(|rule| document.constant("network", rule, values::network_rule)).collect()
}

fn secrets(document: &Document<'_>) -> Result<Vec<String>, InputError> {
    let env = document.entries("env")?;
    let mut names = Vec::new();
    for item in document.items("secrets", document.get("secrets"), Terms::MAX_SECRETS)? {
        let name = document.constant("secrets", item, values::secret_name)?;
        if env.iter().any(|(variable, ..)| *variable == name) {
            let cause = format!("{} is in both `secrets` and `env`", quote(&name));
            return Err(document.place(item).error(cause, "remove it from one of them"));
        }
        if !names.contains(&name) {
            names.push(name);
        }
    }
    Ok(names)
}

/// Sorted, since their order means nothing.
fn config(document: &Document<'_>) -> Result<Vec<NamespaceName>, InputError> {
    let mut names = BTreeSet::new();
    for item in document.items("config", document.get("config"), Terms::MAX_NAMESPACES)? {
        let name = document.constant("config", item, Ok)?;
        if !names.insert(document.name("config", item)?) {
            let cause = format!("`config` names {} twice", quote(&name));
            return Err(document.place(item).error(cause, "remove one of them"));
        }
    }
    Ok(names.into_iter().collect())
}

fn requires(document: &Document<'_>) -> Result<Labels, InputError> {
    let mut labels = Labels::new();
    for (key, place, value) in document.entries("requires")? {
        let text = document.text(key, value)?;
        let Ok(Label { key, value }) = format!("{key}={text}").parse() else {
            let cause = format!("no worker can have the label {}", quote(&format!("{key}={text}")));
            return Err(place.error(cause, "use 1 to 128 letters, digits and `._-/:` on each side"));
        };
        labels.insert(key, value);
        if labels.len() > MAX_LABELS {
            let cause = format!("`requires` names more than {MAX_LABELS} labels");
            return Err(place.error(cause, "no worker can have that many; remove some"));
        }
    }
    Ok(labels)
}
