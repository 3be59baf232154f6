//! A list from a pipe. The test runs itself again, to have a standard input of its own.

use std::env;
use std::io::Write;
use std::process::{Command, Stdio};

use crate::{gzip, parquet, stdin_from};

const IS_CHILD: &str = "HOLDFAST_TEST_READS_STANDARD_INPUT";

#[test]
fn every_format_can_come_through_a_pipe() {
    if env::var_os(IS_CHILD).is_some() {
        return println!("{:?}", stdin_from("-", "{{v}}", "not this file"));
    }
    let both = r#"Ok(["0", "1"])"#;
    for (list, expected) in [
        ("{\"v\": 0}\n{\"v\": 1}".into(), both),
        (gzip("v;w\n0;a\n1;b"), both),
        (parquet::numbers(2), both),
        (Vec::new(), "standard input: it holds no tasks"),
    ] {
        let mut child = Command::new(env::current_exe().unwrap())
            .args(["every_format_can_come_through_a_pipe", "--nocapture"])
            .env(IS_CHILD, "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(&list).unwrap();
        let output = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
        assert!(output.contains(expected), "{output}");
    }
}
