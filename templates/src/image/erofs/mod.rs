//! Writes a tree as an EROFS image: uncompressed, since guests read it under emulation.
//!
//! ```text
//! │ superblock, inodes │ inodes │ … │ the whole blocks of each file and listing │
//! ```
//!
//! An inode is followed by its extended attributes and, if it fits in the same block, by the last
//! part of its data, so a small file takes no block of its own. An inode's number is its offset
//! divided by 32. Nothing depends on the order in which the tree was filled.

mod inode;
mod listing;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;

use self::inode::Inode;
use super::FILE_TIME;
use super::node::{Kind, Node, NodeId};
use super::tree::{ROOT, Tree};
use crate::Result;
use crate::error::IoContext;

const BLOCK_BYTES: u64 = 4_096;
const SLOT_BYTES: u64 = 32;
const SUPERBLOCK_START: u64 = 1_024;
const SUPERBLOCK_BYTES: u64 = 128;
const MAGIC: u32 = 0xe0f5_e1e2;
/// Says that an inode's time is that of its last modification.
const FEATURE_MTIME: u32 = 2;

/// Large enough that system calls cost little beside the copying.
const BUFFER_BYTES: u64 = 64 * BLOCK_BYTES;

/// Fills the empty `file`, which will be `name`.
pub(super) fn write(tree: &Tree, file: &File, name: &Path) -> Result<()> {
    let nodes = tree.nodes();
    let (order, mut inodes) = gather(nodes);
    let blocks = place(&order, &mut inodes);
    file.set_len(blocks * BLOCK_BYTES).writing(name)?;

    let mut buffer = vec![0; BUFFER_BYTES as usize];
    // overlayfs tells its layers apart by their ids, and a random one would make equal images differ.
    let mut identity = blake3::Hasher::new();
    for (serial, &id) in (1..).zip(&order) {
        let inode = &inodes[id];
        let listing;
        let (mut data, source): (Box<dyn Read>, &Path) = match &nodes[id].kind {
            Kind::File(content) => (content.open().reading(content.name())?, content.name()),
            Kind::Folder(folder) => {
                listing = listing::encode(folder, id, inode.parent, |id| {
                    (inodes[id].number(), &nodes[id].kind)
                });
                (Box::new(listing.as_slice()), name)
            }
            Kind::Symlink(target) => (Box::new(target.as_os_str().as_encoded_bytes()), name),
            Kind::Fifo | Kind::Whiteout => (Box::new(std::io::empty()), name),
        };
        let in_blocks = inode.bytes - inode.tail_bytes;
        for done in (0..in_blocks).step_by(buffer.len()) {
            let part = &mut buffer[..BUFFER_BYTES.min(in_blocks - done) as usize];
            data.read_exact(part).reading(source)?;
            file.write_all_at(part, inode.first_block * BLOCK_BYTES + done).writing(name)?;
        }
        let tail = &mut buffer[..inode.tail_bytes as usize];
        data.read_exact(tail).reading(source)?;
        let record = [&inode.encode(&nodes[id], serial), &*tail].concat();
        identity.update(&record);
        file.write_all_at(&record, inode.offset).writing(name)?;
    }
    let superblock = superblock(&inodes[ROOT], order.len(), blocks, identity.finalize());
    file.write_all_at(&superblock, SUPERBLOCK_START).writing(name)
}

/// The nodes that have a name, folder by folder from the root, and an inode for every id.
fn gather(nodes: &[Node]) -> (Vec<NodeId>, Vec<Inode>) {
    let mut inodes: Vec<Inode> = nodes.iter().map(|node| Inode::new(node, nodes)).collect();
    let mut order = vec![ROOT];
    // The root's `..` stands in for its name.
    inodes[ROOT].links = 1;
    let mut next = 0;
    while let Some(&id) = order.get(next) {
        next += 1;
        let Kind::Folder(folder) = &nodes[id].kind else { continue };
        inodes[id].links += 1;
        for &child in folder.children.values() {
            if inodes[child].links == 0 {
                order.push(child);
            }
            inodes[child].links += 1;
            inodes[child].parent = id;
            inodes[id].links += u32::from(matches!(nodes[child].kind, Kind::Folder(_)));
        }
    }
    (order, inodes)
}

/// Gives each inode, and then its data, a place. Returns the image's size in blocks.
fn place(order: &[NodeId], inodes: &mut [Inode]) -> u64 {
    let first = SUPERBLOCK_START + SUPERBLOCK_BYTES;
    // The free ends of blocks, as length and offset. Each inode takes the tightest that fits.
    let mut gaps = BTreeSet::from([(BLOCK_BYTES - first, first)]);
    let mut blocks = 1;
    for &id in order {
        let needed = inodes[id].record_bytes().next_multiple_of(SLOT_BYTES);
        let (free, offset) = gaps.range((needed, 0)..).next().copied().unwrap_or_else(|| {
            blocks += 1;
            (BLOCK_BYTES, (blocks - 1) * BLOCK_BYTES)
        });
        gaps.remove(&(free, offset));
        gaps.insert((free - needed, offset + needed));
        inodes[id].offset = offset;
    }
    for &id in order {
        let inode = &mut inodes[id];
        if inode.bytes > inode.tail_bytes {
            inode.first_block = blocks;
            blocks += (inode.bytes - inode.tail_bytes).div_ceil(BLOCK_BYTES);
        }
    }
    blocks
}

/// The narrow fields suffice: the root is placed first, and 32 bits of blocks are 16 TiB.
fn superblock(root: &Inode, inodes: usize, blocks: u64, identity: blake3::Hash) -> Vec<u8> {
    [
        &MAGIC.to_le_bytes()[..],
        &[0; 4], // No checksum.
        &FEATURE_MTIME.to_le_bytes(),
        &[BLOCK_BYTES.ilog2() as u8, 0],
        &(root.number() as u16).to_le_bytes(),
        &(inodes as u64).to_le_bytes(),
        &FILE_TIME.as_secs().to_le_bytes(),
        &FILE_TIME.subsec_nanos().to_le_bytes(),
        &(blocks as u32).to_le_bytes(),
        &[0; 8], // Inodes are counted from block 0, and share no attributes.
        &identity.as_bytes()[..16],
    ]
    .concat()
}
