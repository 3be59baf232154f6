//! From a service's file to a spec whose parts are stored.

use std::fs;
use std::path::Path;

use bucket_layout::job::Inputs;
use bucket_layout::part::Part;
use bucket_layout::resident::Shape;
use bucket_layout::service::{MAX_CODE_BYTES, Program, Spec};
use bucket_layout::{Mebibytes, Record};

use super::Services;
use crate::job_file::ServiceFile;
use crate::{Error, Fleet};

/// A deployment whose parts are in the bucket, and are not held yet.
pub struct Packed {
    /// What it is.
    pub spec: Spec,
    pub(super) part: Part,
}

impl Services<'_> {
    /// `scratch` is a folder with room for its code.
    pub async fn pack(&self, file: &ServiceFile, scratch: &Path) -> Result<Packed, Error> {
        let (fleet, ServiceFile { task, place, .. }) = (Fleet::from(self.client.clone()), file);
        let template = fleet.template(&file.template, &place.to_string()).await?.template;
        let argv = template.defaults.argv(task);
        if argv.is_empty() {
            let help = r#"add a line such as `command = ["python3", "-m", "http.server", "8000"]`"#;
            return Err(place
                .error("`command` is missing, and its template has none", help)
                .into());
        }
        fleet.check_namespaces(&file.terms.config, &Default::default()).await?;
        let (env, workdir, user) = (task.env.clone(), task.workdir.clone(), task.user.clone());
        let spec = Spec {
            name: file.name.clone(),
            shape: Shape { name: file.template.clone(), template, size: file.size },
            terms: file.terms.clone(),
            code: self.store_code(file, scratch).await?,
            program: Program { argv, env, workdir, user, port: file.port },
            routes: file.routes.clone(),
            limits: file.limits,
        };
        let stored = scratch.join("spec");
        fs::write(&stored, spec.encode())?;
        Ok(Packed { part: self.client.store_file(&stored).await?, spec })
    }

    /// Its `inputs` and then its `files`, as one image.
    async fn store_code(
        &self,
        file: &ServiceFile,
        scratch: &Path,
    ) -> Result<Option<Inputs>, Error> {
        let mut entries =
            Vec::from_iter(file.inputs.iter().map(|it| (it.guest.clone(), it.local.clone())));
        for (number, (place, text)) in file.task.files.iter().enumerate() {
            let path = scratch.join(number.to_string());
            fs::write(&path, text)?;
            entries.push((place.clone(), path));
        }
        if entries.is_empty() {
            return Ok(None);
        }
        let ((places, paths), image): ((_, Vec<_>), _) =
            (entries.into_iter().unzip(), scratch.join("code"));
        templates::pack_inputs(&paths, &image)?;
        let bytes = image.metadata()?.len();
        if bytes > MAX_CODE_BYTES {
            let [size, limit] = [bytes, MAX_CODE_BYTES].map(Mebibytes::covering);
            let cause = format!("`inputs` and `files` take {size}; the limit is {limit}");
            return Err(file.place.error(cause, "put what is large into the template").into());
        }
        Ok(Some(Inputs { part: self.client.store_file(&image).await?, places }))
    }
}
