//! The variables that each cloud's client reads.

use url::Url;

/// Variables that together are one way to sign in.
pub(super) type Way = &'static [&'static str];

pub(super) const S3_WAYS: &[Way] = &[
    &["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"],
    &["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"],
    &["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"],
];
pub(super) const S3_OPTIONS: &[&str] = &[
    "AWS_ROLE_SESSION_NAME",
    "AWS_VIRTUAL_HOSTED_STYLE_REQUEST",
    "AWS_SERVER_SIDE_ENCRYPTION",
    "AWS_SSE_KMS_KEY_ID",
];
pub(super) const S3_OF_CONTAINER: &[&str] = &[
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
];
pub(super) const GCS_WAYS: &[Way] = &[
    &["GOOGLE_BEARER_TOKEN"],
    &["GOOGLE_SERVICE_ACCOUNT_KEY"],
    &["GOOGLE_SERVICE_ACCOUNT"],
    &["GOOGLE_APPLICATION_CREDENTIALS"],
];
pub(super) const AZURE_WAYS: &[Way] = &[
    &["AZURE_STORAGE_ACCOUNT_KEY"],
    &["AZURE_STORAGE_SAS_TOKEN"],
    &["AZURE_CLIENT_ID", "AZURE_TENANT_ID", "AZURE_FEDERATED_TOKEN_FILE"],
    &["AZURE_CLIENT_ID", "AZURE_TENANT_ID", "AZURE_CLIENT_SECRET"],
];

/// Other names of a variable: the one that the code asks for, then what `az` calls it.
pub(super) const ALIASES: [(&str, &str); 2] = [
    ("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"),
    ("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cloud {
    S3,
    Gcs,
    Azure,
}

impl Cloud {
    pub(super) const ALL: [Self; 3] = [Self::S3, Self::Gcs, Self::Azure];

    pub(super) fn scheme(self) -> &'static str {
        match self {
            Self::S3 => "s3",
            Self::Gcs => "gs",
            Self::Azure => "az",
        }
    }

    pub(super) fn endpoint_variable(self) -> &'static str {
        match self {
            Self::S3 => "AWS_ENDPOINT_URL",
            Self::Gcs => "GOOGLE_BASE_URL",
            Self::Azure => "AZURE_STORAGE_ENDPOINT",
        }
    }

    pub(super) fn variables(self) -> Variables {
        let (ways, settings, of_instance): (_, _, &[_]) = match self {
            Self::S3 => (S3_WAYS, [&["AWS_REGION"], S3_OPTIONS].concat(), S3_OF_CONTAINER),
            Self::Gcs => (GCS_WAYS, Vec::new(), &[]),
            Self::Azure => {
                let settings = vec!["AZURE_STORAGE_ACCOUNT_NAME", "AZURE_AUTHORITY_HOST"];
                (AZURE_WAYS, settings, &["AZURE_CLIENT_ID"])
            }
        };
        Variables { endpoint: self.endpoint_variable(), ways, settings, of_instance }
    }
}

/// The names of one cloud's variables, for whoever makes up an environment for a bucket.
#[derive(Debug, Clone)]
pub struct Variables {
    /// The server's address.
    pub endpoint: &'static str,
    /// Each set that is enough to sign in, from the most preferred.
    pub ways: &'static [&'static [&'static str]],
    /// Those that hold no secret.
    pub settings: Vec<&'static str>,
    /// Those that say where this machine's own credentials are.
    pub of_instance: &'static [&'static str],
}

impl Variables {
    /// Only if this is `true` is a machine's metadata address asked for credentials.
    pub const INSTANCE_CREDENTIALS: &str = "HOLDFAST_INSTANCE_CREDENTIALS";
}

/// Whether text is a server's address, with no user, password or query.
pub fn is_endpoint(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "-._~:/[]".contains(c))
        && Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}
