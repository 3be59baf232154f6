//! Container images, as a template and as each task's own.

use std::fs;

use holdfast_end_to_end::{Fleet, eventually, files_below};
use rig::Registry;
use rig::oci::{Image, Layer};

use crate::column;

/// The sizes of the files at any depth below a folder.
fn sizes(fleet: &Fleet, folder: &str) -> Vec<u64> {
    let files = files_below(&fleet.path(folder)).into_iter();
    files.filter_map(|file| Some(fs::metadata(fleet.path(folder).join(file)).ok()?.len())).collect()
}

#[test]
fn images_from_a_registry_run_as_they_would_under_docker() {
    let Some(registry) = Registry::start_with_login() else { return };
    let base = Layer::busybox()
        .file("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1234:99::/home/app:/bin/sh\n")
        .file("etc/deleted", "");
    let top = Layer::new().whiteout("etc/deleted").folder("srv").owner(1234, 99);
    let report = r#"echo "$(id -u):$(id -g) $HOME $PWD $GREETING $0"; ls /etc | grep deleted
                    touch here && ! touch /etc/there 2>/dev/null"#;
    let app = Image::new([base, top]).env("GREETING", "hello").user("app").workdir("/srv");
    let app = registry.push(&app.entrypoint(&["sh", "-c", report]).cmd(&["default"]), "app:1");
    let binary = fs::read(rig::busybox_root().join("bin/busybox")).unwrap();
    let scratch = Image::new([Layer::new().file("echo", binary).mode(0o755)]);
    let scratch = registry.push(&scratch.entrypoint(&["/echo"]).cmd(&["alone"]), "scratch:1");

    let mut fleet = Fleet::without_template("bucket", Vec::new());
    fleet.write("tasks.csv", format!("image\n{app}\n{scratch}\n"));
    fleet.write("own.toml", "name='own'\nimage='{{image}}'\ntasks='tasks.csv'\nmemory='128MiB'");
    fleet.set("DOCKER_CONFIG", "nowhere");
    fleet.run("submit own.toml").exits(2).says("docker login");
    fleet.set("DOCKER_CONFIG", registry.docker_config().to_str().unwrap());
    fleet.run("submit own.toml").exits(0);
    fleet.run(&format!("template build app --from {app}")).exits(0);
    fleet.run("template show app").exits(0).says("GREETING=hello");

    // The digests are pinned, so neither a worker nor a resumed `run` needs the registry.
    drop(registry);
    fleet.run("run own.toml").exits(0);
    let rows = fleet.results("own");
    assert_eq!(column(&rows, "stdout"), ["1234:99 /home/app /srv hello default\n", "alone\n"]);
    assert!(column(&rows, "image")[0].starts_with(&format!("{app}@sha256:")), "{rows:?}");

    fleet.write(
        "named.toml",
        "name='named'\ntemplate='app'\ncount=1\ncommand=['given']\nmemory='128MiB'",
    );
    fleet.run("run named.toml").exits(0);
    assert_eq!(column(&fleet.results("named"), "stdout"), ["1234:99 /home/app /srv hello given\n"]);
}

