//! The configuration of a task that runs on this machine alone.
//!
//! It is no node: it writes no report, and is never a roll-out's canary.

use std::convert::Infallible;

use bucket_layout::NamespaceName;
use bucket_layout::config::{Content, Edition, Scope};
use client::Client;
use config::{DEFAULT_POLL, Namespace, Values};
use sandbox::{LiveFile, LiveFiles};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::failure::Failure;

pub(crate) struct Namespaces {
    followed: Vec<Subscription>,
    place: Scope,
}

struct Subscription {
    namespace: Namespace,
    held: Option<(Edition, Content)>,
    file: watch::Sender<Option<LiveFile>>,
}

impl Namespaces {
    pub(crate) async fn fetch(
        client: &Client,
        names: &[NamespaceName],
        place: Scope,
    ) -> Result<Self, Failure> {
        let mut followed = Vec::new();
        for name in names {
            let Client { bucket, surroundings, .. } = client.clone();
            let namespace = Namespace { bucket, name: name.clone(), surroundings };
            let mut one = Subscription { namespace, held: None, file: watch::Sender::new(None) };
            one.poll().await?;
            one.show(&place);
            followed.push(one);
        }
        Ok(Self { followed, place })
    }

    pub(crate) fn files(&self) -> LiveFiles {
        let file =
            |it: &Subscription| (worker_daemon::file_name(&it.namespace.name), it.file.subscribe());
        self.followed.iter().map(file).collect()
    }

    /// A poll that fails leaves the last good values.
    pub(crate) async fn keep_following(&mut self) -> Infallible {
        loop {
            sleep(DEFAULT_POLL).await;
            for followed in &mut self.followed {
                followed.poll().await.ok();
                followed.show(&self.place);
            }
        }
    }
}

impl Subscription {
    async fn poll(&mut self) -> Result<(), Failure> {
        let Namespace { bucket, name, .. } = &self.namespace;
        let Some(edition) = self.namespace.head().await?.map(|head| head.stable()) else {
            return Err(Failure::bad_input(format_args!(
                "the job's `config` names `{name}`, and {bucket} has no such namespace\nhelp: {}",
                client::how_to_get_namespace(name)
            )));
        };
        if self.held.as_ref().is_none_or(|(held, _)| held.revision < edition.revision) {
            self.held = Some((edition, self.namespace.content(edition.content).await?));
        }
        Ok(())
    }

    fn show(&self, place: &Scope) {
        let file = self.held.as_ref().map(|(edition, content)| LiveFile {
            version: edition.revision,
            content: Values::at(content, place, self.namespace.surroundings.now()).file().clone(),
        });
        if *self.file.borrow() != file {
            self.file.send_replace(file);
        }
    }
}
