//! Checks the sizes that pages claim, before the parquet crate allocates for them.
//!
//! An allocation that fails ends the process, so this cannot be left to catching a panic.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::sync::Arc;

use flate2::CrcReader;
use parquet::arrow::ProjectionMask;
use parquet::basic::Encoding;
use parquet::column::page::Page;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescriptor;

use super::damaged;
use super::thrift::{self, Item, skip, varint};
use crate::job_file::encoding::{MAX_UNPACKED_BYTES, too_much_data};
use crate::job_file::error::{Problem, quote};

/// A page is unpacked whole. Most writers aim at 1 MiB, and DuckDB at 100.
const MAX_PAGE_BYTES: u64 = 512 << 20;

/// A few bytes can claim any number of values, and each takes memory.
const MAX_PAGE_VALUES: u64 = 32 << 20;

/// A value of fixed length takes that much even when it is null.
const MAX_FIXED_BYTES: i32 = 64 << 10;

pub(super) fn check(
    file: File,
    metadata: &ParquetMetaData,
    used: &ProjectionMask,
) -> Result<(), Problem> {
    let file = Arc::new(file);
    let mut unpacked = 0;
    let chunks = metadata.row_groups().iter().flat_map(|group| group.columns().iter().enumerate());
    for (_, chunk) in chunks.filter(|&(leaf, _)| used.leaf_included(leaf)) {
        let column = || quote(&chunk.column_path().string());
        let totals = measure(&file, chunk)
            .map_err(|error| damaged(format_args!("in the column {}, {error}", column())))?;
        if totals.has_large_page || chunk.column_descr().type_length() > MAX_FIXED_BYTES {
            let (column, mebibytes) = (column(), MAX_PAGE_BYTES >> 20);
            return Err(Problem::new(
                format!("{column} has a page over {mebibytes} MiB or {MAX_PAGE_VALUES} values"),
                "write the file again, with smaller pages or row groups",
            ));
        }
        unpacked += totals.unpacked;
        if unpacked > MAX_UNPACKED_BYTES {
            return Err(too_much_data());
        }
        if totals.has_delta_strings {
            for page in SerializedPageReader::new(file.clone(), chunk, 0, None).map_err(damaged)? {
                check_delta_strings(&page.map_err(damaged)?, chunk.column_descr())
                    .map_err(|_| damaged(format_args!("{} has impossible lengths", column())))?;
            }
        }
    }
    Ok(())
}

#[derive(Default)]
struct Totals {
    unpacked: u64,
    has_large_page: bool,
    has_delta_strings: bool,
}

/// Reads a chunk's page headers, and verifies each page that has a checksum.
fn measure(mut file: &File, chunk: &ColumnChunkMetaData) -> io::Result<Totals> {
    let (start, length) = chunk.byte_range();
    let end = start.saturating_add(length);
    if end > file.metadata()?.len() {
        return Err(io::Error::other("pages lie outside the file"));
    }
    file.seek(SeekFrom::Start(start))?;
    let mut input = BufReader::new(file);
    let (mut totals, mut values) = (Totals::default(), 0_u64);
    while input.stream_position()? < end {
        let page = Header::read(&mut input)?;
        if page.packed > end.saturating_sub(input.stream_position()?) {
            return Err(io::Error::other("a page is longer than its column"));
        }
        if let Some(expected) = page.checksum {
            let mut summed = CrcReader::new(&mut input);
            skip(&mut summed, page.packed)?;
            if summed.crc().sum() != expected {
                return Err(io::Error::other("a page fails its checksum"));
            }
        } else {
            input.seek_relative(page.packed as i64)?;
        }
        values = values.saturating_add(page.values);
        totals.unpacked = totals.unpacked.saturating_add(page.unpacked);
        totals.has_delta_strings |= page.has_delta_strings;
        totals.has_large_page |= page.packed.max(page.unpacked) > MAX_PAGE_BYTES
            || page.values.max(page.dictionary_values) > MAX_PAGE_VALUES;
    }
    if chunk.num_values().try_into() != Ok(values) {
        return Err(io::Error::other("the pages and the footer disagree on the number of values"));
    }
    Ok(totals)
}

/// A negative number is a very large one here.
#[derive(Default)]
struct Header {
    unpacked: u64,
    packed: u64,
    checksum: Option<u32>,
    values: u64,
    dictionary_values: u64,
    has_delta_strings: bool,
}

impl Header {
    /// The field ids are those of `PageHeader` in parquet.thrift.
    fn read(input: impl Read) -> io::Result<Self> {
        const DATA: i64 = 5;
        const DICTIONARY: i64 = 7;
        const DATA_V2: i64 = 8;
        const DELTA_STRINGS: [Encoding; 2] =
            [Encoding::DELTA_LENGTH_BYTE_ARRAY, Encoding::DELTA_BYTE_ARRAY];
        let mut header = Self::default();
        thrift::walk(input, |path, item| {
            let Item::Number(number) = item else { return };
            match path {
                [2] => header.unpacked = number as u64,
                [3] => header.packed = number as u64,
                [4] => header.checksum = Some(number as u32),
                [DATA | DATA_V2, 1] => header.values = number as u64,
                [DICTIONARY, 1] => header.dictionary_values = number as u64,
                [DATA, 2] | [DATA_V2, 4] => {
                    header.has_delta_strings = DELTA_STRINGS.map(|it| it as i64).contains(&number);
                }
                _ => {}
            }
        })
        .map_err(|_| io::Error::other("a page's header cannot be read"))?;
        Ok(header)
    }
}

/// These pages start with one or two runs of lengths, each of which says again how many it has.
fn check_delta_strings(page: &Page, column: &ColumnDescriptor) -> io::Result<()> {
    let runs = match page.encoding() {
        Encoding::DELTA_LENGTH_BYTE_ARRAY => 1,
        Encoding::DELTA_BYTE_ARRAY => 2,
        _ => return Ok(()),
    };
    let input = &mut &page.buffer()[..];
    if let Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } = *page {
        skip(input, u64::from(rep_levels_byte_len) + u64::from(def_levels_byte_len))?;
    } else {
        for _ in [column.max_rep_level(), column.max_def_level()].iter().filter(|&&max| max > 0) {
            let mut length = [0; 4];
            input.read_exact(&mut length)?;
            skip(input, u32::from_le_bytes(length).into())?;
        }
    }
    if input.is_empty() {
        return Ok(());
    }
    (0..runs).try_for_each(|_| skip_lengths(input, page.num_values().into()))
}

/// A run is its shape and first value, then blocks: a base, the parts' bit widths, and the parts.
fn skip_lengths(input: &mut &[u8], max_count: u64) -> io::Result<()> {
    let (block, parts, count) = (varint(input)?, varint(input)?, varint(input)?);
    varint(input)?;
    if count > max_count || block > MAX_PAGE_VALUES || !(1..=block).contains(&parts) {
        return Err(ErrorKind::InvalidData.into());
    }
    let mut left = count.saturating_sub(1);
    while left > 0 {
        varint(input)?;
        let widths = input.split_off(..parts as usize).ok_or(ErrorKind::InvalidData)?;
        for &width in widths.iter().take(left.div_ceil(block / parts) as usize) {
            skip(input, block / parts * u64::from(width) / 8)?;
        }
        left = left.saturating_sub(block);
    }
    Ok(())
}
