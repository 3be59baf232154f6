//! Registries that are busy, broken or lying, played by a mock.

use std::time::Duration;

use holdfast_templates::Importer;
use rig::oci::digest;
use serde_json::json;

use crate::mock::{Answer, Mock, layer};
use crate::packed::{assert_bad_input, assert_unable, hashes, import, resolve};

#[track_caller]
fn assert_imports(mock: &Mock) {
    assert_eq!(import(&mock.image()).expect("import").1, hashes(&[layer()]));
}

#[test]
fn a_short_pause_is_sat_out_and_errors_are_retried() {
    let mock = Mock::start(|request, usual| match request.number {
        0 => Answer::new(429, "").with("Retry-After", "1"),
        1 => usual.cut_at(10),
        3 => Answer::new(502, ""),
        5 => Answer::new(429, ""),
        _ => usual,
    });
    assert_imports(&mock);
    let requests = mock.requests();
    assert!(requests[1].received - requests[0].received >= Duration::from_secs(1));
    assert_eq!(requests.len(), 7);
}

#[test]
fn a_long_pause_is_reported_and_holds_for_the_whole_registry() {
    let busy = Mock::start(|_, _| Answer::new(429, "").with("Retry-After", "3600"));
    let (other, importer) = (Mock::start(|_, usual| usual), Importer::new().unwrap());
    for name in [busy.image(), format!("{}/other", busy.address)] {
        assert_unable(resolve(&importer, &name), "limits requests");
    }
    assert_eq!(busy.requests().len(), 1);
    resolve(&importer, &other.image()).unwrap();
}

#[test]
fn a_broken_download_goes_on_where_it_stopped() {
    let mock = Mock::start(|request, usual| {
        let range = request.header("range").and_then(|range| range.strip_prefix("bytes="));
        let Some(start) = range.and_then(|range| range.trim_end_matches('-').parse().ok()) else {
            return usual.cut_at(30_000);
        };
        let range = format!("bytes {start}-{}/{}", usual.body.len() - 1, usual.body.len());
        Answer::new(206, &usual.body[start..]).cut_at(30_000).with("Content-Range", &range)
    });
    assert_imports(&mock);
    let requests = mock.requests();
    let ranges: Vec<_> = requests.iter().filter_map(|request| request.header("range")).collect();
    assert_eq!(ranges, ["bytes=30000-", "bytes=60000-"]);
}

#[test]
fn a_download_survives_a_registry_that_ignores_ranges() {
    assert_imports(&Mock::start(|request, usual| match request.number {
        2 => usual.cut_at(30_000),
        3 => usual.cut_at(3),
        _ => usual,
    }));
}

#[test]
fn a_registry_that_keeps_failing_is_not_blamed_on_the_image() {
    let mock = Mock::start(|request, usual| match request.number {
        0 | 1 => usual,
        2 => usual.cut_at(30_000),
        _ => Answer::new(503, "down for\x1b[2J repairs"),
    });
    assert_unable(import(&mock.image()), "503 Service Unavailable (down for [2J repairs)");
    assert_eq!(mock.requests().len(), 9);
}

#[test]
fn redirects_have_an_end() {
    let mock = Mock::start(|request, _| Answer::new(307, "").with("Location", &request.path));
    assert_unable(import(&mock.image()), "redirects more than 10 times");
}

#[test]
fn what_a_registry_sends_is_verified() {
    for number in 1..=2 {
        let mock = Mock::start(move |request, mut usual| {
            usual.body[40] ^= u8::from(request.number == number);
            usual
        });
        assert_bad_input(import(&mock.image()), "does not match its content");
    }
    let mock = Mock::start(|_, usual| usual);
    assert_bad_input(import(&format!("{}@{}", mock.image(), digest(b""))), "does not match");

    let part = |kind, size: u64| json!({ "mediaType": kind, "digest": digest(b""), "size": size });
    let image = |config, layer| json!({ "config": config, "layers": [layer] }).to_string();
    for (manifest, cause) in [
        (" ".repeat(5 << 20), "over the limit of 4 MiB"),
        ("<html>".into(), "its manifest is invalid"),
        (json!({ "schemaVersion": 1 }).to_string(), "schema 1"),
        (json!({ "manifests": [part("", 1)] }).to_string(), "does not match"),
        (image(part("", 1 << 30), part("a.tar", 1)), "over the limit of 16 MiB"),
        (image(part("", 1), part("application/wasm", 1)), "not a container image"),
    ] {
        let mock = Mock::start(move |_, _| Answer::new(200, manifest.clone()));
        assert_bad_input(import(&mock.image()), cause);
    }
}
