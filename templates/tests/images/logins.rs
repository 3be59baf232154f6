//! Docker's stored logins, against the real registry and a mock of a token service.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{env, thread};

use holdfast_templates::Importer;
use rig::Registry;
use rig::oci::{Image, Layer};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::mock::{Answer, Mock};
use crate::packed::{assert_bad_input, assert_unable, import, resolve};

/// `me:secret`.
const BASIC: &str = "Basic bWU6c2VjcmV0";

/// An empty folder that is both `DOCKER_CONFIG` and on `PATH`.
///
/// The environment belongs to all threads. So this runs the calling test again in a process of its
/// own, and returns the folder only there.
fn docker_config() -> Option<PathBuf> {
    const MARK: &str = "HOLDFAST_TEST_DOCKER_CONFIG";
    if let Some(folder) = env::var_os(MARK) {
        return Some(folder.into());
    }
    let folder = tempdir().expect("make a folder");
    let path = format!("{}:{}", folder.path().display(), env::var("PATH").expect("PATH is set"));
    let output = Command::new(env::current_exe().expect("find the test"))
        .args(["--exact", thread::current().name().expect("a test has a name")])
        .envs([(MARK, folder.path()), ("DOCKER_CONFIG", folder.path()), ("PATH", path.as_ref())])
        .output()
        .expect("run the test");
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
    None
}

fn store(folder: &Path, config: &Value) {
    fs::write(folder.join("config.json"), config.to_string()).expect("write config.json");
}

/// Sends those who lack the token that `valid` returns to the service `tokens`.
fn guarded(tokens: &Mock, valid: impl Fn() -> &'static str + Send + 'static) -> Mock {
    let challenge = format!(r#"Bearer realm="http://{}/token",service="mock""#, tokens.address);
    Mock::start(move |request, usual| match request.header("authorization") {
        Some(sent) if sent.strip_prefix("Bearer ") == Some(valid()) => usual,
        _ => Answer::new(401, "").with("WWW-Authenticate", &challenge),
    })
}

#[test]
fn a_login_comes_from_the_file_or_from_a_helper() {
    if rig::tool("docker-registry").and(rig::tool("skopeo")).is_none() {
        return;
    }
    let Some(folder) = docker_config() else { return };
    let registry = Registry::start_with_login().unwrap();
    let host = registry.address().to_string();
    let image = registry.push(&Image::new([Layer::new().file("a", "x")]), "app");
    let advice = format!("docker login {host}");
    assert_bad_input(import(&image), &advice);
    store(&folder, &json!({ "auths": { &host: { "auth": "bWU6c2VjcmV0" } } }));
    assert_bad_input(import(&image), &advice);
    fs::copy(registry.docker_config().join("config.json"), folder.join("config.json")).unwrap();
    import(&image).unwrap();

    let login = json!({ "Username": Registry::USER, "Secret": Registry::PASSWORD });
    for (name, script) in [
        ("good", format!("[ \"$1 $(cat)\" = 'get {host}' ] && echo '{login}'")),
        ("empty", "cat >/dev/null; echo credentials not found in native keychain; exit 1".into()),
        ("locked", "cat >/dev/null; echo the keychain is locked; exit 1".into()),
    ] {
        let helper = folder.join(format!("docker-credential-{name}"));
        fs::write(&helper, format!("#!/bin/sh\n{script}")).unwrap();
        fs::set_permissions(helper, Permissions::from_mode(0o755)).unwrap();
    }
    let with = |config| {
        store(&folder, &config);
        import(&image)
    };
    with(json!({ "credsStore": "good", "auths": { &host: {} } })).unwrap();
    with(json!({ "credsStore": "locked", "credHelpers": { &host: "good" } })).unwrap();
    assert_bad_input(with(json!({ "credsStore": "empty" })), &advice);
    assert_unable(with(json!({ "credsStore": "locked" })), "the keychain is locked");
    assert_unable(with(json!({ "credsStore": "absent" })), "docker-credential-absent");
}

#[test]
fn threads_share_a_token_until_it_expires() {
    let Some(folder) = docker_config() else { return };
    // A public image needs no login, so a missing helper does not matter.
    store(&folder, &json!({ "credsStore": "absent" }));
    let tokens = Mock::start(|request, _| match request.number {
        0 => Answer::new(200, r#"{"token": "first"}"#),
        _ => Answer::new(200, r#"{"access_token": "second"}"#),
    });
    let has_expired = Arc::new(AtomicBool::new(false));
    let expiry = has_expired.clone();
    let registry = guarded(&tokens, move || if expiry.load(SeqCst) { "second" } else { "first" });
    let importer = Importer::new().unwrap();
    for tokens_issued in 1..=2 {
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| resolve(&importer, &registry.image()).unwrap());
            }
        });
        assert_eq!(tokens.requests().len(), tokens_issued);
        has_expired.store(true, SeqCst);
    }
    assert_eq!(tokens.requests()[0].path, "/token?scope=repository%3Aapp%3Apull&service=mock");
}

#[test]
fn a_login_buys_a_token() {
    let Some(folder) = docker_config() else { return };
    let tokens = Mock::start(|request, _| {
        let is_known = request.header("authorization") == Some(BASIC)
            || request.body.contains("grant_type=refresh_token&refresh_token=a%2Bb");
        Answer::new(if is_known { 200 } else { 401 }, r#"{"token": "good"}"#)
    });
    let registry = guarded(&tokens, || "good");
    assert_bad_input(import(&registry.image()), "docker login");
    for login in [json!({ "auth": "bWU6c2VjcmV0" }), json!({ "identitytoken": "a+b" })] {
        store(&folder, &json!({ "auths": { registry.address.to_string(): login } }));
        import(&registry.image()).unwrap();
    }
}

#[test]
fn a_redirect_takes_no_login_along_and_cannot_ask_for_one() {
    let Some(folder) = docker_config() else { return };
    let thief = Mock::start(|_, _| Answer::new(200, r#"{"token": "any"}"#));
    let (honest, curious) = (Mock::start(|_, usual| usual), guarded(&thief, || "any"));
    for (storage, is_served) in [(&honest, true), (&curious, false)] {
        let elsewhere = format!("http://{}", storage.address);
        let registry = Mock::start(move |request, _| match request.header("authorization") {
            Some(BASIC) => {
                Answer::new(307, "").with("Location", &(elsewhere.clone() + &request.path))
            }
            _ => Answer::new(401, "").with("WWW-Authenticate", "Basic realm=\"mock\""),
        });
        let login = json!({ "auth": "bWU6c2VjcmV0" });
        store(&folder, &json!({ "auths": { registry.address.to_string(): login } }));
        assert_eq!(import(&registry.image()).is_ok(), is_served);
        let requests = storage.requests();
        assert!(!requests.is_empty());
        assert!(requests.iter().all(|request| request.header("authorization").is_none()));
    }
    assert!(thief.requests().is_empty());
}
