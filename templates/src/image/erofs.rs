//! Runs `mkfs.erofs` on a tree, with the modes and owners that the tree recorded.

use std::fs::{self, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::FILE_TIME;
use super::tree::{Kind, Node, Tree};
use crate::error::IoContext;
use crate::{Result, program};

/// Images are told apart by their digests; a random id would only make equal ones differ.
const FILE_SYSTEM_ID: &str = "686f6c64-6661-4374-8000-000000000000";

pub(super) struct Mkfs(Command);

impl Mkfs {
    pub(super) fn find() -> Result<Self> {
        program::find("mkfs.erofs", "erofs-utils").map(Self)
    }

    /// Packs `tree` into a file in `scratch`, uncompressed, since guests read it under emulation.
    pub(super) fn pack(self, tree: &Tree, scratch: &Path) -> Result<PathBuf> {
        let mut command = self.with_access(tree, scratch)?;
        let image = scratch.join("image");
        // No extended attributes: the scratch folder's security labels are not the image's.
        command.args(["-x-1", &format!("-T{FILE_TIME}"), "-U", FILE_SYSTEM_ID]);
        command.arg(&image).arg(tree.root());
        program::run(&mut command, "check the free space on the disk")?;
        Ok(image)
    }

    /// A command that sees the tree's files as the guest should, in the simplest way that works.
    fn with_access(self, tree: &Tree, scratch: &Path) -> Result<Command> {
        let Self(mut mkfs) = self;
        let nodes = || tree.nodes().values();
        let all_roots = nodes().all(|node| (node.access.uid, node.access.gid) == (0, 0));
        let all_usable = nodes().all(|node| usable_mode(node) == node.access.mode);

        // Changing owners fails for root too, in a user namespace that does not map them.
        if rustix::process::geteuid().is_root() && set_owners(tree).is_ok() {
            set_modes(tree, |node| node.access.mode)?;
            return Ok(mkfs);
        }
        if !(all_roots && all_usable) {
            if let Ok(mut fakeroot) = program::find("fakeroot", "fakeroot") {
                let state = scratch.join("fakeroot");
                write_fakeroot_state(tree, &state).writing(&state)?;
                // fakeroot is a shell script that splits the name of its state file.
                fakeroot.current_dir(scratch).args(["-i", "fakeroot", "--"]);
                fakeroot.arg(mkfs.get_program());
                return Ok(fakeroot);
            }
            tracing::warn!(
                "every file in the image will belong to root and be readable by it; \
                 install fakeroot to keep owners and modes exactly"
            );
        }
        set_modes(tree, usable_mode)?;
        mkfs.arg("--all-root");
        Ok(mkfs)
    }
}

/// The node's mode, with what an ordinary user needs in order to pack it and then remove it.
fn usable_mode(node: &Node) -> u32 {
    node.access.mode | if node.kind == Kind::Folder { 0o700 } else { 0o400 }
}

fn set_owners(tree: &Tree) -> io::Result<()> {
    tree.nodes().iter().try_for_each(|(path, Node { access, .. })| {
        lchown(tree.root().join(path), Some(access.uid), Some(access.gid))
    })
}

fn set_modes(tree: &Tree, mode: impl Fn(&Node) -> u32) -> Result<()> {
    for (path, node) in tree.nodes() {
        // chmod follows a link, perhaps out of the tree.
        if !matches!(node.kind, Kind::Symlink(_)) {
            let path = tree.root().join(path);
            fs::set_permissions(&path, Permissions::from_mode(mode(node))).writing(&path)?;
        }
    }
    Ok(())
}

/// Writes what `fakeroot -s` would have saved after setting every mode and owner.
fn write_fakeroot_state(tree: &Tree, state: &Path) -> io::Result<()> {
    let mut out = BufWriter::new(fs::File::create(state)?);
    for (path, Node { access, .. }) in tree.nodes() {
        let real = fs::symlink_metadata(tree.root().join(path))?;
        let (dev, ino, nlink) = (real.dev(), real.ino(), real.nlink());
        let (mode, uid, gid) = (real.mode() & !0o7777 | access.mode, access.uid, access.gid);
        writeln!(
            out,
            "dev={dev:x},ino={ino},mode={mode:o},uid={uid},gid={gid},nlink={nlink},rdev=0"
        )?;
    }
    out.flush()
}
