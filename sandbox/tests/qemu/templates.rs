//! Booting, warming and snapshotting, and templates on which those fail.

use std::fs;
use std::path::PathBuf;

use holdfast_sandbox::{AccelChoice, Hypervisor, Machine, RunError};
use rig::oci::Layer;
use tokio_util::sync::CancellationToken;

use crate::host::{Host, busybox, pack, shell, success};

/// Leaves a random file, and a server that keeps talking.
fn warmed() -> Machine {
    let line = "head -c16 /dev/urandom | md5sum > /warm; mkfifo /ask; \
                while read word < /ask; do echo noise; echo $word > /answer; done &";
    Machine { warm: Some(line.into()), ..busybox() }
}

#[tokio::test]
async fn the_warm_line_runs_once_even_across_a_restart() {
    let (host, dir) = (Host::new(|_| ()), tempfile::tempdir().unwrap());
    let mut machine = Machine { disk_mib: 100, memory_mib: 96, ..warmed() };
    machine.layers.push(pack(dir.path(), &Layer::new().file("upper", "layer\n").tar()));
    // With nothing cached, every file comes from the clone's own disks.
    let script = "echo 3 > /proc/sys/vm/drop_caches; cat /warm; echo mine > /warm; sync; \
                  echo hi > /ask; until [ -s /answer ]; do :; done; cat /answer /upper";
    let ask = || shell(script);
    let (first, second) = tokio::join!(host.run_on(&machine, ask()), host.run_on(&machine, ask()));
    let restarted = Hypervisor::open(host.config.clone()).unwrap();
    let third = restarted.run("third", &machine, ask(), CancellationToken::new()).await;

    let [first, second, third] = [first, second, third].map(|exit| success(&exit.unwrap()));
    assert!(first.ends_with("-\nhi\nlayer\n") && first == second && first == third, "{first}");

    let size = shell("df -m / | awk 'END { print int($2 / 100 + 0.5) }'");
    let larger = host.run_on(&Machine { disk_mib: 300, ..machine }, size).await;
    assert_eq!(success(&larger.unwrap()), "3\n");
}

#[tokio::test]
async fn cold_boots_warm_every_vm_and_keep_no_snapshot() {
    let (host, machine) = (Host::new(|config| config.cold_boot = true), warmed());
    let run = || host.run_on(&machine, shell("cat /warm"));
    let (first, second) = tokio::join!(run(), run());
    assert_ne!(success(&first.unwrap()), success(&second.unwrap()));
    assert_eq!(fs::read_dir(host.config.dir.join("snapshots")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_broken_template_is_blamed_with_the_cause() {
    let (host, junk) = (Host::shared(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&junk, [7; 1 << 16]).unwrap();
    let on = |layer: PathBuf| Machine { layers: vec![rig::busybox_image(), layer], ..busybox() };
    for (machine, cause) in [
        (Machine { kernel: junk.path().into(), boot_digest: "junk".into(), ..busybox() }, "kernel"),
        (on(junk.path().into()), "mount the image's layer 2"),
        (on("/dev/null".into()), "layer 2, of 0 bytes"),
        (Machine { disk_mib: 63, ..busybox() }, "64 MiB to 1 TiB"),
        (Machine { memory_mib: 8, ..busybox() }, "at least"),
    ] {
        let error = host.run_on(&machine, shell(":")).await.unwrap_err();
        assert!(matches!(&error, RunError::Template(text) if text.contains(cause)), "{error:?}");
    }
    let cold = Machine { warm: Some("echo oops >&2; exit 4".into()), ..busybox() };
    let error = host.run_on(&cold, shell(":")).await.unwrap_err();
    assert!(matches!(&error, RunError::Warm(text) if text.contains("code 4\noops")), "{error:?}");
    let missing = on("/no/such/layer".into());
    assert!(matches!(host.run_on(&missing, shell(":")).await, Err(RunError::Host(_))));
    // The broken image was tried on the snapshot that this one shares.
    assert_eq!(success(&host.run(shell("echo well")).await), "well\n");
}

#[tokio::test]
async fn auto_finds_an_accelerator_that_works() {
    let host = Host::new(|config| config.accel = AccelChoice::Auto);
    let accel = host.hypervisor.accel(&busybox()).await.unwrap();
    let exit = host.run(shell("echo works")).await;
    assert_eq!((exit.accel, &*success(&exit)), (accel, "works\n"));
}
