//! Parquet files that are cut, damaged or too large give an error, and never end the process.

use std::sync::Arc;

use arrow_array::{NullArray, StringArray};
use parquet::basic::Encoding;
use parquet::file::properties::WriterProperties;
use proptest::prelude::*;

use crate::parquet::{column, encodings, file, numbers};
use crate::{JOB, assert_refused, job, read, seeded};

fn strings() -> Arc<StringArray> {
    Arc::new(vec![Some("a"), Some("bc"), Some("a")].into())
}

/// Writes over the file, from where `marker` first ends.
fn overwrite(mut file: Vec<u8>, marker: &[u8], bytes: &[u8]) -> Vec<u8> {
    let at = memchr::memmem::find(&file, marker).unwrap() + marker.len();
    file[at..at + bytes.len()].copy_from_slice(bytes);
    file
}

fn with_footer(footer: &[u8]) -> Vec<u8> {
    [b"PAR1", footer, &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat()
}

#[test]
fn a_file_cut_anywhere_is_an_error() {
    let whole = numbers(3);
    for length in (5..whole.len()).step_by(7) {
        assert_refused(JOB, &whole[..length], "tasks", "cut short");
    }
}

#[test]
fn sizes_that_no_memory_could_hold_are_not_believed() {
    let job = job("stdin = '{{v}}'");
    // A page's header, in Thrift: a dictionary of 12 bytes that claims 2^31 - 1 values. It is
    // longer than the true one, so the page is shorter by as much.
    let header = b"\x15\x04\x15\x18\x15\x10\x4c\x15\xfe\xff\xff\xff\x0f\x15\0\x12\0\0";
    assert_refused(&job, overwrite(numbers(3), b"PAR1", header), "tasks", "has a page over");

    let delta = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_encoding(Encoding::DELTA_LENGTH_BYTE_ARRAY);
    // Blocks of 128 in 4 parts, and then the count, which becomes 2^42 - 1.
    let file =
        overwrite(file(&[("v", strings())], delta), b"\x80\x01\x04", b"\xff\xff\xff\xff\xff\x7f");
    assert_refused(&job, file, "tasks", "impossible lengths");
}

#[test]
fn too_many_rows_levels_or_columns_are_refused_from_the_footer() {
    assert_refused(JOB, column(NullArray::new(10_000_001)), "tasks", "over 10000000 tasks");

    // A version, and a schema of 2^15 elements.
    let schema = |element: &[u8]| {
        with_footer(&[b"\x15\x02\x19\xfc\x80\x80\x02", &*element.repeat(1 << 15), b"\0"].concat())
    };
    let (has_one_child, has_none) = (b"\x35\0\x18\x01v\x15\x02\0", b"\x35\0\x18\x01v\0");
    assert_refused(JOB, schema(has_one_child), "tasks", "over 64 levels");
    assert_refused(JOB, schema(has_none), "tasks", "over 16384 columns");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, ..seeded() })]

    #[test]
    fn any_damage_is_read_or_explained(
        encoding in 0..8_usize,
        at: prop::sample::Index,
        byte in prop_oneof![Just(0xff), any::<u8>()],
        length in 1..5_usize,
    ) {
        let mut file = file(&[("v", strings())], encodings().nth(encoding).unwrap());
        let at = at.index(file.len());
        file[at..].iter_mut().take(length).for_each(|it| *it = byte);
        match read(job("stdin = '{{v}}'"), file) {
            Ok(tasks) => prop_assert_eq!(tasks.len(), 3),
            Err(error) => prop_assert!(error.contains("\nhelp: "), "{}", error),
        }
    }
}
