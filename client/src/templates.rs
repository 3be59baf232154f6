//! Puts templates into the bucket, and finds them there.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::Path;

use bucket_layout::store::{Object, When};
use bucket_layout::template::{Blob, Template, TemplateRecord};
use bucket_layout::{BucketError, Flaw, Record, TemplateName, keys};
use futures::future::try_join_all;
use tokio::time::sleep;

use crate::{Client, Error, MAX_TRIES, suggest, unless_conflict};

/// A built template, on this machine.
#[derive(Debug, Clone, Copy)]
pub struct TemplateFiles<'a> {
    /// The root file system.
    pub image: &'a Path,
    /// The kernel.
    pub kernel: &'a Path,
    /// The kernel's modules.
    pub modules: &'a Path,
}

/// What a name stands for after a build.
#[derive(Debug, Clone)]
pub struct Published {
    /// The current build.
    pub template: Template,
    /// False if the name already stood for the same content.
    pub is_new: bool,
}

impl Client {
    /// Makes these files the template `name`. Jobs that are submitted already keep their own.
    pub async fn publish_template(
        &self,
        name: &TemplateName,
        files: TemplateFiles<'_>,
        warm: Option<String>,
    ) -> Result<Published, Error> {
        let mut template = Template {
            name: name.clone(),
            build: self.surroundings.id(),
            built_at: self.surroundings.now(),
            image: measure(files.image)?,
            kernel: measure(files.kernel)?,
            modules: measure(files.modules)?,
            env: Default::default(),
            warm,
        };
        let current = self.bucket.read::<TemplateRecord>(&keys::template(name)).await;
        if let Some(current) = current.ok().flatten().and_then(|record| record.current)
            && current.digest() == template.digest()
            && self.is_whole(&current).await?
        {
            return Ok(Published { template: current, is_new: false });
        }
        for _ in 0..MAX_TRIES {
            self.edit_template(name, |record| _ = record.staging.insert(template.build)).await?;
            let paths = [files.image, files.kernel, files.modules];
            let keys = template.blobs().map(|blob| keys::template_blob(&template, blob.digest));
            let mut distinct = BTreeSet::new();
            let uploads = keys.iter().zip(paths).filter(|(key, _)| distinct.insert(*key));
            try_join_all(
                uploads.map(|(key, path)| self.bucket.put_file(key, path)).collect::<Vec<_>>(),
            )
            .await?;
            sleep(self.bucket.pace().rewrite).await;
            // Only a build that is still staged is sure to have all its blobs.
            let commit = |record: &mut TemplateRecord| {
                if record.staging.remove(&template.build) {
                    record.current = Some(template.clone());
                }
            };
            if self.edit_template(name, commit).await?.current.as_ref() == Some(&template) {
                return Ok(Published { template, is_new: true });
            }
            template.build = self.surroundings.id();
        }
        Err(Error::Contended(format!("template {name}")))
    }

    /// The current build of a template. `asker` is where the name was written, for the error.
    pub async fn template(&self, name: &TemplateName, asker: &str) -> Result<Template, Error> {
        let record = self.bucket.read::<TemplateRecord>(&keys::template(name)).await?;
        if let Some(template) = record.and_then(|record| record.current) {
            return Ok(template);
        }
        let mut names = self.template_names().await?;
        names.retain(|other| other != name.as_str());
        let help = suggest(name.as_str(), &names, &Self::how_to_build(name));
        Err(Error::Input(format!("{asker}: no template `{name}` in {}\nhelp: {help}", self.bucket)))
    }

    /// Advice for a template that does not exist.
    pub fn how_to_build(name: &TemplateName) -> String {
        format!("build it, such as with `holdfast template build {name} --from debian:python3`")
    }

    /// The names of the bucket's templates.
    pub async fn template_names(&self) -> Result<Vec<String>, BucketError> {
        let listing = self.bucket.list(&keys::templates()).await?;
        Ok(listing.iter().map(|listed| listed.key.name().to_owned()).collect())
    }

    async fn is_whole(&self, template: &Template) -> Result<bool, BucketError> {
        let keys = template.blobs().map(|blob| keys::template_blob(template, blob.digest));
        Ok(try_join_all(keys.iter().map(|key| self.bucket.has(key)))
            .await?
            .into_iter()
            .all(|has| has))
    }

    async fn edit_template(
        &self,
        name: &TemplateName,
        edit: impl Fn(&mut TemplateRecord),
    ) -> Result<TemplateRecord, Error> {
        let key = keys::template(name);
        for tries in 1..=MAX_TRIES {
            let write = self.surroundings.id();
            let empty = TemplateRecord { current: None, staging: BTreeSet::new(), write };
            let (mut record, when) = match self.bucket.get(&key, TemplateRecord::MAX_BYTES).await? {
                None => (empty, When::Absent),
                Some(Object { bytes, version }) => match TemplateRecord::decode(&bytes) {
                    Ok(record) => (TemplateRecord { write, ..record }, When::Unchanged(version)),
                    Err(flaw @ Flaw::NewerFormat { .. }) => return Err(flaw.at(&key).into()),
                    // Building a template again is how its damaged record is mended.
                    Err(_) => (empty, When::Unchanged(version)),
                },
            };
            edit(&mut record);
            if unless_conflict(self.bucket.write(&key, &record, when).await)?.is_some() {
                return Ok(record);
            }
            self.pause(tries).await;
        }
        Err(Error::Contended(format!("template {name}")))
    }
}

fn measure(path: &Path) -> io::Result<Blob> {
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(File::open(path)?)?;
    Ok(Blob { digest: hasher.finalize().into(), bytes: hasher.count() })
}
