//! A file system under construction.
//!
//! Names exist only here, in memory, and are resolved as the guest would. The host never creates
//! or follows one, so no source can write outside its image, and owners need no privilege.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use super::limits::{self, Usage, bad_path};
use super::node::{Attributes, Content, Folder, Kind, Node, NodeId};
use crate::Result;
use crate::error::{IoContext, excerpt};
use crate::spool::Spool;

pub(super) const ROOT: NodeId = 0;

/// The names that one path may lead through, with those in links: four times the deepest path.
const MAX_STEPS: usize = 1_024;

/// What Docker gives a folder that a layer uses and does not list.
const IMPLIED: Attributes = Attributes::root(0o755);

pub(crate) struct Tree {
    /// A node that was replaced stays here, but no folder leads to it.
    nodes: Vec<Node>,
    spool: Spool,
    usage: Usage,
}

impl Tree {
    pub(super) fn new(spool: Spool) -> Self {
        let root = Node { kind: Kind::Folder(Folder::default()), attributes: IMPLIED };
        Self { nodes: vec![root], spool, usage: Usage::default() }
    }

    pub(super) fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub(super) fn is_empty(&self) -> bool {
        self.nodes.len() == 1
    }

    /// What `path` leads to in the guest.
    pub(super) fn get(&self, path: &Path) -> Option<&Node> {
        Some(&self.nodes[self.find(&self.resolve(path).ok()?)?])
    }

    /// Calls `visitor` with everything under the folder `id`, which is at `path`.
    pub(super) fn visit(&self, id: NodeId, path: &Path, visitor: &mut impl FnMut(&Path, NodeId)) {
        let Kind::Folder(folder) = &self.nodes[id].kind else { return };
        for (name, &child) in &folder.children {
            let path = path.join(name);
            visitor(&path, child);
            self.visit(child, &path, visitor);
        }
    }

    /// Puts `kind` in place of what is at `path`.
    pub(super) fn add(&mut self, path: &Path, kind: Kind, attributes: Attributes) -> Result<()> {
        let mut node = Node { kind, attributes };
        match &node.kind {
            Kind::File(Content::Host { bytes, .. }) => self.usage.add_content(*bytes)?,
            Kind::Symlink(target) => {
                limits::check_target(path, target)?;
                self.usage.add_text(target.as_os_str().len())?;
                node.attributes.mode = 0o777;
            }
            _ => {}
        }
        self.nodes.push(node);
        self.link(path, self.nodes.len() - 1)
    }

    /// Adds a folder, or gives the one that is there new attributes.
    pub(super) fn add_folder(&mut self, path: &Path, attributes: Attributes) -> Result<()> {
        let opaque = match self.find(&self.locate(path)?).map(|id| &mut self.nodes[id]) {
            Some(Node { kind: Kind::Folder(_), attributes: old }) => {
                *old = attributes;
                return self.skip_entry();
            }
            old => matches!(old, Some(Node { kind: Kind::Whiteout, .. })),
        };
        self.add(path, Kind::Folder(Folder { opaque, ..Folder::default() }), attributes)
    }

    /// Adds a file of exactly `bytes` bytes.
    pub(super) fn add_file(
        &mut self,
        path: &Path,
        attributes: Attributes,
        bytes: u64,
        content: impl Read,
    ) -> Result<()> {
        self.usage.add_content(bytes)?;
        let name = PathBuf::from(excerpt(&path.to_string_lossy()));
        let extent = self.spool.add(content.take(bytes), &name)?;
        if extent.length() < bytes {
            return Err(io::ErrorKind::UnexpectedEof.into()).reading(&name);
        }
        self.add(path, Kind::File(Content::Spooled(extent)), attributes)
    }

    pub(super) fn add_hard_link(&mut self, path: &Path, to: &Path) -> Result<()> {
        match self.find(&self.locate(to)?) {
            Some(id) if !matches!(self.nodes[id].kind, Kind::Folder(_)) => self.link(path, id),
            _ => {
                let why = format!("is a hard link to {to:?}, which is no earlier file beside it");
                Err(bad_path(path, &why))
            }
        }
    }

    /// Hides `path` of the layers below. What this layer has there, earlier or later, stays.
    pub(super) fn add_whiteout(&mut self, path: &Path) -> Result<()> {
        match self.find(&self.locate(path)?).map(|id| &mut self.nodes[id].kind) {
            None => return self.add(path, Kind::Whiteout, Attributes::root(0)),
            Some(Kind::Folder(folder)) => folder.opaque = true,
            Some(_) => {}
        }
        self.skip_entry()
    }

