//! Gives templates their names in each bucket, and finds them by those.

use std::collections::BTreeMap;
use std::sync::Arc;

use bucket_layout::store::When;
use bucket_layout::template::{Build, Template, TemplateRecord};
use bucket_layout::{TemplateName, keys};
use futures::{StreamExt, stream};
use tokio::time::sleep;

use crate::{CONCURRENT_READS, Client, Error, Fleet, MAX_TRIES, Region, suggest, unless_conflict};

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

    pub(crate) async fn current_build(&self, name: &TemplateName) -> Result<Option<Build>, Error> {
        let record = self.bucket.read::<TemplateRecord>(&keys::template(name)).await?;
        Ok(record.and_then(|record| record.current))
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

    /// Returns whether this bucket had it.
    async fn remove_template(&self, name: &TemplateName) -> Result<bool, Error> {
        let key = keys::template(name);
        for tries in 1..=MAX_TRIES {
            let (record, when) = self.read_to_replace::<TemplateRecord>(&key).await?;
            if when == When::Absent
                || record.is_some_and(|it| it.current.is_none() && it.staging.is_none())
            {
                return Ok(false);
            }
            let removed =
                TemplateRecord { current: None, staging: None, write: self.surroundings.id() };
            if unless_conflict(self.bucket.write(&key, &removed, when).await)?.is_some() {
                self.collect_garbage().await;
                return Ok(true);
            }
            self.back_off(tries).await;
        }
        Err(Error::Contended(format!("template {name}")))
    }

    /// Advice for a template that does not exist.
    pub fn how_to_build(name: &TemplateName) -> String {
        format!("build it, such as with `holdfast template build {name} --from debian:python3`")
    }
}

impl Fleet {
    /// The build that new jobs get. `asker` is where the name was written, for the error.
    pub async fn template(&self, name: &TemplateName, asker: &str) -> Result<Build, Error> {
        Ok(self.newest_builds(name, asker).await?.swap_remove(0).1)
    }

    /// Every template, by name, with the build that new jobs get.
    pub async fn templates(&self) -> Result<BTreeMap<TemplateName, Build>, Error> {
        let all = self.ask_all(async |region| region.client.templates().await).await?;
        let mut all: Vec<_> = all.into_iter().flat_map(|(_, templates)| templates).collect();
        all.sort_by_key(|(_, build)| build.built_at);
        Ok(all.into_iter().collect())
    }

    /// Publishes one region's template in every other that answers.
    pub async fn spread_template(
        &self,
        name: &TemplateName,
        from: &Client,
        template: &Template,
    ) -> Result<(), Error> {
        let publish = async |Region { client, .. }: &Region| {
            if client.fleet != from.fleet {
                client.publish_template(name, client.copy_template(from, template).await?).await?;
            }
            Ok(())
        };
        self.ask_all(publish).await.map(drop)
    }

    /// Frees a template's name in every region that answers, and the layers that nothing else uses.
    /// Its unfinished jobs run on.
    pub async fn remove_template(&self, name: &TemplateName) -> Result<(), Error> {
        let removals =
            self.ask_all(async |region| region.client.remove_template(name).await).await?;
        if removals.iter().any(|&(_, had_it)| had_it) {
            return Ok(());
        }
        Err(self.no_template(name, "cannot remove it", "see `holdfast template list`").await)
    }

    /// The latest build in any region, as each region that has it stores it. There is at least one.
    pub(crate) async fn newest_builds(
        &self,
        name: &TemplateName,
        asker: &str,
    ) -> Result<Vec<(Region, Build)>, Error> {
        let all = self.ask_all(async |region| region.client.current_build(name).await).await?;
        let mut builds: Vec<_> =
            all.into_iter().filter_map(|(region, it)| Some((region, it?))).collect();
        let newest = builds.iter().map(|(_, build)| build).max_by_key(|build| build.built_at);
        let Some(newest) = newest.map(|build| build.template.digest()) else {
            return Err(self.no_template(name, asker, &Client::how_to_build(name)).await);
        };
        builds.retain(|(_, build)| build.template.digest() == newest);
        Ok(builds)
    }

    async fn no_template(&self, name: &TemplateName, asker: &str, help: &str) -> Error {
        let missing = format!("{asker}: no template `{name}` in {self}");
        if let Some(outage) = self.outages().into_iter().find(|it| !it.is_new_bucket()) {
            return Error::Unable(format!("{missing}, but it may be in {outage}"));
        }
        let templates = self.templates().await.unwrap_or_default();
        let names: Vec<_> = templates.keys().map(TemplateName::to_string).collect();
        Error::Input(format!("{missing}\nhelp: {}", suggest(name.as_str(), &names, help)))
    }
}
