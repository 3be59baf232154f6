//! The secrets that a worker's operator has granted. Their values go only into guests.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use bucket_layout::tenant::Grants;
use bucket_layout::{TenantName, Terms};

/// Room for a certificate chain. Linux refuses a variable of twice this.
const MAX_SECRET_BYTES: usize = 64 << 10;

const BOM: &[u8] = "\u{feff}".as_bytes();

/// By tenant and name.
#[derive(Default, Clone)]
pub struct Secrets(BTreeMap<(TenantName, String), Secret>);

#[derive(Clone)]
struct Secret {
    /// As it was when the worker started.
    value: Vec<u8>,
    /// Read again for each task, so that it can be rotated.
    file: Option<PathBuf>,
}

/// Why a secret cannot be granted. It never quotes a value.
#[derive(Debug, thiserror::Error)]
#[error("{problem}\nhelp: {help}")]
pub struct SecretError {
    problem: String,
    help: &'static str,
}

impl Secrets {
    /// Grants a variable of this process, given as `NAME` or `TENANT:NAME`.
    pub fn grant_variable(
        &mut self,
        grant: &str,
        lookup: impl Fn(&str) -> Option<OsString>,
    ) -> Result<(), SecretError> {
        let (tenant, name) = match grant.split_once(':') {
            Some((tenant, name)) => (tenant.parse().ok(), name),
            None => (Some(TenantName::default()), grant),
        };
        let tenant = tenant.filter(|_| is_name(name)).ok_or_else(|| SecretError {
            problem: "--secret takes NAME or TENANT:NAME, and never a value".to_owned(),
            help: "put the value into the variable NAME, or use --secrets-dir",
        })?;
        let value = lookup(name).ok_or_else(|| io::Error::other("it is not set"));
        let value =
            value.and_then(|value| checked(value.into_vec())).map_err(|error| SecretError {
                problem: format!("cannot grant the variable {name}: {error}"),
                help: "set it in the environment of this command",
            })?;
        self.0.insert((tenant, name.to_owned()), Secret { value, file: None });
        Ok(())
    }

    /// Grants every file `FOLDER/TENANT/NAME`. Hidden files and editors' backups are passed over.
    pub fn grant_folder(&mut self, folder: &Path) -> Result<(), SecretError> {
        let at = |path: &Path, error: &dyn std::fmt::Display| SecretError {
            problem: format!("cannot grant the secrets in {}: {error}", path.display()),
            help: "--secrets-dir holds a folder for each tenant, and that a file for each secret",
        };
        for (tenant, folder) in entries(folder).map_err(|error| at(folder, &error))? {
            let tenant: TenantName =
                tenant.parse().map_err(|_| at(&folder, &"not a tenant's name"))?;
            for (name, file) in entries(&folder).map_err(|error| at(&folder, &error))? {
                if !is_name(&name) {
                    return Err(at(&file, &"not the name of a variable"));
                }
                let value = read(&file).map_err(|error| at(&file, &error))?;
                self.0.insert((tenant.clone(), name), Secret { value, file: Some(file) });
            }
        }
        Ok(())
    }

    /// Their names.
    pub fn grants(&self) -> Grants {
        let mut grants = Grants::default();
        for (tenant, name) in self.0.keys() {
            grants.0.entry(tenant.clone()).or_default().insert(name.clone());
        }
        grants
    }

    /// The values for a job. A file that has become unreadable gives what it held at the start.
    pub(crate) fn values(&self, terms: &Terms) -> Result<BTreeMap<String, Vec<u8>>, String> {
        let value = |name: &String| {
            let secret = self.0.get(&(terms.tenant.clone(), name.clone()));
            let Secret { value, file } = secret
                .ok_or_else(|| format!("tenant {} has no secret {name} here", terms.tenant))?;
            let fresh = file.as_deref().and_then(|file| read(file).ok());
            Ok((name.clone(), fresh.unwrap_or_else(|| value.clone())))
        };
        terms.secrets.iter().map(value).collect()
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn entries(folder: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    let named =
        |entry: fs::DirEntry| (entry.file_name().to_string_lossy().into_owned(), entry.path());
    let mut entries: Vec<_> =
        fs::read_dir(folder)?.map(|it| it.map(named)).collect::<Result<_, _>>()?;
    entries.retain(|(name, _)| !name.starts_with('.') && !name.ends_with('~'));
    Ok(entries)
}

/// Without what an editor adds: a byte order mark, and the end of the last line.
fn read(file: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(file)?.take(2 * MAX_SECRET_BYTES as u64).read_to_end(&mut bytes)?;
    let mut value = bytes.strip_prefix(BOM).unwrap_or(&bytes);
    while let [rest @ .., b'\n' | b'\r'] = value {
        value = rest;
    }
    checked(value.to_vec())
}

fn checked(value: Vec<u8>) -> io::Result<Vec<u8>> {
    let fault = match value.len() {
        0 => "it is empty",
        length if length > MAX_SECRET_BYTES => "it is over the limit of 64 KiB",
        _ if value.contains(&0) => "it holds a NUL byte, as UTF-16 does; save it as UTF-8",
        _ => return Ok(value),
    };
    Err(io::Error::other(fault))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token_of(secrets: &Secrets, tenant: &str) -> Result<Vec<u8>, String> {
        let (tenant, names) = (tenant.parse().unwrap(), vec!["TOKEN".to_owned()]);
        let values = secrets.values(&Terms { tenant, secrets: names, ..Terms::default() })?;
        Ok(values["TOKEN"].clone())
    }

    #[test]
    fn a_secret_goes_only_to_the_tenant_that_was_granted_it() {
        let mut secrets = Secrets::default();
        secrets.grant_variable("a:TOKEN", |_| Some("hush".into())).unwrap();
        assert_eq!(token_of(&secrets, "a").unwrap(), b"hush");
        assert_eq!(token_of(&secrets, "b").unwrap_err(), "tenant b has no secret TOKEN here");
    }

    #[test]
    fn a_value_that_is_given_by_mistake_is_not_repeated() {
        let error = Secrets::default().grant_variable("TOKEN=hush", |_| None).unwrap_err();
        assert!(!error.to_string().contains("hush"), "{error}");
    }

    #[test]
    fn a_file_reads_as_it_was_meant_and_can_be_rotated() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("a/TOKEN");
        fs::create_dir(folder.path().join("a")).unwrap();
        fs::write(&file, "\u{feff}first\r\n").unwrap();
        let mut secrets = Secrets::default();
        secrets.grant_folder(folder.path()).unwrap();
        assert_eq!(token_of(&secrets, "a").unwrap(), b"first");
        fs::write(&file, "second\n").unwrap();
        assert_eq!(token_of(&secrets, "a").unwrap(), b"second");

        fs::write(&file, b"\xff\xfea\0").unwrap();
        assert_eq!(token_of(&secrets, "a").unwrap(), b"first");
        assert!(secrets.grant_folder(folder.path()).unwrap_err().to_string().contains("UTF-16"));
    }
}
