//! Images as Docker would run them: layers, users and working folders.

use std::fs;

use holdfast_sandbox::{Command, Ending, Inputs, Machine};
use rig::oci::Layer;

use crate::host::{Host, busybox, command, pack, shell, success};

#[tokio::test]
async fn images_of_any_number_of_layers_share_one_snapshot() {
    let (host, dir) = (Host::new(|_| ()), tempfile::tempdir().unwrap());
    let pack = |layer: Layer| pack(dir.path(), &layer.tar());
    let again = pack(Layer::new().file("twice", "upper\n"));
    let mut layers = vec![rig::busybox_image(), again.clone()];
    layers.push(pack(Layer::new().file("gone", "").file("shut/old", "").file("twice", "lower\n")));
    layers.extend(
        (0..130).map(|n| {
            pack(Layer::new().file(&format!("all/{n}"), "").file("top", format!("{n}\n")))
        }),
    );
    layers.extend([pack(Layer::new().whiteout("gone").opaque("shut").file("shut/new", "")), again]);
    let script = "test ! -e /gone; ls /shut; cat /twice /top; ls /all | wc -l; mv /all /renamed";
    let exit = host.run_on(&Machine { layers, ..busybox() }, shell(script)).await.unwrap();
    assert_eq!(success(&exit), "new\nupper\n129\n130\n");

    // Nothing but a program, and something else wherever the agent needs room.
    let busybox_program = fs::read(rig::busybox_root().join("bin/busybox")).unwrap();
    let scratch = Layer::new().file("cat", &busybox_program).mode(0o755).file("proc", "");
    let scratch = scratch.symlink("tmp", "/nowhere").symlink("etc/hostname", "/nowhere");
    let scratch = scratch.folder("etc/resolv.conf").symlink("etc/passwd", "/dev/zero");
    let machine = Machine { layers: vec![pack(scratch)], disk_mib: 1 << 20, ..busybox() };
    let exit = host.run_on(&machine, command(&["/cat", "/etc/hostname"])).await.unwrap();
    assert!(success(&exit).starts_with("sandbox-"));

    let image = dir.path().join("inputs");
    templates::pack_inputs(&[rig::busybox_root().join("bin/busybox")], &image).unwrap();
    let inputs = Some(Inputs { image, places: vec!["/bin/echo".into()] });
    let machine = Machine { layers: Vec::new(), ..busybox() };
    let exit = host.run_on(&machine, Command { inputs, ..command(&["echo", "none"]) }).await;
    assert_eq!(success(&exit.unwrap()), "none\n");

    assert_eq!(fs::read_dir(host.config.dir.join("snapshots")).unwrap().count(), 1);
}

#[tokio::test]
async fn a_command_runs_as_the_images_user_in_its_working_folder() {
    let (host, dir) = (Host::shared(), tempfile::tempdir().unwrap());
    let accounts = Layer::new()
        .file("etc/passwd", "root:x:0:0::/root:\napp:x:1000:100::/home/app:\n")
        .file("etc/group", "users:x:100:\naudio:x:29:app\n")
        .file("etc/hosts", "10.0.0.7 database")
        .file("opt/bin/greet", "#!/bin/sh\necho hello")
        .mode(0o755);
    let machine = Machine {
        layers: vec![rig::busybox_image(), pack(dir.path(), &accounts.tar())],
        env: [("PATH".into(), "/opt/bin:/bin".into())].into(),
        user: Some("app".into()),
        workdir: Some("/srv/app".into()),
        ..busybox()
    };
    let script = r#"
        echo $(id -u) $(id -G) $HOME $(pwd) > /dev/stdout
        grep -c database /etc/hosts 2> /dev/stderr
        grep CapEff /proc/self/status | cut -f2
        echo more >> new/note; cat /dev/stdin new/note; mv new old
        touch /bin/mine 2> /dev/null || echo refused
    "#;
    let files = [("new/note".into(), b"note ".into())].into();
    let exit =
        host.run_on(&machine, Command { files, stdin: b"in ".into(), ..shell(script) }).await;
    let expected = "1000 100 29 /home/app /srv/app\n1\n0000000000000000\nin note more\nrefused\n";
    assert_eq!(success(&exit.unwrap()), expected);

    let script = "echo $(id -u) $(id -G) $HOME $(pwd) $(greet)";
    let (user, workdir) = (Some("7:audio".into()), Some("sub".into()));
    let exit = host.run_on(&machine, Command { user, workdir, ..shell(script) }).await;
    assert_eq!(success(&exit.unwrap()), "7 29 / /srv/app/sub hello\n");

    let stranger = Command { user: Some("stranger".into()), ..command(&["greet"]) };
    let ending = host.run_on(&machine, stranger).await.unwrap().ending;
    assert!(matches!(&ending, Ending::NotRunnable(text) if text.contains("no user `stranger`")));
}
