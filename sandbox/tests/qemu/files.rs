//! Files on their way in and out.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, symlink};
use std::time::Duration;

use holdfast_sandbox::{Collect, Command, Ending, Inputs, Machine};
use rig::oci::Layer;

use crate::host::{Host, busybox, collected, collecting, pack, shell, success, until};

#[tokio::test]
async fn inputs_are_the_users_own_and_come_back_exactly() {
    let (host, dir) = (Host::shared(), tempfile::tempdir().unwrap());
    let [large, folder, image] = ["large", "folder", "image"].map(|name| dir.path().join(name));
    // More than the guest's RAM has room for, and not a whole number of any block.
    let mut noise = blake3::Hasher::new().finalize_xof().take((100 << 20) + 1);
    std::io::copy(&mut noise, &mut File::create(&large).unwrap()).unwrap();
    fs::create_dir_all(folder.join("sub")).unwrap();
    fs::write(folder.join("sub/text"), "from the host\n").unwrap();
    symlink("sub//text", folder.join("link")).unwrap();
    templates::pack_inputs(&[large.clone(), folder], &image).unwrap();

    let inputs = Some(Inputs { image, places: vec!["/data/large".into(), ".".into()] });
    let script = "echo from the task >> link; mv /data/large /data/moved; mkfifo sub/pipe";
    let (user, workdir) = (Some("1000".into()), Some("/work".into()));
    let command = Command { inputs, user, workdir, ..collecting(&["/data/*", "*"], script) };
    let exit = host.run(command.clone()).await;
    success(&exit);
    let mut files = collected(&exit);
    assert!(files.remove("data/moved").unwrap() == fs::read(large).unwrap());
    let expected =
        [("link", "sub//text"), ("sub", ""), ("sub/text", "from the host\nfrom the task\n")];
    assert_eq!(files, BTreeMap::from(expected.map(|(name, text)| (name.into(), text.into()))));

    let ending = host.run_on(&Machine { disk_mib: 64, ..busybox() }, command).await.unwrap().ending;
    assert!(matches!(&ending, Ending::NotRunnable(text) if text.contains("`disk`")), "{ending}");
}

#[tokio::test]
async fn no_match_is_no_trouble_but_a_file_over_the_limit_is() {
    let host = Host::shared();
    let exit = host.run(collecting(&["nothing*"], ":")).await;
    assert_eq!((exit.files, exit.files_trouble), (None, None));

    let long = "n".repeat(200);
    let script = format!("cd /tmp; truncate -s 11G huge; ln -s {long}/{long} {long}");
    let exit = host.run(collecting(&["tmp/*"], &script)).await;
    assert_eq!(collected(&exit), [(format!("tmp/{long}"), format!("{long}/{long}").into())].into());
    assert!(exit.files_trouble.unwrap().contains("`tmp/huge`: over the limit of 10240 MiB"));
}

#[tokio::test]
async fn files_wait_for_the_next_daemon() {
    let host = Host::shared();
    let command = collecting(&["result"], "echo kept > result; echo up; sleep 1000");
    let id = host.abandon(Command { timeout: Duration::from_secs(3), ..command }).await;
    let disk = File::open(host.folder(&id).join("files.tar")).unwrap();
    until(|| disk.metadata().unwrap().blocks() > 0).await;

    let exit = host.adopt(&id).await.unwrap();
    assert_eq!(exit.ending, Ending::TimedOut);
    assert_eq!(host.adopt(&id).await.unwrap(), exit);
    assert_eq!(collected(&exit), [("result".into(), b"kept\n".into())].into());
    assert_eq!(exit.files.unwrap().metadata().unwrap().len(), 2048);
}

#[tokio::test]
async fn changes_make_a_layer_that_gives_the_same_root() {
    let (host, dir) = (Host::shared(), tempfile::tempdir().unwrap());
    let base = Layer::new().file("t/gone", "").file("t/old/deep/a", "a").file("t/emptied/b", "b");
    let base = pack(dir.path(), &base.file("t/edited", "1").file("t/same", "").tar());
    let mut machine = Machine { layers: vec![rig::busybox_image(), base], ..busybox() };
    let show = "find /t -type f | sort | xargs stat -c '%n %u:%g %a %h %s'; find /t | sort; \
                stat -c %Y /t/new; readlink /t/soft";
    let change = "cd /t; rm gone; mv old moved; rm -r emptied; mkdir emptied; echo 2 >> edited; \
                  echo new > new; chown 12:34 new; chmod 4750 new; touch -d @1234567890 new; \
                  ln new hard; ln -s ./new soft; mkfifo pipe; echo more >> /given/changed";
    let files = ["/given/changed", "/given/unchanged"].map(|path| (path.into(), Vec::new())).into();
    let (collect, workdir) = (Collect::Changes, Some("/made".into()));
    let build = Command { collect, files, workdir, ..shell(&format!("{change}; {show}")) };
    let built = host.run_on(&machine, build).await.unwrap();

    let names: Vec<_> = collected(&built).into_keys().collect();
    let expected = "given given/changed t t/.wh.gone t/.wh.old t/edited t/emptied \
                    t/emptied/.wh..wh..opq t/hard t/moved t/moved/.wh..wh..opq t/moved/deep \
                    t/moved/deep/a t/new t/pipe t/soft";
    assert_eq!((names.join(" "), &built.files_trouble), (expected.into(), &None));
    machine.layers.push(pack(dir.path(), &fs::read(built.files.as_ref().unwrap()).unwrap()));
    assert_eq!(success(&host.run_on(&machine, shell(show)).await.unwrap()), success(&built));
}
