//! Each stated limit, and input that never ends.

use bucket_layout::MAX_TASK_BYTES;
use holdfast_client::job_file::{JobFile, Overrides};
use serde_json::json;

use crate::{JOB, assert_refused, gzip, job, stdin};

#[test]
fn a_row_that_no_guest_could_take_is_refused() {
    let long = |bytes| "x".repeat(bytes);
    let nine_words = format!("command = [{}]", "'{{v}}',".repeat(9));
    for (lines, value, words) in [
        ("command = ['a', '{{v}}']", "\0".into(), "NUL (for eval.toml, line 4)"),
        ("command = ['a', '{{v}}']", long(128 << 10), "the limit is 131071"),
        ("env = { A = '{{v}}' }", long(131_070), "the limit is 131071"),
        (&nine_words, long(120_000), "the limit is 1 MiB"),
        ("id = '{{v}}'", "a\nb".into(), "line break"),
        ("id = '{{v}}'", long(1025), "1024 bytes"),
        ("memory = '{{v}}'", long(100_000), "with a unit"),
        ("files = { '/task/{{v}}' = '' }", "../etc".into(), "does not plainly name"),
        ("files = { '/{{v}}' = '' }", long(256), "too long"),
        ("files = { '/{{v}}' = '', '/a' = '' }", "a".into(), "twice"),
        ("files = { '/{{v}}' = '', '/a' = '' }", "a/b".into(), "a file and a folder"),
        ("stdin = '{{v}}'", long(MAX_TASK_BYTES), "16 MiB"),
        (&format!("stdin = '{}'", "{{v}}".repeat(100_000)), long(1 << 20), "16 MiB"),
    ] {
        assert_refused(job(lines), json!({ "v": value }).to_string(), "tasks, line 1", words);
    }
}

/// A start, and then a piece over and over, in gzip members so that it is cheap to make.
fn endless(start: &str, piece: &str) -> Vec<u8> {
    [gzip(start), gzip(piece.repeat((1 << 20) / piece.len())).repeat(300)].concat()
}

#[test]
fn a_row_that_never_ends_is_refused() {
    for (start, piece, words) in [
        ("{}\n{\"v\": \"", "x", "over the limit of 64 MiB"),
        ("v\n", "x", "over the limit of 64 MiB"),
        ("v\n\"", &format!("{}\n", "x".repeat(1000)), "a quote is not closed within 64 MiB"),
        ("{}\n{\"v\": ", "[", "over 1000 levels"),
        ("{}\n", " ", "blank lines or spaces"),
    ] {
        assert_refused(JOB, endless(start, piece), "tasks, line 2", words);
    }
    assert_refused(JOB, endless("v\n", "\n"), "tasks, line 2000002", "blank lines");
    assert_refused(job("tasks = '/dev/zero'"), "", "/dev/zero", "not text");
}

#[test]
fn a_gzip_bomb_of_good_rows_is_refused() {
    let bomb = [gzip("v\n"), gzip("x".repeat(1 << 20) + "\n").repeat(5000)].concat();
    assert_refused(JOB, bomb, "tasks", "gzip bomb");
}

#[test]
fn columns_and_nesting_are_read_up_to_their_limits() {
    let table: fn(usize) -> String = |columns| format!("v{0}\n1{0}", ",w".repeat(columns - 1));
    let object = |columns| format!("{{\"v\":1{}}}", ",\"w\":0".repeat(columns - 1));
    for list in [table, object] {
        assert_eq!(stdin("{{v}}", list(16_384)), ["1"]);
        assert_refused(JOB, list(16_385), "tasks, line 1", "over 16384 columns");
    }
    let nested = format!("{}{}", "[".repeat(999), "]".repeat(999));
    assert!(stdin("{{v}}", format!("{{\"v\":{nested}}}")) == [nested.as_str()]);
    assert_refused(JOB, format!("{{\"v\":[{nested}]}}"), "tasks, line 1", "over 1000 levels");
}

#[test]
fn a_job_file_has_limits_too() {
    assert_refused(endless(JOB, "#"), "{}", "eval.toml", "16 MiB");
    let nested = format!("stdin = {}{}", "[".repeat(100_000), "]".repeat(100_000));
    assert_refused(job(&nested), "{}", "eval.toml, line 5", "bad TOML");
    let error = JobFile::load("/dev/zero", &Overrides::default()).unwrap_err();
    assert!(error.to_string().contains("not text"), "{error}");
}
