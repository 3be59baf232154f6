//! A task list gives back each task at its position, chunk by chunk.

use std::ops::Range;

use holdfast_bucket_layout::task_list::{
    Chunk, ChunkIndex, MAX_TASK_SIZES, Section, TaskList, WriteError, Writer,
};
use holdfast_bucket_layout::{Digest, Flaw, MAX_TASK_BYTES, Ranges, Record, Resources, Task};
use proptest::prelude::*;
use serde::Serialize;

use crate::envelope::{behaves_as_a_record, wrap};
use crate::samples::{size, task};
use crate::{every_damage, seeded};

struct Stored {
    list: TaskList,
    index: ChunkIndex,
    blob: Vec<u8>,
}

impl Stored {
    fn of(tasks: impl IntoIterator<Item = (Task, Resources)>) -> Self {
        let mut blob = Vec::new();
        let mut writer = Writer::new(&mut blob);
        tasks.into_iter().for_each(|(task, resources)| writer.push(task, resources).unwrap());
        let list = writer.finish().unwrap();
        let index = &blob[list.index.offset as usize..];
        list.index.check(index).unwrap();
        Self { index: ChunkIndex::decode(index).unwrap(), list, blob }
    }

    fn of_small(count: u64) -> Self {
        Self::of((0..count).map(|index| (task(index, ""), size(256))))
    }

    fn bytes(&self, chunk: &Chunk) -> &[u8] {
        &self.blob[chunk.section.offset as usize..][..chunk.section.bytes as usize]
    }

    /// The positions of each chunk that holds any of these.
    fn chunks(&self, positions: &Ranges) -> Vec<Range<u32>> {
        self.index.covering(positions).map(|chunk| chunk.positions.clone()).collect()
    }

    /// Every task by position, with the size that its group gives it.
    fn tasks(&self) -> Vec<(Task, Resources)> {
        let chunks = self.index.covering(&self.list.positions());
        let tasks = chunks.flat_map(|chunk| chunk.decode(self.bytes(chunk)).unwrap());
        let group = |at| self.list.groups.iter().find(|it| it.positions.contains(&at)).unwrap();
        tasks.map(|(position, task)| (task, group(position).resources)).collect()
    }
}

/// A chunk whose index vouches for these bytes, whatever they are.
fn vouched_for(bytes: &[u8], positions: Range<u32>) -> Chunk {
    let section = Section { offset: 0, bytes: bytes.len() as u64, digest: Digest::of(bytes) };
    Chunk { positions, section }
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn tasks_come_back_by_size_and_then_by_row(
        rows in prop::collection::vec((1..5u32, "(?s).{0,20}"), 0..100),
    ) {
        let mut tasks: Vec<_> =
            (0..).zip(rows).map(|(at, (memory, stdin))| (task(at, &stdin), size(memory))).collect();
        let stored = Stored::of(tasks.clone());
        prop_assert_eq!(stored.list.blob.digest, Digest::of(&stored.blob));
        prop_assert_eq!(stored.list.blob.bytes, stored.blob.len() as u64);
        tasks.sort_by_key(|(_, resources)| *resources);
        prop_assert_eq!(stored.tasks(), tasks);
    }

    #[test]
    fn noise_that_an_index_vouches_for_is_refused(noise: Vec<u8>) {
        let wrapped = zstd::bulk::compress(&wrap(*b"task", 1, &noise), 0).unwrap();
        for bytes in [noise, wrapped] {
            prop_assert!(vouched_for(&bytes, 0..1).decode(&bytes).is_err());
        }
    }
}

#[test]
fn sizes_that_alternate_still_fill_whole_chunks() {
    let mut tasks: Vec<_> =
        (0..2_100).map(|row| (task(row, ""), size(2 - row as u32 % 2))).collect();
    let stored = Stored::of(tasks.clone());
    let chunks = stored.chunks(&stored.list.positions());
    assert_eq!(chunks, [0..1_024, 1_024..1_050, 1_050..2_074, 2_074..2_100]);
    tasks.sort_by_key(|(_, resources)| *resources);
    assert_eq!(stored.tasks(), tasks);
}

