//! A cloud store's settings and failures. Every request goes to a server that the test started.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use holdfast_bucket_layout::keys::Key;
use holdfast_bucket_layout::store::{Location, Store, StoreError, Version, When};

const SECRET: &str = "hunter2";

type Env = BTreeMap<String, String>;

fn env(pairs: &[(&str, &str)]) -> Env {
    pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
}

fn open(url: &str, env: &Env) -> Result<Arc<dyn Store>, StoreError> {
    url.parse::<Location>().unwrap().open(env)
}

/// Credentials for all three clouds, and one endpoint for them all.
fn signed_in(endpoint: &str) -> Env {
    env(&[
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_ACCESS_KEY_ID", "id"),
        ("AWS_SECRET_ACCESS_KEY", SECRET),
        ("GOOGLE_BASE_URL", endpoint),
        ("GOOGLE_BEARER_TOKEN", SECRET),
        ("AZURE_STORAGE_ENDPOINT", endpoint),
        ("AZURE_STORAGE_ACCOUNT", "account"),
        ("AZURE_STORAGE_SAS_TOKEN", &format!("sv=1&sig={SECRET}")),
    ])
}

fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    (listener, endpoint)
}

/// A server with one answer, which claims `missing_bytes` more than it sends, and never hangs up.
fn answering(status: u16, body: &str, missing_bytes: usize) -> Env {
    let (listener, endpoint) = listen();
    let answer = format!(
        "HTTP/1.1 {status} Answer\r\nConnection: close\r\nETag: \"1\"\r\nContent-Length: {}\r\n\
         Last-Modified: Thu, 01 Jan 2026 00:00:00 GMT\r\n\r\n{body}",
        body.len() + missing_bytes
    );
    std::thread::spawn(move || {
        let mut connections = Vec::new();
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            stream.write_all(answer.as_bytes()).ok();
            connections.push(stream);
        }
    });
    signed_in(&endpoint)
}

#[track_caller]
fn assert_explains(error: &StoreError, in_cause: &str, in_help: &str) {
    let StoreError::Unavailable { cause, help, .. } = error else { panic!("{error:?}") };
    assert!(cause.contains(in_cause) && help.contains(in_help), "{error}");
    assert_eq!(error.to_string().lines().count(), 2, "{error}");
    assert!(!error.to_string().contains(SECRET), "{error}");
}

async fn assert_everything_fails(store: &dyn Store, in_cause: &str, in_help: &str) {
    let key = Key::new("a/b");
    let version = Version { etag: Some("\"1\"".into()), generation: Some("1".into()) };
    let large = tempfile::NamedTempFile::new().unwrap();
    large.as_file().set_len(9 << 20).unwrap();
    for error in [
        store.get(&key, 1).await.unwrap_err(),
        store.get_range(&key, 0..1).await.unwrap_err(),
        store.put(&key, "x".into(), When::Absent).await.unwrap_err(),
        store.put(&key, "x".into(), When::Unchanged(version)).await.unwrap_err(),
        store.put_file(&key, large.path()).await.unwrap_err(),
        store.list(&key).await.unwrap_err(),
        store.delete(&key).await.unwrap_err(),
    ] {
        assert_explains(&error, in_cause, in_help);
    }
}

