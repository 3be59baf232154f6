//! `holdfast template`.

use std::path::PathBuf;

use bucket_layout::{Mebibytes, TemplateName};
use client::{Published, TemplateFiles};
use serde_json::json;
use templates::{KernelSource, Source};

use crate::connect::Globals;
use crate::failure::{Exit, Failure, Outcome};
use crate::{folders, output, signals};

/// Linux refuses a longer argument, and the line is one argument of a shell.
const MAX_WARM_BYTES: usize = 128 << 10;

#[derive(clap::Subcommand)]
pub(crate) enum Template {
    /// Pack a root file system and a kernel, and put them into the bucket
    Build(Build),
}

#[derive(clap::Args)]
pub(crate) struct Build {
    /// What job files will call it
    name: TemplateName,
    /// A folder, a tar file, or packages such as debian:python3,git
    #[arg(long, value_name = "SOURCE")]
    from: String,
    /// A shell line that each worker runs once, before it takes the snapshot
    #[arg(long, value_name = "LINE")]
    warm: Option<String>,
    /// A kernel's .deb package, or its image with its modules [default: the distribution's]
    #[arg(long, value_name = "PATH")]
    kernel: Option<PathBuf>,
}

impl Template {
    pub(super) async fn run(self, globals: &Globals) -> Outcome {
        let Self::Build(Build { name, from, warm, kernel }) = self;
        let source = Source::parse(&from)?;
        let warm = warm.filter(|line| !line.trim().is_empty());
        if warm.as_ref().is_some_and(|line| line.len() >= MAX_WARM_BYTES) {
            return Err(Failure::bad_input(
                "the --warm line is over 128 KiB\nhelp: put a script into the image",
            ));
        }
        let client = globals.founding_client().await?;

        // Ctrl-C also reaches the tools that do the work, so this ends soon and clears its scratch.
        let (stop, scratch, kernels) =
            (signals::stop_token()?, folders::scratch()?, folders::kernels()?);
        let image = scratch.path().join("image.erofs");
        let built = tokio::task::block_in_place(|| {
            let kernel = templates::prepare_kernel(
                &kernel.map_or(KernelSource::Distribution, KernelSource::Path),
                &kernels,
            )?;
            templates::build_image(&source, &image).map(|()| kernel)
        });
        let publish = async {
            let kernel = built?;
            let files =
                TemplateFiles { image: &image, kernel: &kernel.kernel, modules: &kernel.modules };
            Ok::<_, Failure>((client.publish_template(&name, files, warm).await?, kernel.release))
        };
        let Some(published) = stop.run_until_cancelled(publish).await else {
            return Err(Failure::new(Exit::Interrupted, "interrupted"));
        };

        let (Published { template, is_new }, release) = published?;
        let (digest, bytes) = (template.digest(), template.image.bytes);
        if globals.json {
            output::json(
                &json!({ "template": name, "template_digest": digest, "image_bytes": bytes, "kernel": release, "new": is_new }),
            )?;
        } else {
            let (size, verb) = (
                Mebibytes(bytes.div_ceil(1 << 20) as u32),
                if is_new { "built" } else { "unchanged" },
            );
            output::line(format_args!(
                "template {name} is {verb}: {size}, kernel {release}, digest {digest:.12}"
            ))?;
        }
        Ok(Exit::Done)
    }
}
