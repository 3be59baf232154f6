//! Values that a command gets, and that the host never stores.

use std::fs;
use std::path::Path;

use holdfast_sandbox::{Command, Ending};

use crate::host::{Host, collected, collecting, command, shell, stdout};

const SECRET: &str = "correct-horse-battery";

fn with_secret(command: Command) -> Command {
    Command { secrets: [("TOKEN".into(), SECRET.into())].into(), ..command }
}

/// Whether a file under `path` holds `text`.
fn holds(path: &Path, text: &str) -> bool {
    let mut grep = std::process::Command::new("grep");
    grep.args(["-rqF", "--devices=skip", text]).arg(path).status().unwrap().success()
}

#[tokio::test]
async fn a_secret_reaches_the_command_and_no_file_of_the_hosts() {
    let host = Host::new(|_| ());
    let script = r#"
        echo "control ${#TOKEN} $TOKEN."
        printf %s "${TOKEN%-*}" >&2; sleep 0.3; printf %s "-${TOKEN##*-} correct" >&2
        mkdir out; echo "key=$TOKEN" > "out/$TOKEN"; sync
    "#;
    let printing = with_secret(collecting(&["out/*"], script));
    assert!(!format!("{printing:?}").contains(SECRET));
    let id = host.abandon(printing).await;
    let process = Path::new("/proc").join(host.qemu(&id).unwrap().to_string());
    assert!(!holds(&process.join("cmdline"), SECRET));

    let exit = host.adopt(&id).await.unwrap();
    assert_eq!(stdout(&exit), "control 21 ***.\n");
    assert_eq!(fs::read(&exit.stderr.path).unwrap(), b"*** correct");
    let content = format!("key={}\n", "*".repeat(SECRET.len()));
    assert_eq!(collected(&exit), [("out/***".into(), content.into())].into());

    let ending = host.run(with_secret(command(&[SECRET]))).await.ending;
    assert!(matches!(&ending, Ending::NotRunnable(text) if text.contains("`***`")), "{ending}");
    let crashing = shell("echo Kernel panic $TOKEN > /dev/console; sleep 0.2; reboot -f");
    assert!(matches!(host.run(with_secret(crashing)).await.ending, Ending::GuestCrashed(_)));

    assert!(holds(&host.config.dir, "control 21") && !holds(&host.config.dir, SECRET));
}