#[test]
fn twenty_images_on_one_base_pass_through_a_small_cache_with_one_boot_a_worker() {
    const OWN_BYTES: u64 = 4 << 20;
    let mut fleet = Fleet::without_template("bucket", Vec::new());
    fleet.shares_a_snapshot = false;
    for number in 0..20 {
        let own = Layer::new()
            .file("name", number.to_string())
            .file("bulk", vec![number; OWN_BYTES as usize]);
        Image::new([Layer::busybox(), own]).write(&fleet.path("layout"), &format!("v{number}"));
    }
    let settings = "image = 'layout:v{{index}}'\ncount = 20\ncommand = ['cat', '/name']";
    fleet.write("many.toml", format!("name = 'many'\n{settings}\nmemory = '128MiB'"));
    fleet.run("submit many.toml").exits(0);
    // The kernel, its modules, the base, and a layer for each.
    let stored = sizes(&fleet, "bucket/blobs/parts");
    assert_eq!(stored.len(), 3 + 20);

    let limit = (stored.iter().sum::<u64>() - 16 * OWN_BYTES) >> 20;
    let workers = ["a", "b"].map(|name| {
        fleet.start(&format!(
            "worker --name {name} --state-dir {name} --cpus 1 --cache-size {limit}MiB"
        ))
    });
    let (_planner, mut wait) = (fleet.start("planner"), fleet.start("wait many"));
    eventually("the job to finish", || {
        let cached = ["a/cache", "b/cache"].map(|folder| sizes(&fleet, folder).iter().sum::<u64>());
        assert!(cached.iter().all(|&bytes| bytes <= limit << 20), "{cached:?}");
        wait.has_ended()
    });
    wait.finish().exits(0);
    let rows = fleet.results("many");
    assert_eq!(column(&rows, "stdout"), column(&rows, "task"));
    for (name, worker) in ["a", "b"].into_iter().zip(workers) {
        let did_work = column(&rows, "worker").contains(&name.to_owned());
        assert_eq!(worker.log().matches("booting").count(), usize::from(did_work), "{name}");
    }

    fleet.run("remove many").exits(0);
    assert_eq!(sizes(&fleet, "bucket/blobs"), [0; 0]);
}

#[test]
fn a_build_step_becomes_a_layer_and_is_run_once() {
    let fleet = Fleet::on_folder();
    let step = [
        "--network",
        "none",
        "--run",
        "echo building; mkdir /opt; date +%s%N >/opt/made; rm /bin/vi",
    ];
    fleet.build_template("built", &step).exits(0).says("building");
    let again = fleet.build_template("built", &step).exits(0).says("unchanged");
    assert!(!again.text().contains("building"));
    fleet
        .build_template("built", &["--network", "none", "--run", "exit 3"])
        .exits(1)
        .says("code 3");

    let command = "command = ['sh', '-c', 'test -s /opt/made && ! test -e /bin/vi']";
    fleet.write(
        "job.toml",
        format!("name='job'\ntemplate='built'\ncount=1\nmemory='128MiB'\n{command}"),
    );
    fleet.run("run job.toml").exits(0);

    let parts = || sizes(&fleet, "bucket/blobs/parts").len();
    assert_eq!(parts(), 4);
    fleet.run("template remove built").exits(0);
    let listed = fleet.run("template list --json").exits(0).json();
    assert_eq!((column(&listed, "template"), parts()), (vec!["busybox".to_owned()], 3));
    fleet.run("template show built").exits(2).says("no template `built`");
}

#[test]
fn an_image_that_leaves_a_task_nothing_to_run_is_refused_at_submit() {
    let fleet = Fleet::without_template("bucket", Vec::new());
    Image::new([Layer::new().file("data", "")]).write(&fleet.path("layout"), "v1");
    fleet.write("job.toml", "name = 'job'\nimage = 'layout'\ncount = 1");
    fleet.run("submit job.toml").exits(2).says("task `0` has no command");
    assert!(!fleet.path("bucket/jobs/job").exists());
}

#[test]
fn a_finished_job_does_not_stand_in_for_one_whose_image_has_changed() {
    let fleet = Fleet::without_template("bucket", Vec::new());
    let build = |text| Image::new([Layer::new().file("data", text)]).write(&fleet.path(text), "v1");
    ["first", "second"].into_iter().for_each(|text| _ = build(text));
    let point_at = |layout| {
        _ = fs::remove_file(fleet.path("layout"));
        std::os::unix::fs::symlink(layout, fleet.path("layout")).unwrap();
    };
    point_at("first");
    fleet.write("job.toml", "name = 'job'\nimage = 'layout'\ncount = 1\ncommand = ['run']");
    fleet.run("run job.toml --cpus 1 --memory 512MiB").exits(2).says("this machine offers");
    fleet.run("run job.toml --cache-size 1MiB").exits(2).says("--cache-size");

    fleet.run("cancel job").exits(0);
    fleet.run("submit job.toml").exits(0).says("already submitted");
    point_at("second");
    fleet.run("submit job.toml").exits(2).says("another image under layout");
}
