//! Writes a new ext4 file system, with no journal, into a sparse file.
//!
//! It takes a few blocks at any size: all groups are alike, and all but the first and the last are
//! marked as not set up yet, which the guest's kernel then does for those that it uses.
//!
//! ```text
//! group 0    superblock | descriptors | block bitmap | inode bitmap | inodes | folders | free
//! the others                            block bitmap | inode bitmap | inodes | free
//! ```
//!
//! Offsets and names are those of Linux's `Documentation/filesystems/ext4`.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use guest_agent::protocol::Disk;

const BLOCK_BYTES: u32 = 4096;
const BITS_PER_BLOCK: u32 = 8 * BLOCK_BYTES;
const INODE_BYTES: u32 = 256;
const INODES_PER_BLOCK: u32 = BLOCK_BYTES / INODE_BYTES;
const DESCRIPTOR_BYTES: u32 = 32;

/// Twice as many files as `mkfs.ext4` allows for, at 3% of the disk: source trees have small ones.
const BLOCKS_PER_INODE: u32 = 2;

const ROOT_INODE: u32 = 2;
const FIRST_INODE: u32 = 11;

/// In the root, with inodes from [`FIRST_INODE`] on.
const FOLDERS: [&str; 3] = ["lost+found", Disk::WRITABLE_FOLDERS[0], Disk::WRITABLE_FOLDERS[1]];
const FOLDER_COUNT: u32 = FOLDERS.len() as u32;
const USED_INODES: u32 = FIRST_INODE - 1 + FOLDER_COUNT;

/// No two of these disks ever meet in one kernel.
const UUID: [u8; 16] = *b"holdfast scratch";

/// `ext_attr`, `dir_index` and `sparse_super2`, which here means no spare superblocks.
const COMPATIBLE: u32 = 0x8 | 0x20 | 0x200;
/// `filetype` and `extents`.
const INCOMPATIBLE: u32 = 0x2 | 0x40;
/// `sparse_super`, `large_file`, `huge_file`, `gdt_csum`, `dir_nlink` and `extra_isize`.
const READ_ONLY_COMPATIBLE: u32 = 0x1 | 0x2 | 0x8 | 0x10 | 0x20 | 0x40;

/// Room in an inode for nanoseconds.
const EXTRA_INODE_BYTES: u16 = 32;

const INODES_NOT_SET_UP: u16 = 1;
const BLOCKS_NOT_SET_UP: u16 = 2;
/// True of a hole in a file. Without it, the kernel would write every table out.
const INODE_TABLE_IS_ZERO: u16 = 4;

/// `file` must be empty, and `mib` between 64 MiB and 1 TiB.
pub(crate) fn format(file: &File, mib: u32) -> io::Result<()> {
    let layout = Layout::of(mib);
    let put = |block: u32, bytes: &[u8]| {
        file.write_all_at(bytes, u64::from(block) * u64::from(BLOCK_BYTES))
    };
    file.set_len(u64::from(mib) << 20)?;
    file.write_all_at(&layout.superblock(), 1024)?;
    put(1, &(0..layout.groups).flat_map(|group| layout.descriptor(group)).collect::<Vec<_>>())?;
    for group in [0, layout.groups - 1] {
        put(layout.block_bitmap(group), &bitmap(layout.used_blocks(group), layout.group_blocks))?;
    }
    put(layout.block_bitmap(0) + 1, &bitmap(USED_INODES, layout.group_inodes))?;

    let children: Vec<_> = (FIRST_INODE..).zip(FOLDERS).collect();
    let folders = (FIRST_INODE..=USED_INODES).map(|number| (number, &[][..]));
    let mut table = Record([0; BLOCK_BYTES as usize]);
    for (block, (number, children)) in
        (layout.first_data_block(0)..).zip([(ROOT_INODE, &children[..])].into_iter().chain(folders))
    {
        table.set(((number - 1) * INODE_BYTES) as usize, &folder_inode(block, children.len()));
        put(block, &folder_block(number, children))?;
    }
    put(layout.block_bitmap(0) + 2, &table.0)
}