#[test]
fn without_whole_credentials_no_client_is_built() {
    let account = ("AZURE_STORAGE_ACCOUNT_NAME", "account");
    for (url, pairs, variable) in [
        ("s3://b", &[][..], "AWS_ACCESS_KEY_ID"),
        ("s3://b", &[("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "")], "AWS_SECRET"),
        ("s3://b", &[("AWS_ROLE_ARN", "role")], "AWS_ACCESS_KEY_ID"),
        ("s3://b", &[("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "/x")], "AWS_ACCESS_KEY_ID"),
        ("s3://b", &[("HOLDFAST_INSTANCE_CREDENTIALS", "false")], "AWS_ACCESS_KEY_ID"),
        ("gs://b", &[("HOME", "/nonexistent")], "GOOGLE_APPLICATION_CREDENTIALS"),
        ("az://b", &[account], "AZURE_STORAGE_ACCOUNT_KEY"),
        ("az://b", &[account, ("AZURE_CLIENT_ID", "id")], "HOLDFAST_INSTANCE_CREDENTIALS=true"),
    ] {
        assert_explains(
            &open(url, &env(pairs)).err().unwrap(),
            "credentials are missing",
            variable,
        );
    }
}

#[test]
fn a_malformed_setting_is_named_and_not_repeated() {
    for (url, name, value) in [
        ("s3://b", "AWS_ENDPOINT_URL", "localhost:9000"),
        ("s3://b", "AWS_ENDPOINT_URL", "http://me:hunter2@localhost"),
        ("s3://b", "AWS_ENDPOINT_URL", "http://<account>.localhost"),
        ("s3://b", "AWS_REGION", "us east"),
        ("s3://b", "AWS_SESSION_TOKEN", "hunter2\nmore"),
        ("az://b", "AZURE_STORAGE_ACCOUNT_NAME", "a/b"),
        ("az://b", "AZURE_STORAGE_ACCOUNT_KEY", "hunter2!"),
        ("gs://b", "GOOGLE_SERVICE_ACCOUNT_KEY", "\"hunter2\""),
        ("gs://b", "GOOGLE_APPLICATION_CREDENTIALS", "{\"private_key\": \"hunter2\"}"),
    ] {
        let mut env = signed_in("http://localhost");
        env.remove("GOOGLE_BEARER_TOKEN");
        env.insert(name.into(), value.into());
        let error = open(url, &env).err().unwrap().to_string();
        assert!(error.contains(name) && !error.contains(SECRET), "{error}");
    }
}

#[test]
fn r2_and_gcs_get_no_two_writes_of_a_key_in_a_second() {
    let is_slow = |url, endpoint| {
        open(url, &signed_in(endpoint)).unwrap().pace().rewrite > Duration::from_secs(1)
    };
    assert!(is_slow("s3://b", "https://account.r2.cloudflarestorage.com"));
    assert!(is_slow("gs://b", ""));
    assert!(!is_slow("s3://b", "") && !is_slow("az://b", ""));
}

#[tokio::test]
async fn minio_tells_a_missing_bucket_from_wrong_credentials() {
    let Some(minio) = rig::Minio::start() else { return };
    let env: Env = minio.env().into_iter().collect();

    let missing = open("s3://no-such-bucket", &env).unwrap();
    assert_everything_fails(&*missing, "has no such bucket", "--bucket").await;

    for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"] {
        let mut wrong = env.clone();
        wrong.insert(name.into(), SECRET.into());
        let store = open(&minio.url(), &wrong).unwrap();
        assert_everything_fails(&*store, "refused the credentials", name).await;
    }
}

#[tokio::test]
async fn a_closed_port_is_unreachable_in_every_cloud() {
    // Bound and never listening, so that no other server can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let env = signed_in(&format!("http://{}", socket.local_addr().unwrap()));
    let check = async |url, variable| {
        let store = open(url, &env).unwrap();
        assert_everything_fails(&*store, "cannot reach http://127.0.0.1:", variable).await;
    };
    tokio::join!(
        check("s3://b", "AWS_ENDPOINT_URL"),
        check("gs://b", "GOOGLE_BASE_URL"),
        check("az://b", "AZURE_STORAGE_ENDPOINT"),
    );
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_is_given_up_on() {
    let (_never_accepts, endpoint) = listen();
    let store = open("s3://b", &signed_in(&endpoint)).unwrap();
    assert_everything_fails(&*store, "cannot reach", "AWS_ENDPOINT_URL").await;
}

#[tokio::test]
async fn a_conditional_write_is_repeated_after_a_reset() {
    let (listener, endpoint) = listen();
    std::thread::spawn(move || {
        // Closing a connection with its request unread resets it.
        listener.accept().unwrap().0.peek(&mut [0]).unwrap();
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
        stream.write_all(b"HTTP/1.1 200 OK\r\nETag: 2\r\nContent-Length: 0\r\n\r\n").unwrap();
    });
    let store = open("s3://b", &signed_in(&endpoint)).unwrap();
    let version = store.put(&Key::new("head"), "".into(), When::Absent).await.unwrap();
    assert_eq!(version.etag.as_deref(), Some("2"));
}

#[tokio::test]
async fn a_huge_object_is_refused_unread() {
    let store = open("s3://b", &answering(200, "", 1 << 30)).unwrap();
    let key = Key::new("head");
    let expected = StoreError::TooLarge { key: key.clone(), bytes: 1 << 30, max_bytes: 100 };
    assert_eq!(store.get(&key, 100).await.unwrap_err(), expected);
}

#[tokio::test]
async fn no_other_refusal_reads_as_a_missing_key() {
    let code = |code| format!("<Error><Code>{code}</Code>\n<Token>{SECRET}</Token></Error>");
    for (url, status, body, in_cause, in_help) in [
        ("s3://b", 404, "<html>Not here</html>".into(), "(404)", "AWS_ENDPOINT_URL"),
        ("s3://b", 301, code("PermanentRedirect"), "another region", "AWS_REGION"),
        ("s3://b", 403, code("AccessDenied"), "denied access", "may list"),
        ("s3://b", 403, code("RequestTimeTooSkewed"), "the time", "clock"),
        ("s3://b", 503, code("SlowDown"), "busy", "again"),
        ("gs://b", 404, code("NoSuchBucket"), "no such bucket", "--bucket"),
        ("gs://b", 401, code("AuthenticationRequired"), "credentials", "GOOGLE_BEARER_TOKEN"),
        ("az://b", 404, code("ContainerNotFound"), "no such bucket", "--bucket"),
        ("az://b", 403, code("AuthenticationFailed"), "credentials", "AZURE_STORAGE_SAS_TOKEN"),
    ] {
        let store = open(url, &answering(status, &body, 0)).unwrap();
        assert_explains(&store.get(&Key::new("head"), 1).await.unwrap_err(), in_cause, in_help);
    }
}

#[tokio::test]
async fn odd_foreign_keys_do_not_break_a_listing() {
    let entries = ["in/", "in//x", "in/../x", "in/a", "in/bell&#x7;", "in/z"].map(|key| {
        format!(
            "<Contents><Key>{key}</Key><Size>1</Size><ETag>1</ETag>\
             <LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
        )
    });
    let page = format!("<ListBucketResult>{}</ListBucketResult>", entries.concat());
    for url in ["s3://b", "gs://b"] {
        let listing = open(url, &answering(200, &page, 0)).unwrap().list(&Key::new("in")).await;
        let keys: Vec<_> = listing.unwrap().into_iter().map(|each| each.key).collect();
        assert_eq!(keys, ["in/a", "in/z"].map(Key::new));
    }
}

#[tokio::test]
async fn odd_foreign_keys_do_not_hide_a_buckets_cells() {
    let entries = ["in//", "in/../", "in/a/", "in/z/"]
        .map(|folder| format!("<CommonPrefixes><Prefix>{folder}</Prefix></CommonPrefixes>"));
    let page = format!("<ListBucketResult>{}</ListBucketResult>", entries.concat());
    let folders = open("s3://b", &answering(200, &page, 0)).unwrap().folders(&Key::new("in")).await;
    assert_eq!(Vec::from_iter(folders.unwrap()), ["a", "z"]);
}

#[test]
fn a_key_that_no_header_could_carry_is_refused() {
    let mut env = answering(200, "", 0);
    env.insert("AWS_ACCESS_KEY_ID".into(), "ｋｅｙ".into());
    assert!(open("s3://b", &env).is_err_and(|error| error.to_string().contains("not ASCII")));
}
