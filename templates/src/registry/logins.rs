//! The logins that `docker login` has stored.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use docker_credential::{CredentialRetrievalError as Failure, DockerCredential};
use serde_json::Value;

use crate::compression::read_at_most;
use crate::error::{IoContext, excerpt};
use crate::{Error, Result};

/// Thousands of logins.
const MAX_CONFIG_BYTES: u64 = 16 << 20;

/// The name under which Docker stores the login for Docker Hub.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";

pub(super) fn find(host: &str) -> Result<Option<DockerCredential>> {
    let folder = env::var_os("DOCKER_CONFIG").filter(|folder| !folder.is_empty());
    let folder = folder.map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".docker")));
    let Some(path) = folder.map(|folder| folder.join("config.json")) else { return Ok(None) };
    match fs::File::open(&path).and_then(|file| read_at_most(file, MAX_CONFIG_BYTES)) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => in_config(&bytes.reading(&path)?, host, &path),
    }
}

fn in_config(bytes: &[u8], host: &str, path: &Path) -> Result<Option<DockerCredential>> {
    let mend = format!("mend the file, or remove it and run `docker login {host}`");
    let invalid = |why: &str| Error::input(format!("{}: {why}", path.display()), &mend);
    let text = decode(bytes);
    if text.trim().is_empty() {
        return Ok(None);
    }
    let mut config: Value =
        serde_json::from_str(&text).map_err(|cause| invalid(&format!("not JSON: {cause}")))?;
    remove_blanks(&mut config);
    let server = if host == "docker.io" { DOCKER_HUB } else { host };
    // A login for Docker Hub that was written by hand has one of its host names.
    let is_stored = |server: &&str| {
        ["auths", "credHelpers"].iter().any(|section| !config[section][server].is_null())
    };
    let aliases = [server, host, if host == "docker.io" { "index.docker.io" } else { host }];
    let server = aliases.into_iter().find(is_stored).unwrap_or(server);

    match docker_credential::get_credential_from_reader(config.to_string().as_bytes(), server) {
        Ok(login) => Ok(Some(login)),
        Err(Failure::NoCredentialConfigured) => Ok(None),
        Err(Failure::HelperFailure { stdout, .. }) if stdout.contains("not found") => Ok(None),
        Err(Failure::HelperFailure { helper, stdout, stderr }) => Err(Error::host(
            format!("{helper} failed: {}", excerpt(&format!("{stdout} {stderr}"))),
            format!("run `docker login {host}`"),
        )),
        Err(Failure::HelperCommunicationError | Failure::MalformedHelperResponse) => {
            let helper = config["credHelpers"][server].as_str().or(config["credsStore"].as_str());
            Err(Error::host(
                format!("cannot get a login from docker-credential-{}", helper.unwrap_or_default()),
                format!("put that program on PATH, or remove it from {}", path.display()),
            ))
        }
        Err(Failure::ConfigReadError) => Err(invalid("it is not in Docker's format")),
        Err(_) => Err(invalid(&format!("`auth` for {host} is not USER:PASSWORD in base64"))),
    }
}

/// Windows' editors and shells write a byte order mark, and often UTF-16.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&Vec::from_iter(bytes.as_chunks().0.iter().copied().map(unit)))
    };
    let text = match bytes {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    text.trim_start_matches('\u{feff}').to_owned()
}

/// To Docker, an empty string is no value.
fn remove_blanks(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|_, field| *field != "");
        fields.values_mut().for_each(remove_blanks);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn login(config: &[u8], host: &str) -> Result<Option<DockerCredential>> {
        in_config(config, host, Path::new("config.json"))
    }

    #[test]
    fn a_login_is_found_however_it_was_saved() {
        let expected = Some(DockerCredential::UsernamePassword("me".into(), "p:w".into()));
        for (key, host) in [
            ("registry.example:5000", "registry.example:5000"),
            ("https://registry.example/v2/", "registry.example"),
            (DOCKER_HUB, "docker.io"),
            ("docker.io", "docker.io"),
            ("index.docker.io", "docker.io"),
        ] {
            let entry = r#"{"auth": "bWU6cDp3", "identitytoken": ""}"#;
            let text =
                format!("\u{feff}{{\"credsStore\": \"\",\r\n\"auths\": {{{key:?}: {entry}}}}}");
            let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            for config in [&text.as_bytes()[3..], text.as_bytes(), &utf16] {
                assert_eq!(login(config, host).unwrap(), expected, "{key}");
                assert_eq!(login(config, "other.example").unwrap(), None);
            }
        }
        assert_eq!(login(b"\n", "docker.io").unwrap(), None);
    }

    #[test]
    fn a_broken_file_is_named_and_its_secrets_are_not() {
        for (config, cause) in [
            (r#"{"auths": {"a.example": {"auth": "secret"},}}"#, "trailing comma at line 1"),
            (r#"{"auths": {"a.example": {"auth": "me:secret"}}}"#, "base64"),
            (r#"{"auths": ["secret"]}"#, "Docker's format"),
        ] {
            let error = login(config.as_bytes(), "a.example").unwrap_err().to_string();
            assert!(error.starts_with("config.json") && error.contains(cause), "{error}");
            assert!(!error.contains("secret"), "{error}");
        }
    }
}