struct Layout {
    groups: u32,
    group_blocks: u32,
    group_inodes: u32,
}

impl Layout {
    fn of(mib: u32) -> Self {
        let blocks = mib * ((1 << 20) / BLOCK_BYTES);
        let groups = blocks.div_ceil(BITS_PER_BLOCK);
        // Whole bytes of each bitmap, and whole blocks of inodes.
        let group_blocks = blocks / groups / 8 * 8;
        let group_inodes = (group_blocks / BLOCKS_PER_INODE).next_multiple_of(INODES_PER_BLOCK);
        Self { groups, group_blocks, group_inodes }
    }

    fn block_bitmap(&self, group: u32) -> u32 {
        match group {
            0 => 1 + (self.groups * DESCRIPTOR_BYTES).div_ceil(BLOCK_BYTES),
            _ => group * self.group_blocks,
        }
    }

    fn first_data_block(&self, group: u32) -> u32 {
        self.block_bitmap(group) + 2 + self.group_inodes / INODES_PER_BLOCK
    }

    fn used_blocks(&self, group: u32) -> u32 {
        let folders = if group == 0 { 1 + FOLDER_COUNT } else { 0 };
        self.first_data_block(group) + folders - group * self.group_blocks
    }

    fn superblock(&self) -> [u8; 1024] {
        let (blocks, inodes) = (self.groups * self.group_blocks, self.groups * self.group_inodes);
        let used_blocks: u32 = (0..self.groups).map(|group| self.used_blocks(group)).sum();
        let block_size = (BLOCK_BYTES / 1024).ilog2();
        let mut record = Record([0; 1024]);
        record.u32(0x00, inodes).u32(0x04, blocks);
        record.u32(0x0C, blocks - used_blocks).u32(0x10, inodes - USED_INODES);
        // Each twice: for blocks, and for clusters of one block.
        record.u32(0x18, block_size).u32(0x1C, block_size);
        record.u32(0x20, self.group_blocks).u32(0x24, self.group_blocks);
        record.u32(0x28, self.group_inodes);
        record.u16(0x36, u16::MAX); // s_max_mnt_count: never check
        record.u16(0x38, 0xEF53); // s_magic
        record.u16(0x3A, 1); // s_state: clean
        record.u16(0x3C, 1); // s_errors: continue
        record.u32(0x4C, 1); // s_rev_level: dynamic
        record.u32(0x54, FIRST_INODE).u16(0x58, INODE_BYTES as u16);
        record.u32(0x5C, COMPATIBLE).u32(0x60, INCOMPATIBLE).u32(0x64, READ_ONLY_COMPATIBLE);
        record.set(0x68, &UUID);
        record.set(0xFC, &[1]); // s_def_hash_version: half MD4
        record.u16(0x15C, EXTRA_INODE_BYTES).u16(0x15E, EXTRA_INODE_BYTES);
        record.u32(0x160, 1); // s_flags: signed hashes
        record.0
    }

    fn descriptor(&self, group: u32) -> [u8; DESCRIPTOR_BYTES as usize] {
        let (used_inodes, folders, flags) = match group {
            0 => (USED_INODES, 1 + FOLDER_COUNT, 0),
            _ if group == self.groups - 1 => (0, 0, INODES_NOT_SET_UP),
            _ => (0, 0, INODES_NOT_SET_UP | BLOCKS_NOT_SET_UP),
        };
        let free_blocks = (self.group_blocks - self.used_blocks(group)) as u16;
        let free_inodes = (self.group_inodes - used_inodes) as u16;
        let bitmap = self.block_bitmap(group);
        let mut record = Record([0; DESCRIPTOR_BYTES as usize]);
        record.u32(0x00, bitmap).u32(0x04, bitmap + 1).u32(0x08, bitmap + 2);
        record.u16(0x0C, free_blocks).u16(0x0E, free_inodes).u16(0x10, folders as u16);
        record.u16(0x12, flags | INODE_TABLE_IS_ZERO);
        record.u16(0x1C, free_inodes); // bg_itable_unused
        let checksum = crc16(&[&UUID[..], &group.to_le_bytes(), &record.0[..0x1E]].concat());
        record.u16(0x1E, checksum).0
    }
}

