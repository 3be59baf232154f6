//! A job's local files, packed for its guests.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use holdfast_templates::pack_inputs;
use tempfile::tempdir;

use crate::packed::{Packed, assert_bad_input, run};

fn write(path: &Path, content: &str, mode: u32) {
    fs::write(path, content).expect("write a file");
    fs::set_permissions(path, Permissions::from_mode(mode)).expect("set a mode");
}

#[test]
fn inputs_are_numbered_and_readable_by_all() {
    let folder = tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    fs::create_dir_all(at("private/empty")).unwrap();
    fs::set_permissions(at("private"), Permissions::from_mode(0o700)).unwrap();
    write(&at("private/tool"), "tool", 0o4700);
    write(&at("private/.wh.data"), "data", 0o600);
    symlink("tool", at("private/alias")).unwrap();
    symlink("private/.wh.data", at("link")).unwrap();
    let pack = || Packed::by(|out| pack_inputs(&[at("link"), at("private")], out)).unwrap();

    let packed = pack();
    for (path, mode) in [
        ("/0", 0o100_644),
        ("/1", 0o040_755),
        ("/1/empty", 0o040_755),
        ("/1/tool", 0o100_755),
        ("/1/.wh.data", 0o100_644),
        ("/1/alias", 0o120_777),
    ] {
        assert_eq!(packed.mode(path), mode, "{path}");
    }
    assert_eq!(fs::read(packed.extract().join("0")).unwrap(), b"data");

    write(&at("private/tool"), "tool", 0o755);
    assert_eq!(pack().digest(), packed.digest());
    write(&at("private/tool"), "tooL", 0o755);
    assert_ne!(pack().digest(), packed.digest());
}

#[test]
fn an_input_has_to_be_a_file_or_a_folder() {
    let folder = tempdir().unwrap();
    run(Command::new("mkfifo").arg(folder.path().join("pipe")));
    for (name, cause) in [("missing", "cannot read"), ("pipe", "neither a file nor a folder")] {
        assert_bad_input(Packed::by(|out| pack_inputs(&[folder.path().join(name)], out)), cause);
    }
}
