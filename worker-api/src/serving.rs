//! What a gateway and a worker say to each other about services.
//!
//! A gateway shows its token once, to upgrade a connection at [`PATH`]. From then on that *link*
//! carries clients' own requests, each with an [`Ask`] in one header, and each answer has a [`Reply`]
//! in another. So no path or header of a client's is ever taken for the API's.

use bucket_layout::ServiceId;
use bucket_layout::service::DeploymentRef;
use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Where a link begins.
pub const PATH: &str = "/v1/services";

/// What it is upgraded to.
pub const PROTOCOL: &str = "holdfast-services";

/// Of each instance's `max_connections`, in percent. Above it a service is given more.
pub const BUSY: u32 = 75;

/// From a gateway.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ask {
    /// Pass this request on.
    Serve(Target),
    /// Keep a place for the next request on this link, whose body cannot be sent twice.
    Hold(Target),
    /// Answer once an instance runs.
    Warm(Target),
    /// Answer.
    Ping,
}

/// Which service, as the gateway knows it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    /// Which.
    pub service: ServiceId,
    /// A worker that knows of a later one uses that.
    pub deployment: DeploymentRef,
    /// How many instances this worker may have.
    pub share: u32,
}

/// From a worker.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    /// The rest is the service's own answer.
    Served {
        /// The request waited for a start.
        is_cold: bool,
        /// The service's other requests there, in percent of what it could have.
        load: u32,
    },
    /// To any other ask.
    Done,
    /// There is no answer.
    Declined(Decline),
}

/// Why there is no answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Decline {
    /// This worker cannot run the service now. The request has not reached it, and another may try.
    Unable,
    /// The link's token is no longer valid, and the link ends. Another link may try.
    Expired,
    /// Too many requests wait.
    Overloaded,
    /// The service has crashed, does not start, or does not speak HTTP.
    Broken,
    /// It took too long.
    TimedOut,
}

/// Something that travels in a header of its own, as JSON.
pub trait Note: Serialize + DeserializeOwned {
    /// That header.
    const HEADER: HeaderName;

    /// Replaces any that is there.
    fn attach(&self, headers: &mut HeaderMap) {
        let text = serde_json::to_string(self).expect("plain data");
        headers.insert(Self::HEADER, HeaderValue::try_from(text).expect("numbers and names"));
    }

    /// Takes it out.
    fn detach(headers: &mut HeaderMap) -> Option<Self> {
        serde_json::from_slice(headers.remove(Self::HEADER)?.as_bytes()).ok()
    }
}

impl Note for Ask {
    const HEADER: HeaderName = HeaderName::from_static("holdfast-ask");
}

impl Note for Reply {
    const HEADER: HeaderName = HeaderName::from_static("holdfast-reply");
}