/// The first `used` bits are set, and so are those past the group's `length`.
fn bitmap(used: u32, length: u32) -> Vec<u8> {
    let mut bytes = vec![0; BLOCK_BYTES as usize];
    (0..used).for_each(|bit| bytes[bit as usize / 8] |= 1 << (bit % 8));
    bytes[length as usize / 8..].fill(u8::MAX);
    bytes
}

fn folder_inode(block: u32, subfolders: usize) -> [u8; INODE_BYTES as usize] {
    let mut record = Record([0; INODE_BYTES as usize]);
    record.u16(0x00, 0o040_755).u32(0x04, BLOCK_BYTES); // i_mode, i_size
    record.u16(0x1A, 2 + subfolders as u16); // i_links_count
    record.u32(0x1C, BLOCK_BYTES / 512).u32(0x28, block); // i_blocks, i_block
    record.u16(0x80, EXTRA_INODE_BYTES).0
}

fn folder_block(own: u32, children: &[(u32, &str)]) -> [u8; BLOCK_BYTES as usize] {
    const FOLDER: u8 = 2;
    let entries = [&[(own, "."), (ROOT_INODE, "..")], children].concat();
    let (mut record, mut at) = (Record([0; BLOCK_BYTES as usize]), 0);
    for (index, (inode, name)) in entries.iter().enumerate() {
        let length = match index + 1 == entries.len() {
            true => BLOCK_BYTES as usize - at,
            false => 8 + name.len().next_multiple_of(4),
        };
        record.u32(at, *inode).u16(at + 4, length as u16);
        record.set(at + 6, &[name.len() as u8, FOLDER]).set(at + 8, name.as_bytes());
        at += length;
    }
    record.0
}

/// CRC-16/MODBUS.
fn crc16(bytes: &[u8]) -> u16 {
    bytes.iter().fold(u16::MAX, |crc, &byte| {
        (0..8).fold(crc ^ u16::from(byte), |crc, _| (crc >> 1) ^ ((crc & 1) * 0xA001))
    })
}

/// Little-endian fields at fixed offsets.
struct Record<const N: usize>([u8; N]);

impl<const N: usize> Record<N> {
    fn set(&mut self, offset: usize, bytes: &[u8]) -> &mut Self {
        self.0[offset..][..bytes.len()].copy_from_slice(bytes);
        self
    }

    fn u16(&mut self, offset: usize, value: u16) -> &mut Self {
        self.set(offset, &value.to_le_bytes())
    }

    fn u32(&mut self, offset: usize, value: u32) -> &mut Self {
        self.set(offset, &value.to_le_bytes())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;
    use std::process::Command;

    use super::*;

    #[test]
    fn e2fsck_finds_no_fault_at_any_size_and_the_file_stays_small() {
        let in_sbin = which::which_in("e2fsck", Some("/usr/sbin:/sbin"), "/").ok();
        let Some(e2fsck) = in_sbin.or_else(|| rig::tool("e2fsck")) else { return };
        for mib in [64, 128, 129, 257, 10 << 10, 16_385, 1 << 20] {
            let disk = tempfile::NamedTempFile::new().unwrap();
            format(disk.as_file(), mib).unwrap();
            let check = Command::new(&e2fsck).arg("-fn").arg(disk.path()).output().unwrap();
            let report = String::from_utf8_lossy(&check.stdout);
            // Some faults, such as a wrong total, are questions that leave the status at 0.
            assert!(check.status.success() && !report.contains('?'), "{mib} MiB: {report}");
            assert!(disk.as_file().metadata().unwrap().blocks() * 512 < 1 << 20);
        }
    }
}
