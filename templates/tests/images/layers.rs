//! What becomes of the entries of an OCI layer.

use std::fs;
use std::process::Command;

use holdfast_templates::pack_layer_tar;
use rig::oci::{Image, Layer};
use tempfile::tempdir;

use crate::packed::{Packed, assert_bad_input, run, saved};

const WHITEOUT: u16 = 0o020_000;
const CAPABILITY: &str = "SCHILY.xattr.security.capability";

fn overlay(name: &str, value: &str) -> (u8, String, Vec<u8>) {
    (4, format!("overlay.{name}"), value.into())
}

#[test]
fn whiteouts_and_opaque_folders_become_those_of_overlayfs() {
    let layer = Layer::new().whiteout("etc/gone").file("var/new", "x").opaque("var").folder("var");
    let packed = Packed::layer(&layer).unwrap();
    assert_eq!(packed.mode("/etc/gone"), WHITEOUT);
    assert_eq!(packed.xattrs("/etc"), [overlay("origin", "")]);
    assert_eq!(packed.xattrs("/var"), [overlay("opaque", "y")]);
    assert!(!fs::read(packed.path()).unwrap().windows(4).any(|bytes| bytes == b".wh."));
}

#[test]
fn a_whiteout_hides_only_the_layers_below_whatever_the_order() {
    let first = Layer::new().whiteout("file").whiteout("listed").whiteout("implied");
    let fill = |layer: Layer| layer.file("file", "x").folder("listed").file("implied/a", "x");
    let last = fill(Layer::new()).whiteout("file").whiteout("listed").whiteout("implied");
    let packed = Packed::layer(&fill(first)).unwrap();
    assert_eq!(packed.digest(), Packed::layer(&last).unwrap().digest());
    assert_eq!(packed.mode("/file"), 0o100_644);
    for folder in ["/listed", "/implied"] {
        assert_eq!(packed.xattrs(folder), [overlay("opaque", "y")]);
    }
}

#[test]
fn a_layer_cannot_set_the_attributes_of_overlayfs() {
    let marked = ["trusted.overlay.opaque", "trusted.overlay.redirect", "user.overlay.opaque"]
        .iter()
        .fold(Layer::new().folder("a"), |layer, name| {
            layer.pax(&format!("SCHILY.xattr.{name}"), "y")
        });
    let plain = Layer::new().folder("a");
    assert_eq!(Packed::layer(&marked).unwrap().digest(), Packed::layer(&plain).unwrap().digest());
}

#[test]
fn owners_modes_times_and_capabilities_are_kept() {
    // Two line feeds, which a reader of extended headers must not take for their end.
    let capability = *b"\x01\0\0\x02\n\n\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
    let layer = Layer::new().file("home/me/short", "x").mode(0o6755).owner(1, 2);
    let layer = layer.pax(CAPABILITY, capability).pax("mtime", "1000000000.25");
    let layer = layer.pax("path", "home/me/tool").pax("uid", "3000000");
    let packed = Packed::layer(&layer.hard_link("twin", "home/me/tool").file("b", "")).unwrap();

    for expected in ["Links: 2", "Uid: 3000000 Gid: 2", "2001-09-09 01:46:40.250000000"] {
        assert!(packed.describe("/twin").contains(expected), "{}", packed.describe("/twin"));
    }
    assert_eq!(packed.mode("/home/me/tool"), 0o106_755);
    assert_eq!(packed.xattrs("/twin"), [(6, "capability".into(), capability.into())]);
    assert!(packed.describe("/b").contains("2023-11-14 22:13:20"));
    assert!(packed.describe("/home/me").contains("Uid: 0 Gid: 0 Access: 0755"));
}

#[test]
fn a_layer_holds_what_umoci_unpacks_from_it() {
    let Some(umoci) = rig::tool("umoci") else { return };
    let long = "long/".repeat(40) + "name";
    let layer = Layer::busybox().folder("usr").folder("usr/lib").symlink("lib", "usr/lib");
    let layer = layer.file("lib/through", "a link").file(&long, "x").symlink("far", &long);
    let layer = layer.file("twice", "old").hard_link("kept", "twice").file("twice", "new");
    let layer = layer.file("was/a/folder", "x").file("was", "now a file").mode(0o400);
    let layer = layer.file("x", "y").pax("path", "line\nfeed é");

    let folder = tempdir().unwrap();
    Image::new([layer.clone()]).write(&folder.path().join("layout"), "a");
    let unpack = ["unpack", "--rootless", "--image", "layout:a", "bundle"];
    run(Command::new(umoci).args(unpack).current_dir(&folder));
    let packed = Packed::layer(&layer).unwrap();
    let roots = [packed.extract(), folder.path().join("bundle/rootfs")];
    run(Command::new("diff").args(["-r", "--no-dereference"]).args(roots));
}

#[test]
fn a_bad_layer_is_refused_with_its_cause() {
    let file = || Layer::new().file("a", "x");
    for (layer, cause) in [
        (Layer::new().hard_link("a", "bin/sh"), "no earlier file"),
        (file().pax("path", "../a"), "has `..`"),
        (file().pax("path", "../.wh.a"), "has `..`"),
        (file().pax("path", "../.wh..wh..opq"), "has `..`"),
        (file().pax("path", "a/.wh..."), "whiteout of no file"),
        (file().pax("path", "a\0b"), "NUL"),
        (file().pax("uid", "4294967295"), "out of range"),
        (file().pax(CAPABILITY, [0; 25]), "invalid security.capability"),
        (file().opaque("a"), "is inside a file"),
    ] {
        assert_bad_input(Packed::layer(&layer), cause);
    }
    let cut = saved(&file().tar()[..1_024]);
    assert_bad_input(Packed::by(|out| pack_layer_tar(cut.path(), out)), "ends too early");
}

#[test]
fn any_order_of_entries_gives_a_sound_image_or_an_error() {
    let names = ["a", "b", "a/a", "a/b", "b/a", "a/b/a"];
    let mut random = blake3::Hasher::new().finalize_xof();
    let mut sound = 0;
    for _ in 0..200 {
        let mut choices = [0; 18];
        random.fill(&mut choices);
        let layer =
            choices.as_chunks().0.iter().fold(Layer::new(), |layer, [kind, path, other]| {
                let [path, other] = [path, other].map(|at| names[usize::from(*at) % names.len()]);
                match kind % 8 {
                    0 => layer.file(path, other),
                    1 => layer.symlink(path, other),
                    2 => layer.symlink(path, &format!("../../{other}")),
                    3 => layer.hard_link(path, other),
                    4 => layer.whiteout(path),
                    5 => layer.opaque(path),
                    _ => layer.folder(path),
                }
            });
        match Packed::layer(&layer) {
            Ok(_) => sound += 1,
            Err(error) => assert!(error.is_bad_input(), "{error}"),
        }
    }
    assert!(sound > 40, "only {sound} layers were valid");
}
