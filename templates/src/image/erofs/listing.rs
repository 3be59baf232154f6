//! A folder's data: blocks that each hold some entries and then their names, all in the order of
//! the names' bytes, since the kernel searches by halves.

use super::BLOCK_BYTES;
use crate::image::node::{Folder, Kind, NodeId};
use crate::image::tree::ROOT;

const ENTRY_BYTES: usize = 12;

type Entry<'a> = (&'a [u8], NodeId);

/// The length of what [`encode`] returns, which is needed before inodes have numbers.
pub(super) fn bytes(folder: &Folder) -> u64 {
    encode(folder, ROOT, ROOT, |_| (0, &Kind::Fifo)).len() as u64
}

/// The listing of `folder`, whose id is `own`. `describe` gives a node's inode number and kind.
pub(super) fn encode<'a>(
    folder: &Folder,
    own: NodeId,
    parent: NodeId,
    describe: impl Fn(NodeId) -> (u64, &'a Kind),
) -> Vec<u8> {
    let children = folder.children.iter().map(|(name, &id)| (name.as_encoded_bytes(), id));
    let mut entries: Vec<Entry> = children.chain([(&b"."[..], own), (b"..", parent)]).collect();
    entries.sort();

    let mut listing = Vec::new();
    let mut remaining = entries.as_slice();
    while !remaining.is_empty() {
        let (block, rest) = remaining.split_at(fitting_a_block(remaining));
        remaining = rest;
        listing.resize(listing.len().next_multiple_of(BLOCK_BYTES as usize), 0);
        let mut name_offset = block.len() * ENTRY_BYTES;
        for &(name, id) in block {
            let (number, kind) = describe(id);
            listing.extend(number.to_le_bytes());
            listing.extend((name_offset as u16).to_le_bytes());
            listing.extend([file_type(kind), 0]);
            name_offset += name.len();
        }
        block.iter().for_each(|(name, _)| listing.extend_from_slice(name));
    }
    listing
}

fn fitting_a_block(entries: &[Entry]) -> usize {
    let mut used = 0;
    let fits = |(name, _): &&Entry| {
        used += ENTRY_BYTES + name.len();
        used <= BLOCK_BYTES as usize
    };
    entries.iter().take_while(fits).count()
}

fn file_type(kind: &Kind) -> u8 {
    match kind {
        Kind::File(_) => 1,
        Kind::Folder(_) => 2,
        Kind::Whiteout => 3,
        Kind::Fifo => 5,
        Kind::Symlink(_) => 7,
    }
}
