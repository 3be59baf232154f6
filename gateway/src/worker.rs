//! Links to one worker, and whether it answers.
//!
//! A worker that refuses a connection is down at once. One whose machine has gone says nothing, so a
//! worker that keeps requests waiting is pinged. Only a ping brings one that is down back.
//! One that is killed loses its links one by one, so after the first the others are in doubt.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bucket_layout::resident::Door;
use bucket_layout::{FleetId, Surroundings, WorkerName};
use hyper::Request;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use worker_api::proxy::{self, Sender, Spares};
use worker_api::serving::{Ask, Note, Reply};
use worker_api::{Claims, Operation, Refusal, Remote, SigningKey};

/// Of a link's token, with jitter so that links that were opened together do not end together.
const TOKEN_LIFE: Duration = Duration::from_secs(3600);

/// A link that has waited longer is closed. A worker would do so a minute later.
const LINK_IDLE: Duration = Duration::from_secs(60);
const MAX_SPARE_LINKS: usize = 512;

/// A worker that has had a request and said nothing for so long is pinged.
const PULSE: Duration = Duration::from_millis(500);

/// A worker answers a ping from memory. This allows for one whose cores are all busy.
const PING_WITHIN: Duration = Duration::from_secs(3);

/// Between pings of a worker that is down.
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

/// What a gateway shows to workers.
pub(crate) enum Credentials {
    Token(String),
    Key(Box<SigningKey>),
}

/// With all that it takes to make a token of them.
pub(crate) type Pass<'a> = (FleetId, &'a Arc<Credentials>, &'a Surroundings);

pub(crate) struct Worker {
    pub(crate) name: WorkerName,
    pub(crate) door: Door,
    fleet: FleetId,
    credentials: Arc<Credentials>,
    surroundings: Surroundings,
    links: Spares,
    is_down: AtomicBool,
    /// A link has broken since its last ping.
    is_in_doubt: AtomicBool,
    /// Since the last pulse.
    has_spoken: AtomicBool,
    /// Each request that waits for its answer holds one.
    waiting: Arc<Notify>,
}

impl Worker {
    /// It is pinged at once, so that it learns this gateway's key while the bucket is there.
    pub(crate) fn new(
        name: &WorkerName,
        door: &Door,
        (fleet, credentials, surroundings): Pass,
    ) -> Arc<Self> {
        let (links, is_down, is_in_doubt, has_spoken, waiting) = Default::default();
        let (name, door, credentials, surroundings) =
            (name.clone(), door.clone(), credentials.clone(), surroundings.clone());
        let this = Arc::new(Self {
            name,
            door,
            fleet,
            credentials,
            surroundings,
            links,
            is_down,
            is_in_doubt,
            has_spoken,
            waiting,
        });
        tokio::spawn(keep_watch(Arc::downgrade(&this)));
        this
    }

    pub(crate) fn is_up(&self) -> bool {
        !self.is_down.load(Relaxed)
    }

    /// A link that is ready for a request. If there is none to be had, the worker is down.
    pub(crate) async fn link(&self) -> Option<Sender> {
        if self.is_in_doubt.load(Relaxed) {
            let link = self.ping().await.inspect_err(|cause| self.note_down(cause)).ok()?;
            return Some(link);
        }
        match self.links.take(LINK_IDLE) {
            Some(link) => Some(link),
            None => self.open().await.inspect_err(|cause| self.note_down(cause)).ok(),
        }
    }

    /// No further request is sent until it has answered a ping.
    pub(crate) fn doubt(&self) {
        self.is_in_doubt.store(true, Relaxed);
    }

    pub(crate) fn keep(&self, link: Sender) {
        self.links.put(link, MAX_SPARE_LINKS);
    }

    /// None if the worker is found dead meanwhile.
    pub(crate) async fn unless_dead<T>(&self, exchange: impl Future<Output = T>) -> Option<T> {
        let waiting = self.waiting.clone();
        tokio::select! {
            biased;
            answer = exchange => Some(answer).inspect(|_| self.has_spoken.store(true, Relaxed)),
            () = waiting.notified() => None,
        }
    }

    /// Asks something that has no request with it, and waits until the link is ready again.
    pub(crate) async fn ask(link: &mut Sender, ask: Ask) -> Option<Reply> {
        let mut request = Request::new(proxy::whole(""));
        ask.attach(request.headers_mut());
        let reply = Reply::detach(link.send_request(request).await.ok()?.headers_mut());
        link.ready().await.ok().and(reply)
    }

    async fn open(&self) -> Result<Sender, Refusal> {
        let token = match &*self.credentials {
            Credentials::Token(token) => token.clone(),
            Credentials::Key(key) => key.sign(&Claims {
                aud: vec![self.fleet],
                exp: (self.surroundings.now() + self.surroundings.jitter(TOKEN_LIFE)).as_second(),
                sandbox: None,
                tenant: None,
                allow: [Operation::Serve].into(),
            }),
        };
        Remote { door: self.door.clone(), token }.link().await
    }

    /// On a link of its own, since any other may have outlived its token or its worker.
    async fn ping(&self) -> Result<Sender, Refusal> {
        let ping = async {
            let mut link = self.open().await?;
            let reply = Self::ask(&mut link, Ask::Ping).await;
            reply.ok_or_else(|| Refusal::interrupted("it was closed"))?;
            self.is_in_doubt.store(false, Relaxed);
            Ok(link)
        };
        timeout(PING_WITHIN, ping).await.unwrap_or_else(|_| Err(Refusal::interrupted("no answer")))
    }

    fn note_down(&self, cause: &Refusal) {
        if !self.is_down.swap(true, Relaxed) {
            tracing::warn!(worker = %self.name, "skipping worker {}: {cause}", self.name);
        }
    }
}

async fn keep_watch(worker: Weak<Worker>) {
    let (mut failures, mut is_new) = (0, true);
    while let Some(this) = worker.upgrade() {
        let is_silent =
            !this.has_spoken.swap(false, Relaxed) && Arc::strong_count(&this.waiting) > 1;
        if std::mem::take(&mut is_new) || is_silent || !this.is_up() {
            failures = match this.ping().await {
                Ok(link) => {
                    this.keep(link);
                    0
                }
                Err(cause) => {
                    this.note_down(&cause);
                    // One that only refuses new links may yet finish what it has.
                    if is_silent {
                        this.waiting.notify_waiters();
                    }
                    failures + 1
                }
            };
            if failures == 0 && this.is_down.swap(false, Relaxed) {
                tracing::info!(worker = %this.name, "worker {} answers again", this.name);
            }
        }
        let rest = match failures {
            0 => PULSE,
            _ => this.surroundings.back_off(failures, FIRST_RETRY, LONGEST_RETRY),
        };
        drop(this);
        sleep(rest).await;
    }
}
