//! One boot for all tests. Workers start with a snapshot of the guest that most of them use, as if
//! they had run before. The worker inside a command still boots its own.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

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

/// Does nothing to a state folder that has been used.
pub(crate) fn put_into(state_dir: &Path) {
    if !state_dir.exists() {
        let (folder, name) =
            (state_dir.join(IN_STATE_FOLDER), SHARED.file_name().expect("have a name"));
        fs::create_dir_all(&folder)
            .and_then(|()| symlink(&*SHARED, folder.join(name)))
            .expect("link the snapshot");
    }
}
