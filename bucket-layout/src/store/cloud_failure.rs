//! What a failed request to a cloud means, and what to tell the user.
//!
//! `object_store`'s messages hold whole URLs and response bodies, and those can hold signatures and
//! tokens. Only a status, an error code or the innermost cause is passed on.

use std::error::Error;

use object_store::client::HttpError;

use super::Trouble;
use super::cloud_settings::Client;
use super::cloud_transport::between;
use super::cloud_variables::Cloud;

/// Keeps a strange server's words to about a line.
const MAX_CAUSE_CHARS: usize = 160;

#[derive(Debug)]
pub(super) enum Failure {
    /// The server said no. `code` is its own word for why, or empty.
    Refused { status: u16, code: String },
    /// No whole answer came.
    Unreachable(String),
    /// The answer made no sense, or the request could not be made.
    Other(String),
}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        let chain = || std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
        let innermost = chain().last().map(ToString::to_string).unwrap_or_default();
        // The type that holds the status is private to `object_store`, so this reads its text.
        if let Some((_, answer)) = innermost.split_once("status code: ")
            && let Some(status) = answer.get(..3).and_then(|digits| digits.parse().ok())
        {
            let code = between(answer, "<Code>", "</Code>").filter(|code| {
                code.len() <= MAX_CAUSE_CHARS && code.chars().all(|c| c.is_ascii_alphanumeric())
            });
            return Self::Refused { status, code: code.unwrap_or_default().to_owned() };
        }
        // Azure deletes in batches, and each entry's answer has a status but no code.
        let entry_status = between(&innermost, "(code: ", ")").and_then(|text| text.parse().ok());
        if let Some(status) = entry_status {
            let code = match status {
                404 if innermost.contains("container does not exist") => "ContainerNotFound",
                404 => "BlobNotFound",
                _ => "",
            };
            return Self::Refused { status, code: code.to_owned() };
        }
        // Some servers answer a range that starts at the very end with an empty success.
        if innermost.starts_with("Wanted range starting at") {
            return Self::Refused { status: 416, code: String::new() };
        }
        if innermost.starts_with("Received redirect") {
            return Self::Refused { status: 301, code: String::new() };
        }
        let cause = innermost.chars().take_while(|c| !c.is_control()).take(MAX_CAUSE_CHARS);
        if chain().any(|error| error.is::<HttpError>()) {
            Self::Unreachable(cause.collect())
        } else {
            Self::Other(cause.collect())
        }
    }
}

impl Failure {
    pub(super) fn stalled() -> Self {
        Self::Unreachable("its answer stopped halfway".to_owned())
    }

    /// A bare 404 will not do: a missing bucket gives one, and so does any web server.
    pub(super) fn is_missing_key(&self) -> bool {
        matches!(self.answer(), Some((404, "NoSuchKey" | "BlobNotFound")))
    }

    pub(super) fn is_past_the_end(&self) -> bool {
        matches!(self.answer(), Some((416, _)))
    }

    /// S3's 409 is left out: it says that a rival was writing, not that the rival succeeded.
    pub(super) fn is_conflict(&self) -> bool {
        self.is_missing_key()
            || matches!(self.answer(), Some((304 | 412, _) | (409, "BlobAlreadyExists")))
    }

    fn answer(&self) -> Option<(u16, &str)> {
        match self {
            Self::Refused { status, code } => Some((*status, code)),
            Self::Unreachable(_) | Self::Other(_) => None,
        }
    }

    pub(super) fn explain(&self, cloud: Cloud, client: &Client, origin: Option<&str>) -> Trouble {
        let setting = |key: &str, usual: &str| {
            origin.map_or(usual.to_owned(), |origin| format!("the `{key}` of {origin}"))
        };
        let (server, credentials) = (&client.server, setting("credentials", &client.credentials));
        let endpoint = setting("endpoint", cloud.endpoint_variable());
        let bucket = setting("bucket", "--bucket or HOLDFAST_BUCKET");
        let (status, code) = match self {
            Self::Refused { status, code } => (*status, code.as_str()),
            Self::Unreachable(cause) => {
                let help = format!("check the network, {endpoint}, and that the server is up");
                return Trouble::new(format!("cannot reach {server}: {cause}"), help);
            }
            Self::Other(cause) => {
                let help = format!("check {endpoint}, and {credentials}");
                return Trouble::new(format!("a request to {server} failed: {cause}"), help);
            }
        };
        let (what, help) = match (status, code) {
            (_, "NoSuchBucket" | "ContainerNotFound" | "InvalidBucketName") => {
                ("has no such bucket", format!("create it first, or correct {bucket}"))
            }
            (301, _) | (_, "AuthorizationHeaderMalformed" | "InvalidRegion") => {
                ("keeps it in another region", "set AWS_REGION to the bucket's region".to_owned())
            }
            (_, "RequestTimeTooSkewed") => {
                ("disagrees about the time", "set this machine's clock".to_owned())
            }
            (_, "AccessDenied" | "AuthorizationPermissionMismatch") => (
                "denied access",
                format!("check that {credentials} may list, read, write and delete in the bucket"),
            ),
            (401 | 403, _) | (_, "ExpiredToken" | "InvalidToken") => {
                ("refused the credentials", format!("check {credentials}"))
            }
            (507, _) => ("is full", "free some space on it".to_owned()),
            (501, _) => (
                "lacks a feature that Holdfast needs",
                "use a store that has conditional writes".to_owned(),
            ),
            (408 | 409 | 429 | 500.., _) => ("is busy or failing", "try again later".to_owned()),
            _ => (
                "refused a request",
                format!("check that {endpoint} names the storage API, and check {credentials}"),
            ),
        };
        let answer = format!("{status} {code}");
        Trouble::new(format!("{server} {what} ({})", answer.trim_end()), help)
    }
}
