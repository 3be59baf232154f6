//! An inode in EROFS's extended form, with its extended attributes.

use super::{BLOCK_BYTES, SLOT_BYTES, listing};
use crate::image::node::{Kind, Node, NodeId};
use crate::image::tree::ROOT;

const INODE_BYTES: u64 = 64;
const FORMAT_EXTENDED: u16 = 1;
const FORMAT_INLINE_TAIL: u16 = 2 << 1;

const XATTR_HEADER_BYTES: usize = 12;
// The numbers that stand for the first part of an attribute's name.
const TRUSTED: u8 = 4;
const SECURITY: u8 = 6;

/// What the image says of a node beyond its attributes, and where.
pub(super) struct Inode {
    pub(super) offset: u64,
    pub(super) links: u32,
    pub(super) parent: NodeId,
    /// The length of its data: a file's content, a link's target or a folder's listing.
    pub(super) bytes: u64,
    /// How many of those follow the inode. The others start at `first_block`.
    pub(super) tail_bytes: u64,
    pub(super) first_block: u64,
    xattrs: Vec<u8>,
}

impl Inode {
    /// An inode for `node`, one of `nodes`, that has no place and no links yet.
    pub(super) fn new(node: &Node, nodes: &[Node]) -> Self {
        let bytes = match &node.kind {
            Kind::Folder(folder) => listing::bytes(folder),
            Kind::File(content) => content.bytes(),
            Kind::Symlink(target) => target.as_os_str().len() as u64,
            Kind::Fifo | Kind::Whiteout => 0,
        };
        let xattrs = xattrs(node, nodes);
        let room = BLOCK_BYTES - INODE_BYTES - xattrs.len() as u64;
        let tail_bytes = Some(bytes % BLOCK_BYTES).filter(|tail| *tail <= room).unwrap_or(0);
        Self { offset: 0, links: 0, parent: ROOT, bytes, tail_bytes, first_block: 0, xattrs }
    }

    pub(super) fn number(&self) -> u64 {
        self.offset / SLOT_BYTES
    }

    /// The length of the inode, its attributes and its tail, which share a block.
    pub(super) fn record_bytes(&self) -> u64 {
        INODE_BYTES + self.xattrs.len() as u64 + self.tail_bytes
    }

    /// All that comes before the tail.
    pub(super) fn encode(&self, Node { kind, attributes }: &Node, serial: u32) -> Vec<u8> {
        let format = FORMAT_EXTENDED | if self.tail_bytes > 0 { FORMAT_INLINE_TAIL } else { 0 };
        // In words of four bytes, of which the header counts as one.
        let xattr_count = self.xattrs.len().saturating_sub(XATTR_HEADER_BYTES - 4) / 4;
        let file_type: u16 = match kind {
            Kind::Fifo => 0o010_000,
            Kind::Whiteout => 0o020_000,
            Kind::Folder(_) => 0o040_000,
            Kind::File(_) => 0o100_000,
            Kind::Symlink(_) => 0o120_000,
        };
        [
            &format.to_le_bytes()[..],
            &(xattr_count as u16).to_le_bytes(),
            &(file_type | attributes.mode as u16).to_le_bytes(),
            &[0; 2],
            &self.bytes.to_le_bytes(),
            // A device has its number here, so a whiteout is character device 0:0.
            &(self.first_block as u32).to_le_bytes(),
            &serial.to_le_bytes(),
            &attributes.uid.to_le_bytes(),
            &attributes.gid.to_le_bytes(),
            &attributes.modified.as_secs().to_le_bytes(),
            &attributes.modified.subsec_nanos().to_le_bytes(),
            &self.links.to_le_bytes(),
            &[0; 16],
            &self.xattrs,
        ]
        .concat()
    }
}

fn xattrs(node: &Node, nodes: &[Node]) -> Vec<u8> {
    let mut encoded = Vec::new();
    let mut add = |prefix: u8, name: &str, value: &[u8]| {
        encoded.resize(encoded.len().max(XATTR_HEADER_BYTES), 0);
        encoded.extend([name.len() as u8, prefix]);
        encoded.extend((value.len() as u16).to_le_bytes());
        encoded.extend(name.as_bytes().iter().chain(value));
        encoded.resize(encoded.len().next_multiple_of(4), 0);
    };
    if let Some(capability) = &node.attributes.capability {
        add(SECURITY, "capability", capability);
    }
    if let Kind::Folder(folder) = &node.kind {
        if folder.opaque {
            add(TRUSTED, "overlay.opaque", b"y");
        }
        // Without this mark, overlayfs lists the whiteouts of a folder that only one layer has.
        if folder.children.values().any(|&child| matches!(nodes[child].kind, Kind::Whiteout)) {
            add(TRUSTED, "overlay.origin", b"");
        }
    }
    encoded
}
