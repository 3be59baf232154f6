//! One boot for all tests. Workers start with a snapshot of the guest that most of them use, as if
//! they had run before.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use bucket_layout::Digest;
use serde_json::Value;

use crate::Fleet;

const IN_STATE_FOLDER: &str = "vms/snapshots";

/// Beside the binaries, since its name stands for them.
static SHARED: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut fleet = Fleet::on_folder();
    fleet.shares_a_snapshot = false;
    let _daemons = fleet.cell(&["a"], 1);
    fleet.job("boot", 1, "true");
    fleet.run("run boot.toml").exits(0);

    let mut taken = fs::read_dir(fleet.path("a").join(IN_STATE_FOLDER)).expect("list snapshots");
    let taken = taken.next().expect("have a snapshot").expect("list snapshots");
    let folder = rig::binary("holdfast").with_file_name("test-snapshots");
    fs::create_dir_all(&folder).expect("create a folder");
    let (draft, shared) = (
        tempfile::NamedTempFile::new_in(&folder).expect("create a file"),
        folder.join(taken.file_name()),
    );
    fs::copy(taken.path(), &draft).expect("copy the snapshot");
    draft.persist(&shared).expect("name the snapshot");
    shared
});

/// To the worker that a command would start, unless that has run before.
pub(crate) fn offer(fleet: &Fleet, arguments: &str) {
    let mut words = arguments.split_whitespace();
    let state_dir = match words.next() {
        Some("worker") => {
            words.skip_while(|&word| word != "--state-dir").nth(1).map(|it| fleet.path(it))
        }
        Some("run") => embedded_state_dir(fleet),
        _ => None,
    };
    state_dir.iter().for_each(|it| put_into(it));
}

/// As `holdfast run` names it. If that changes, tests only get slower.
fn embedded_state_dir(fleet: &Fleet) -> Option<PathBuf> {
    let bucket = fleet.path("bucket").canonicalize().ok()?;
    let marker: Value =
        serde_json::from_slice(&fs::read(bucket.join("holdfast.json")).ok()?).ok()?;
    let place = Digest::of_parts([bucket.as_os_str().as_encoded_bytes(), b"default"]);
    Some(fleet.path(format!("state/holdfast/workers/{}.{place:.8}", marker["fleet"].as_str()?)))
}

fn put_into(state_dir: &Path) {
    if !state_dir.exists() {
        let (folder, name) =
            (state_dir.join(IN_STATE_FOLDER), SHARED.file_name().expect("have a name"));
        fs::create_dir_all(&folder)
            .and_then(|()| symlink(&*SHARED, folder.join(name)))
            .expect("link the snapshot");
    }
}