#[test]
fn a_worker_needs_only_the_chunks_of_its_own_tasks() {
    let stored = Stored::of_small(2_050);
    assert_eq!(stored.chunks(&[5, 6, 2_049].into_iter().collect()), [0..1_024, 2_048..2_050]);
    assert_eq!(stored.index.holding(2_050), None);
}

#[test]
fn the_largest_task_ends_its_chunk_and_can_be_read() {
    let largest = task(1, &"x".repeat(MAX_TASK_BYTES - task(1, "").text_bytes()));
    let tasks = [task(0, ""), largest, task(2, "")].map(|task| (task, size(256)));
    let stored = Stored::of(tasks.clone());
    assert_eq!(stored.chunks(&stored.list.positions()), [0..2, 2..3]);
    assert!(stored.tasks() == tasks);
}

#[test]
fn the_content_hash_changes_with_any_task_or_size() {
    let content = |stdin, memory| Stored::of([(task(0, stdin), size(memory))]).list.content;
    assert_eq!(content("a", 256), content("a", 256));
    assert_ne!(content("a", 256), content("b", 256));
    assert_ne!(content("a", 256), content("a", 512));
}

#[test]
fn one_size_too_many_is_refused() {
    let (mut writer, most) = (Writer::new(std::io::sink()), MAX_TASK_SIZES as u32);
    (1..=most).chain([1]).for_each(|memory| writer.push(task(0, ""), size(memory)).unwrap());
    assert!(matches!(writer.push(task(0, ""), size(most + 1)), Err(WriteError::TooManySizes)));
}

#[test]
fn any_damage_to_a_chunk_or_to_the_index_is_refused() {
    let stored = Stored::of_small(3);
    let chunk = stored.index.holding(0).unwrap();
    assert!(every_damage(stored.bytes(chunk)).all(|damaged| chunk.decode(&damaged).is_err()));
    behaves_as_a_record(b"tidx", stored.index);
}

#[test]
fn a_chunk_that_is_miscounted_newer_or_a_bomb_is_refused() {
    let flaw = |bytes: &[u8], positions| vouched_for(bytes, positions).decode(bytes).unwrap_err();
    let stored = Stored::of_small(3);
    let three = stored.bytes(stored.index.holding(0).unwrap());
    assert!(matches!(flaw(three, 0..u32::MAX), Flaw::Malformed(_)));

    let newer = zstd::bulk::compress(&wrap(*b"task", 2, b""), 0).unwrap();
    assert_eq!(flaw(&newer, 0..1), Flaw::NewerFormat { found: 2, known: 1 });

    let ten_gibibytes = zstd::bulk::compress(&vec![0; 1 << 20], 0).unwrap().repeat(10 << 10);
    assert!(matches!(flaw(&ten_gibibytes, 0..1), Flaw::Malformed(_)));
}

/// Otherwise `covering` would stop at the gap, as if the tasks beyond it did not exist.
#[test]
fn an_index_with_a_gap_or_out_of_order_is_refused() {
    #[derive(Serialize)]
    struct Unchecked {
        chunks: [Chunk; 2],
    }
    let decode = |positions: [Range<u32>; 2]| {
        let index = Unchecked { chunks: positions.map(|positions| vouched_for(b"", positions)) };
        ChunkIndex::decode(&wrap(ChunkIndex::KIND, 1, &rmp_serde::to_vec_named(&index).unwrap()))
    };
    assert!(decode([0..5, 5..9]).is_ok());
    for positions in [[0..5, 6..9], [5..9, 0..5], [1..5, 5..9], [0..5, 5..5]] {
        assert!(matches!(decode(positions), Err(Flaw::Malformed(_))));
    }
}
