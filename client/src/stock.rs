//! Copies what a job boots from one region to another. A part that is there already costs a read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bucket_layout::job::{Inputs, Job, Templates};
use bucket_layout::keys::{self, Key};
use bucket_layout::part::Part;
use bucket_layout::store::When;
use bucket_layout::template::{Catalogue, Template};
use bucket_layout::{Blob, DownloadError, Record, TemplateName};
use futures::{StreamExt, TryStreamExt, stream};
use tempfile::{NamedTempFile, TempPath};

use crate::{Client, Error};

/// Each takes scratch space for the whole part.
const CONCURRENT_COPIES: usize = 4;

impl Client {
    /// Another bucket's template, with this one's copies of its parts. They are not held yet.
    pub async fn copy_template(
        &self,
        from: &Client,
        template: &Template,
    ) -> Result<Template, Error> {
        Ok(with_parts(template, &self.copy_parts(from, template.parts()).await?))
    }

    pub(crate) async fn copy_catalogue(
        &self,
        from: &Client,
        mut catalogue: Catalogue,
    ) -> Result<Catalogue, Error> {
        let copies = self.copy_parts(from, catalogue.parts()).await?;
        for template in catalogue.common.iter_mut().chain(catalogue.images.values_mut()) {
            *template = Arc::new(with_parts(template, &copies));
        }
        Ok(catalogue)
    }

    pub(crate) async fn copy_inputs(
        &self,
        from: &Client,
        inputs: Option<Inputs>,
    ) -> Result<Option<Inputs>, Error> {
        let Some(inputs) = inputs else { return Ok(None) };
        Ok(Some(Inputs { part: self.copy_part(from, inputs.part).await?, ..inputs }))
    }

    /// Another bucket's job as this one would run it, and its templates.
    pub(crate) async fn copy_job(
        &self,
        from: &Client,
        job: &Job,
    ) -> Result<(Job, Catalogue), Error> {
        let catalogue = self.copy_catalogue(from, from.bucket.catalogue(job).await?).await?;
        let templates = templates_of(job.templates.name(), &catalogue);
        let inputs = self.copy_inputs(from, job.inputs.clone()).await?;
        Ok((Job { templates, inputs, ..job.clone() }, catalogue))
    }

    /// Uploads a job's catalogue, and holds its parts. Its record must name them already.
    pub(crate) async fn secure(&self, job: &Job, catalogue: &Catalogue) -> Result<(), Error> {
        if let Templates::Images(blob) = &job.templates {
            self.bucket
                .put(&keys::job_blob(job, blob.digest), catalogue.encode(), When::Always)
                .await?;
        }
        self.hold(catalogue.parts().chain(job.inputs.iter().map(|inputs| &inputs.part))).await
    }

    /// A blob of this bucket, in a temporary file.
    pub(crate) async fn fetch(&self, key: &Key, blob: Blob) -> Result<TempPath, Error> {
        let (file, path) = NamedTempFile::with_prefix("holdfast-copy-")?.into_parts();
        match self.bucket.download(key, blob, &mut tokio::fs::File::from_std(file)).await {
            Ok(()) => Ok(path),
            Err(DownloadError::Bucket(error)) => Err(error.into()),
            Err(DownloadError::Disk(error)) => Err(error.into()),
        }
    }

    async fn copy_parts<'a>(
        &self,
        from: &Client,
        parts: impl Iterator<Item = &'a Part>,
    ) -> Result<BTreeMap<Part, Part>, Error> {
        let copy = async |part| Ok((part, self.copy_part(from, part).await?));
        let parts: BTreeSet<_> = parts.copied().collect();
        stream::iter(parts).map(copy).buffered(CONCURRENT_COPIES).try_collect().await
    }

    async fn copy_part(&self, from: &Client, part: Part) -> Result<Part, Error> {
        if from.fleet == self.fleet {
            return Ok(part);
        }
        let fetch = async || from.fetch(&keys::part_blob(part.id, part.copy), part.blob).await;
        match self.store_part(part.id, fetch).await? {
            copy if copy.blob == part.blob => Ok(copy),
            // One build step gives other bytes each time, and all cells must boot the same.
            _ => self.store_part(Part::id_of(part.blob), fetch).await,
        }
    }
}

/// What a job says of its catalogue, which holds one template if that has a name.
pub(crate) fn templates_of(name: Option<&TemplateName>, catalogue: &Catalogue) -> Templates {
    match name.cloned().zip(catalogue.common.clone()) {
        Some((name, template)) => Templates::Named { name, template },
        None => Templates::Images(Blob::of(&catalogue.encode())),
    }
}

fn with_parts(template: &Template, copies: &BTreeMap<Part, Part>) -> Template {
    let mut template = template.clone();
    let kernel = [&mut template.kernel.image, &mut template.kernel.modules];
    kernel.into_iter().chain(&mut template.layers).for_each(|part| *part = copies[part]);
    template
}
