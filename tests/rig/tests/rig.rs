//! The rig keeps the promises that other tests rely on. curl is the independent S3 client.

use std::collections::HashMap;
use std::process::Command;
use std::thread;

use holdfast_rig::{Garage, Minio, busybox_image, busybox_root};

/// The body of the answer to a signed request for one object, if the request succeeded.
fn request(url: &str, env: Vec<(String, String)>, arguments: &[&str]) -> Option<String> {
    let env: HashMap<_, _> = env.into_iter().collect();
    let output = Command::new("curl")
        .args(["--silent", "--fail", "--noproxy", "*"])
        .args(["--aws-sigv4", &format!("aws:amz:{}:s3", env["AWS_REGION"])])
        .args(["--user", &format!("{}:{}", env["AWS_ACCESS_KEY_ID"], env["AWS_SECRET_ACCESS_KEY"])])
        .args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"])
        .args(arguments)
        .arg(format!("{}/{}/key", env["AWS_ENDPOINT_URL"], url.trim_start_matches("s3://")))
        .output()
        .expect("run curl");
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

const PUT: &[&str] = &["--request", "PUT", "--data-binary", "hello"];

#[test]
fn minio_keeps_its_objects_and_its_port_over_a_restart() {
    let Some(mut minio) = Minio::start() else { return };
    let (url, env) = (minio.url(), minio.env());
    assert!(request(&url, env.clone(), PUT).is_some());

    minio.stop();
    assert_eq!(request(&url, env.clone(), &[]), None);
    let neighbour = Minio::start().unwrap();
    assert_ne!(neighbour.env(), env);

    minio.restart();
    assert_eq!(request(&url, env, &[]).as_deref(), Some("hello"));
}

#[test]
fn a_server_outlives_the_thread_that_started_it() {
    let starter = thread::Builder::new().name(thread::current().name().unwrap().to_owned());
    let Some(minio) = starter.spawn(Minio::start).unwrap().join().unwrap() else { return };
    assert!(request(&minio.url(), minio.env(), PUT).is_some());
}

#[test]
fn garage_serves_its_bucket() {
    let Some(garage) = Garage::start() else { return };
    assert!(request(&garage.url(), garage.env(), PUT).is_some());
    assert_eq!(request(&garage.url(), garage.env(), &[]).as_deref(), Some("hello"));
}

#[test]
fn the_busybox_root_has_a_shell_and_an_image() {
    let output = Command::new(busybox_root().join("bin/sh")).args(["-c", "echo hi"]).output();
    assert_eq!(output.unwrap().stdout, b"hi\n");
    assert!(busybox_image().is_file());
}

#[test]
fn the_kernel_is_an_elf() {
    assert!(std::fs::read(holdfast_rig::kernel().kernel).unwrap().starts_with(b"\x7fELF"));
}