    /// Hides what the layers below have in `folder`.
    pub(super) fn make_opaque(&mut self, folder: &Path) -> Result<()> {
        // The entry that says so lies in the folder, and has to obey the same rules as any other.
        let marker = self.locate(&folder.join("opaque"))?;
        self.make_parents(&marker)?.opaque = true;
        self.skip_entry()
    }

    /// Counts an entry that adds nothing, since reading it took time.
    pub(super) fn skip_entry(&mut self) -> Result<()> {
        self.usage.add_entry()
    }

    /// Gives the file `id` other bytes, under all of its names.
    pub(super) fn rewrite(&mut self, id: NodeId, content: impl Read, name: &Path) -> Result<()> {
        self.nodes[id].kind = Kind::File(Content::Spooled(self.spool.add(content, name)?));
        Ok(())
    }

    pub(super) fn set_all_times(&mut self, modified: Duration) {
        self.nodes.iter_mut().for_each(|node| node.attributes.modified = modified);
    }

    fn link(&mut self, path: &Path, id: NodeId) -> Result<()> {
        let place = self.locate(path)?;
        let name = place.file_name().ok_or_else(|| bad_path(path, "is the root, but no folder"))?;
        self.usage.add_entry()?;
        self.usage.add_text(name.len())?;
        self.make_parents(&place)?.children.insert(name.to_owned(), id);
        Ok(())
    }

    /// The folder that holds `place`, a path without links.
    fn make_parents(&mut self, place: &Path) -> Result<&mut Folder> {
        let mut id = ROOT;
        for name in place.parent().into_iter().flatten() {
            id = match self.child(id, name) {
                Some(child) if !matches!(self.nodes[child].kind, Kind::Whiteout) => child,
                whiteout => {
                    self.usage.add_entry()?;
                    self.usage.add_text(name.len())?;
                    let child = self.nodes.len();
                    self.folder(id, place)?.children.insert(name.to_owned(), child);
                    let folder = Folder { opaque: whiteout.is_some(), ..Folder::default() };
                    self.nodes.push(Node { kind: Kind::Folder(folder), attributes: IMPLIED });
                    child
                }
            };
        }
        self.folder(id, place)
    }

    fn folder(&mut self, id: NodeId, for_place: &Path) -> Result<&mut Folder> {
        match &mut self.nodes[id].kind {
            Kind::Folder(folder) => Ok(folder),
            _ => Err(bad_path(for_place, "is inside a file")),
        }
    }

    fn child(&self, id: NodeId, name: &OsStr) -> Option<NodeId> {
        let Kind::Folder(folder) = &self.nodes[id].kind else { return None };
        folder.children.get(name).copied()
    }

    /// The node at `place`, a path without links.
    fn find(&self, place: &Path) -> Option<NodeId> {
        place.iter().try_fold(ROOT, |id, name| self.child(id, name))
    }

    /// Where an entry named `path` belongs: links are followed in all but its last part.
    fn locate(&self, path: &Path) -> Result<PathBuf> {
        limits::check_path(path)?;
        if path.components().any(|part| part == Component::ParentDir) {
            return Err(bad_path(path, "has `..` in its path"));
        }
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Ok(PathBuf::new());
        };
        let place = self.resolve(parent)?.join(name);
        limits::check_path(&place)?;
        Ok(place)
    }

    /// Follows every link in `path` as the guest would, where `..` stops at the root.
    fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let mut remaining: Vec<Component> = path.components().rev().collect();
        let mut resolved: Vec<(&OsStr, Option<NodeId>)> = Vec::new();
        let mut steps = remaining.len();
        while let Some(part) = remaining.pop() {
            match part {
                Component::RootDir => resolved.clear(),
                Component::ParentDir => _ = resolved.pop(),
                Component::CurDir | Component::Prefix(_) => {}
                Component::Normal(name) => {
                    let parent = resolved.last().map_or(Some(ROOT), |(_, id)| *id);
                    let id = parent.and_then(|parent| self.child(parent, name));
                    let Some(Kind::Symlink(target)) = id.map(|id| &self.nodes[id].kind) else {
                        resolved.push((name, id));
                        continue;
                    };
                    steps += target.components().count();
                    if steps > MAX_STEPS {
                        return Err(bad_path(path, "leads through a loop of symbolic links"));
                    }
                    remaining.extend(target.components().rev());
                }
            }
        }
        Ok(resolved.into_iter().map(|(name, _)| name).collect())
    }
}
