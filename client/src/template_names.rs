//! Gives templates their names in the bucket, and finds them by those.

use std::sync::Arc;

use bucket_layout::store::When;
use bucket_layout::template::{Build, Template, TemplateRecord};
use bucket_layout::{TemplateName, keys};
use futures::{StreamExt, stream};
use tokio::time::sleep;

use crate::{CONCURRENT_READS, Client, Error, MAX_TRIES, suggest, unless_conflict};

/// What a name stands for after a build.
#[derive(Debug, Clone)]
pub struct Published {
    /// The current build.
    pub build: Build,
    /// False if the name already stood for the same content.
    pub is_new: bool,
}

impl Client {
    /// Gives a name to a template whose parts are stored. Jobs that are submitted keep their own.
    pub async fn publish_template(
        &self,
        name: &TemplateName,
        template: Template,
    ) -> Result<Published, Error> {
        let (key, template) = (keys::template(name), Arc::new(template));
        for tries in 1..=MAX_TRIES {
            let (record, when) = self.read_to_replace::<TemplateRecord>(&key).await?;
            let current = record.and_then(|record| record.current);
            if let Some(build) = current.clone().filter(|build| build.template == template) {
                return Ok(Published { build, is_new: false });
            }
            let is_new =
                current.as_ref().is_none_or(|it| it.template.digest() != template.digest());
            let staging = Some(template.clone());
            let staged = TemplateRecord { current, staging, write: self.surroundings.id() };
            if let Some(version) = unless_conflict(self.bucket.write(&key, &staged, when).await)? {
                sleep(self.bucket.pace().rewrite).await;
                self.hold(template.parts()).await?;
                let build = Build { template: template.clone(), built_at: self.surroundings.now() };
                let (current, write) = (Some(build.clone()), self.surroundings.id());
                let built = TemplateRecord { current, staging: None, write };
                let committed = self.bucket.write(&key, &built, When::Unchanged(version)).await;
                if unless_conflict(committed)?.is_some() {
                    return Ok(Published { build, is_new });
                }
            }
            self.back_off(tries).await;
        }
        Err(Error::Contended(format!("template {name}")))
    }

    /// The current build of a template. `asker` is where the name was written, for the error.
    pub async fn template(&self, name: &TemplateName, asker: &str) -> Result<Build, Error> {
        let record = self.bucket.read::<TemplateRecord>(&keys::template(name)).await?;
        match record.and_then(|record| record.current) {
            Some(build) => Ok(build),
            None => Err(self.no_template(name, asker, &Self::how_to_build(name)).await),
        }
    }

    /// Every template, by name. One whose record is damaged is named in a warning.
    pub async fn templates(&self) -> Result<Vec<(TemplateName, Build)>, Error> {
        let listing = self.bucket.list(&keys::templates()).await?;
        let names = listing.iter().filter_map(|listed| keys::template_name(&listed.key));
        let read =
            async |name| (self.bucket.read::<TemplateRecord>(&keys::template(&name)).await, name);
        let reads = stream::iter(names).map(read).buffered(CONCURRENT_READS);
        let mut templates = Vec::new();
        for (read, name) in reads.collect::<Vec<_>>().await {
            match read {
                Err(error) if error.is_flaw() => tracing::warn!("{error}"),
                record => templates.extend(record?.and_then(|it| Some((name, it.current?)))),
            }
        }
        Ok(templates)
    }

    /// Frees a template's name, and the layers that nothing else uses. Its unfinished jobs run on.
    pub async fn remove_template(&self, name: &TemplateName) -> Result<(), Error> {
        let key = keys::template(name);
        for tries in 1..=MAX_TRIES {
            let (record, when) = self.read_to_replace::<TemplateRecord>(&key).await?;
            if when == When::Absent
                || record.is_some_and(|it| it.current.is_none() && it.staging.is_none())
            {
                return Err(self
                    .no_template(name, "cannot remove it", "see `holdfast template list`")
                    .await);
            }
            let removed =
                TemplateRecord { current: None, staging: None, write: self.surroundings.id() };
            if unless_conflict(self.bucket.write(&key, &removed, when).await)?.is_some() {
                self.collect_garbage().await;
                return Ok(());
            }
            self.back_off(tries).await;
        }
        Err(Error::Contended(format!("template {name}")))
    }

    /// Advice for a template that does not exist.
    pub fn how_to_build(name: &TemplateName) -> String {
        format!("build it, such as with `holdfast template build {name} --from debian:python3`")
    }

    async fn no_template(&self, name: &TemplateName, asker: &str, help: &str) -> Error {
        let templates = self.templates().await.unwrap_or_default();
        let names: Vec<_> = templates.iter().map(|(name, _)| name.to_string()).collect();
        let help = suggest(name.as_str(), &names, help);
        Error::Input(format!("{asker}: no template `{name}` in {}\nhelp: {help}", self.bucket))
    }
}
