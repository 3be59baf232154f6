//! Turns file events into hints, for folders that come and go with their objects.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Weak};

use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

/// The handle of one thread that serves all of a store's watches. Dropping it ends the thread.
pub(super) struct Watches(Sender<Message>);

enum Message {
    Add(Subscription),
    Event(Event),
    Stop,
}

struct Subscription {
    folder: PathBuf,
    hint: Weak<Notify>,
}

impl Watches {
    /// `None` if the system refuses, which leaves callers with their polling.
    pub(super) fn start() -> Option<Self> {
        Self::try_start()
            .inspect_err(|error| tracing::warn!("no file events, so only polling: {error}"))
            .ok()
    }

    fn try_start() -> notify::Result<Self> {
        let (sender, messages) = mpsc::channel();
        let events = sender.clone();
        let forward = move |event: notify::Result<Event>| {
            if let Ok(event) = event {
                events.send(Message::Event(event)).ok();
            }
        };
        let kinds = EventKindMask::CREATE | EventKindMask::REMOVE | EventKindMask::MODIFY_NAME;
        let watcher = RecommendedWatcher::new(forward, Config::default().with_event_kinds(kinds))?;
        let state = State { watcher, watched: BTreeSet::new(), subscriptions: Vec::new() };
        std::thread::Builder::new().name("bucket-watch".into()).spawn(|| state.serve(messages))?;
        Ok(Self(sender))
    }

    pub(super) fn add(&self, folder: PathBuf, hint: &Arc<Notify>) {
        self.0.send(Message::Add(Subscription { folder, hint: Arc::downgrade(hint) })).ok();
    }
}

impl Drop for Watches {
    fn drop(&mut self) {
        self.0.send(Message::Stop).ok();
    }
}

struct State {
    watcher: RecommendedWatcher,
    watched: BTreeSet<PathBuf>,
    subscriptions: Vec<Subscription>,
}

impl State {
    fn serve(mut self, messages: Receiver<Message>) {
        for message in messages {
            match message {
                Message::Add(subscription) => {
                    // A write may have landed while this message was on its way.
                    if self.watched.contains(&subscription.folder) {
                        subscription.wake();
                    }
                    self.subscriptions.push(subscription);
                }
                Message::Event(event) => self.observe(&event),
                Message::Stop => return,
            }
            while self.reconcile() {}
        }
    }

    fn observe(&mut self, event: &Event) {
        if event.need_rescan() {
            self.watched.clone().iter().for_each(|folder| self.unwatch(folder));
        }
        for path in &event.paths {
            // A watch dies with its folder, even if another of that name is there already.
            self.unwatch(path);
            if !event.kind.is_remove() {
                path.parent().into_iter().for_each(|folder| self.wake(folder));
            }
        }
    }

    /// Watches each wanted folder, or its nearest ancestor until it exists. Says whether it began
    /// a watch, since the next folder down may have appeared just before that.
    fn reconcile(&mut self) -> bool {
        self.subscriptions.retain(|subscription| subscription.hint.strong_count() > 0);
        let nearest = |each: &Subscription| {
            each.folder.ancestors().find(|folder| folder.is_dir()).map(Path::to_owned)
        };
        let wanted: BTreeSet<_> = self.subscriptions.iter().filter_map(nearest).collect();
        (&self.watched - &wanted).iter().for_each(|folder| self.unwatch(folder));

        let mut look_again = false;
        for folder in &wanted - &self.watched {
            match self.watcher.watch(&folder, RecursiveMode::NonRecursive) {
                Ok(()) => {
                    self.wake(&folder);
                    self.watched.insert(folder);
                    look_again = true;
                }
                Err(error) => {
                    look_again |= matches!(error.kind, notify::ErrorKind::PathNotFound);
                    tracing::debug!("cannot watch {}: {error}", folder.display());
                }
            }
        }
        look_again
    }

    fn unwatch(&mut self, folder: &Path) {
        if self.watched.remove(folder) {
            self.watcher.unwatch(folder).ok();
        }
    }

    fn wake(&self, folder: &Path) {
        self.subscriptions.iter().filter(|each| each.folder == folder).for_each(Subscription::wake);
    }
}

impl Subscription {
    fn wake(&self) {
        if let Some(hint) = self.hint.upgrade() {
            hint.notify_one();
        }
    }
}
