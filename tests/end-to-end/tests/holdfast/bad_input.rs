//! One clear error, the right exit status, and nothing half submitted.

use holdfast_end_to_end::Fleet;

const HEAD: &str = "name = 'job'\ntemplate = 'busybox'\n";

#[track_caller]
fn assert_nothing_submitted(fleet: &Fleet) {
    assert!(
        ["jobs", "cells", "blobs/jobs"]
            .iter()
            .all(|prefix| !fleet.path("bucket").join(prefix).exists())
    );
}

#[test]
fn a_bad_job_is_refused_by_file_and_line() {
    let fleet = Fleet::on_folder();
    fleet.write("good.jsonl", "{\"prompt\": \"a\"}\n{\"prompt\": \"a\"}\n");
    fleet.write("broken.jsonl", "{\"prompt\": \"a\"}\n{\"prompt\": \n");
    for (rest, place, advice) in [
        ("count = 1\ncomand = ['true']", "job.toml, line 4", "`command`"),
        ("tasks = 'good.jsonl'\ncommand = ['{{promt}}']", "job.toml, line 4", "`prompt`"),
        ("tasks = 'broken.jsonl'\ncommand = ['true']", "broken.jsonl, line 2", "help:"),
        (
            "tasks = 'good.jsonl'\ncommand = ['true']\nid = '{{prompt}}'",
            "good.jsonl, line 2",
            "help:",
        ),
        ("tasks = 'absent.jsonl'\ncommand = ['true']", "absent.jsonl", "help:"),
    ] {
        fleet.write("job.toml", format!("{HEAD}{rest}"));
        fleet.run("run job.toml").exits(2).says(place).says(advice);
    }
    fleet.write("job.toml", "name = 'job'\ntemplate = 'busybax'\ncount = 1\ncommand = ['true']");
    fleet.run("submit job.toml").exits(2).says("job.toml, line 2").says("did you mean `busybox`?");
    fleet.run("wait job").exits(2).says("no job `job`");
    assert_nothing_submitted(&fleet);
}

#[test]
fn a_dry_run_checks_and_writes_nothing() {
    let fleet = Fleet::on_folder();
    fleet.job("job", 7, "true");
    fleet.run("run job.toml --dry-run").exits(0).says("7 tasks");
    assert_nothing_submitted(&fleet);
}

#[test]
fn without_qemu_nothing_is_submitted() {
    let mut fleet = Fleet::on_folder();
    fleet.job("job", 1, "true");
    fleet.set("PATH", "/nonexistent");
    for command in ["run job.toml", "worker --name a --state-dir a", "doctor"] {
        fleet.run(command).exits(4).says("apt-get install qemu-system-x86");
    }
    assert_nothing_submitted(&fleet);
}

#[test]
fn only_commands_that_may_set_a_bucket_up_do() {
    let fleet = Fleet::without_template("bucket", Vec::new());
    fleet.job("job", 1, "true");
    for command in [
        "run job.toml",
        "jobs",
        "status",
        "health",
        "worker --name a --state-dir a",
        "cell recover",
    ] {
        fleet.run(command).exits(4).says("the folder does not exist");
    }
    assert!(!fleet.path("bucket").exists());
    fleet.run("jobs --bucket s3://me:hunter2@host").exits(2).says("not a bucket");
}

#[test]
fn a_new_user_is_told_where_to_begin() {
    let mut fleet = Fleet::without_template("bucket", Vec::new());
    fleet.unset("HOLDFAST_BUCKET");
    fleet.set("XDG_DATA_HOME", &fleet.path("data").display().to_string());
    for command in
        ["status", "workers", "health", "wait job", "sandbox create --template t", "drain a"]
    {
        fleet.run(command).exits(4).says("begin with `holdfast template build`");
    }
    for command in ["jobs", "cells", "sandbox list", "service list", "config list", "usage"] {
        fleet.run(command).exits(0);
    }
    assert!(!fleet.path("data/holdfast/bucket").exists());

    fleet.run("config set app key value").exits(0);
    fleet.run("cordon defualt/a").exits(2).says("no cell `defualt`");
    fleet.run("workers --cell defualt").says("no cell `defualt`");
}

#[test]
fn wrong_credentials_and_an_unreachable_bucket_name_the_setting() {
    let Some(mut fleet) = Fleet::on_minio() else { return };
    fleet.job("job", 1, "true");
    let commands = ["submit job.toml", "planner", "worker --name a --state-dir a"];
    fleet.set("AWS_SECRET_ACCESS_KEY", "not-the-password");
    for command in commands {
        assert!(
            !fleet
                .run(command)
                .exits(4)
                .says("AWS_SECRET_ACCESS_KEY")
                .text()
                .contains("not-the-password")
        );
    }
    fleet.minio().stop();
    for command in commands {
        fleet.run(command).exits(4).says("AWS_ENDPOINT_URL");
    }
}
