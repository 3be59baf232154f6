//! Imports images and kernels for a command, and shows how far that is.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bucket_layout::job::JobRecord;
use bucket_layout::template::{Kernel, Template};
use bucket_layout::{Arch, Surroundings};
use client::{Client, Draft, Fleet, Import, Source, Step};
use indicatif::{ProgressBar, ProgressStyle};
use templates::{ImageSource, KernelSource};
use tokio::task::block_in_place;
use tokio::time::Instant;

use crate::failure::Failure;
use crate::folders;
use crate::output::{self, BARS};

/// Often enough to show life in a CI log, and seldom enough not to fill it.
const LINE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(crate) struct KernelChoice {
    /// The kernel that images boot: a .deb package, or an image with its modules [default: the distribution's]
    #[arg(long, value_name = "PATH")]
    kernel: Option<PathBuf>,
}

impl KernelChoice {
    pub(crate) async fn store(&self, client: &Client, arch: Arch) -> Result<Kernel, Failure> {
        let source = self.kernel.clone().map_or(KernelSource::Distribution, KernelSource::Path);
        let cache = folders::kernels()?;
        let files = block_in_place(|| templates::prepare_kernel(&source, arch, &cache))?;
        Ok(client.store_kernel(files).await?)
    }
}

/// Pins the images that a draft's tasks name and that it lacks, and checks that each has a command.
pub(crate) async fn pin(draft: &Draft, folder: &Path) -> Result<(Vec<String>, Import), Failure> {
    let has =
        |name: &str| matches!(&draft.source, Source::Images(it) if it.images.contains_key(name));
    let names: Vec<_> =
        draft.images().into_iter().filter(|name| !has(name)).map(str::to_owned).collect();
    let sources = names.iter().map(|name| ImageSource::parse(name, folder));
    let sources = sources
        .collect::<Result<_, _>>()
        .map_err(|error| Failure::bad_input(format_args!("{}: {error}", draft.source_location)))?;
    let (arch, meter) = (draft.image_arch(), Meter::new());
    let import = Import::pin(sources, arch, &Surroundings::real(), |step| meter.show(step)).await?;
    for (name, defaults) in names.iter().zip(import.defaults()) {
        draft.check_command(Some(name), &defaults)?;
    }
    Ok((names, import))
}

/// A finished job must not stand in for one whose images have changed since. One that is unfinished
/// goes on with those that it pinned, and asks no registry.
pub(crate) async fn check_pins(
    fleet: &Fleet,
    draft: &Draft,
    folder: &Path,
    record: &JobRecord,
) -> Result<(), Failure> {
    let job = &record.job;
    if draft.images().is_empty() || !fleet.look(record).await?.is_complete() {
        return Ok(());
    }
    let Ok((names, import)) = pin(draft, folder).await else {
        tracing::warn!("cannot tell whether the images of {} have changed since it ran", job.name);
        return Ok(());
    };
    let catalogue = fleet.region_at(record.home())?.client.bucket.catalogue(job).await?;
    let has_moved = |(name, digest): &(&String, &str)| {
        catalogue.images.get(*name).is_some_and(|then| !then.origin.ends_with(digest))
    };
    match names.iter().zip(import.digests()).find(has_moved) {
        Some((name, _)) => {
            Err(client::Error::name_taken(job, &format!("another image under {name}")).into())
        }
        None => Ok(()),
    }
}

/// Gives a draft the images that it lacks. Paths among them are relative to `folder`.
pub(crate) async fn complete(
    fleet: &Fleet,
    draft: &mut Draft,
    folder: &Path,
    kernel: &KernelChoice,
) -> Result<(), Failure> {
    if let Source::Template(_) = draft.source {
        return Ok(());
    }
    let client = &fleet.origin(draft).await?.client;
    let (arch, (names, import)) = (draft.image_arch(), pin(draft, folder).await?);
    if let (Source::Images(catalogue), false) = (&mut draft.source, names.is_empty()) {
        let templates = store(client, import, &kernel.store(client, arch).await?).await?;
        catalogue.images.extend(names.into_iter().zip(templates.into_iter().map(Arc::new)));
    }
    Ok(())
}

pub(crate) async fn store(
    client: &Client,
    import: Import,
    kernel: &Kernel,
) -> Result<Vec<Template>, Failure> {
    let (scratch, meter) = (folders::scratch()?, Meter::new());
    Ok(import.store(client, kernel, scratch.path(), |step| meter.show(step)).await?)
}

/// A bar on a terminal, and plain lines elsewhere.
struct Meter {
    bar: ProgressBar,
    last_line: Cell<Instant>,
}

impl Meter {
    fn new() -> Self {
        let style = ProgressStyle::with_template("importing [{bar:24}] {wide_msg}");
        let style = style.expect("the template is fixed").progress_chars("=> ");
        let bar = BARS.add(ProgressBar::new(1).with_style(style));
        bar.tick();
        Self { bar, last_line: Instant::now().into() }
    }

    fn show(&self, Step { what, done, total }: Step) {
        let text = format!("{done}/{total} {what}");
        if self.bar.is_hidden() && self.last_line.get().elapsed() >= LINE_INTERVAL {
            output::note(format_args!("importing: {text}"));
            self.last_line.set(Instant::now());
        }
        self.bar.set_length(total as u64);
        self.bar.set_position(done as u64);
        self.bar.set_message(text);
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
