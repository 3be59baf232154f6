//! Commands that start once, ahead of their input.

use std::fs;
use std::time::Duration;

use holdfast_sandbox::{Command, Ending, Inputs, RunError};

use crate::host::{Host, busybox, collected, collecting, shell, success};

/// What it draws before its input, and what after.
const DRAWS: &str = "draw() { head -c 8 /dev/urandom | md5sum; }; draw; read -r word; draw; \
                     echo $word $(cat /task/file) $(hostname); cat; echo $word >/out";

fn task(owner: &str, word: &str) -> Command {
    Command {
        prestart: Some(owner.into()),
        stdin: format!("{word}\n{}", word.repeat(50_000)).into(),
        files: [("/task/file".into(), word.to_uppercase().into())].into(),
        ..collecting(&["/out"], DRAWS)
    }
}

#[tokio::test]
async fn clones_share_what_came_before_the_input_and_nothing_after() {
    let host = Host::shared();
    let mut heard = Vec::new();
    for (owner, word) in [("job", "one"), ("job", "two"), ("other job", "one")] {
        let exit = host.run(task(owner, word)).await;
        let lines = Vec::from_iter(success(&exit).lines().map(str::to_owned));
        assert!(lines[2].starts_with(&format!("{word} {} sandbox-", word.to_uppercase())));
        assert_eq!(lines[3], word.repeat(50_000));
        assert_eq!(collected(&exit)["out"], format!("{word}\n").as_bytes());
        heard.push(lines);
    }
    let hostname = |at: usize| heard[at][2].rsplit(' ').next();
    assert_eq!(heard[0][0], heard[1][0]);
    assert_ne!(heard[0][0], heard[2][0]);
    assert!(heard[0][1] != heard[1][1] && hostname(0) != hostname(1));
}

#[tokio::test]
async fn inputs_are_in_place_first_and_keep_its_changes_also_with_no_snapshot() {
    let dir = tempfile::tempdir().unwrap();
    let [file, image] = ["file", "image"].map(|name| dir.path().join(name));
    fs::write(&file, "given\n").unwrap();
    templates::pack_inputs(&[file], &image).unwrap();
    let command = Command {
        prestart: Some("job".into()),
        inputs: Some(Inputs { image, places: vec!["/file".into()] }),
        stdin: "read\n".into(),
        ..shell("echo early >>/file; cat - /file")
    };
    for host in [Host::shared(), Host::new(|config| config.cold_boot = true).into()] {
        assert_eq!(success(&host.run(command.clone()).await), "read\ngiven\nearly\n");
    }
}

#[tokio::test]
async fn it_ends_as_any_command_does() {
    let host = Host::shared();
    let script = Command { prestart: Some("job".into()), ..shell("read -r line; eval \"$line\"") };
    let given = |line: &str| Command { stdin: format!("{line}\n").into(), ..script.clone() };
    assert_eq!(host.run(given("exit 7")).await.ending, Ending::Exited(7));
    let late = Command { timeout: Duration::from_millis(300), ..given("sleep 3600") };
    assert_eq!(host.run(late).await.ending, Ending::TimedOut);
    for refused in [
        Command { files: [("/bin".into(), Vec::new())].into(), ..given("true") },
        Command { secrets: [("KEY".into(), "value".into())].into(), ..given("true") },
    ] {
        assert!(matches!(host.run(refused).await.ending, Ending::NotRunnable(_)));
    }
}

#[tokio::test]
async fn one_that_ends_before_it_waits_is_an_error_with_its_last_words() {
    let command = Command { prestart: Some("job".into()), ..shell("echo looking; cat /task/file") };
    let Err(RunError::Warm(text)) = Host::shared().run_on(&busybox(), command).await else {
        panic!("it ran");
    };
    assert!(
        ["before it waited", "looking", "/task/file"].iter().all(|it| text.contains(it)),
        "{text}"
    );
}
