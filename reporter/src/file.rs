//! A Parquet file with a record and a checksum in its footer.
//!
//! The parquet crate writes no checksums and can panic on a damaged file. So the footer gets a
//! placeholder, which is then overwritten with the hash of every other byte of the file.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::RecordBatch;
use base64::prelude::{BASE64_STANDARD, Engine};
use bucket_layout::{Digest, Flaw, Record};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    KeyValue, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
};
use parquet::file::properties::{EnabledStatistics, WriterProperties};

const RECORD_KEY: &str = "holdfast.record";
const CHECKSUM_KEY: &str = "holdfast.checksum";

/// Users' text comes earlier in the file, so the last of these is the real one.
const CHECKSUM_LABEL: &str = "blake3:";
const CHECKSUM_DIGITS: usize = 64;

/// Below this, compressing a page costs more than it saves.
const COMPRESS_FROM_BYTES: usize = 32 << 10;

/// A few bytes of Parquet can stand for any number of rows. Writers stay far below both bounds.
const MAX_ROWS: usize = 100_000;
const MAX_DECODED_BYTES: usize = 256 << 20;

pub(crate) fn encode(rows: &RecordBatch, record: &impl Record) -> Bytes {
    let mut file = write(rows, record).expect("writing well-typed columns to memory cannot fail");
    let at = checksum_offset(&file).expect("the placeholder was just written");
    let sum = checksum(&file, at);
    file[at..][..CHECKSUM_DIGITS].copy_from_slice(sum.as_bytes());
    file.into()
}

fn write(rows: &RecordBatch, record: &impl Record) -> Result<Vec<u8>, ParquetError> {
    let footer = vec![
        KeyValue::new(RECORD_KEY.to_owned(), BASE64_STANDARD.encode(record.encode())),
        KeyValue::new(CHECKSUM_KEY.to_owned(), format!("{CHECKSUM_LABEL}{:CHECKSUM_DIGITS$}", "")),
    ];
    let compression = match rows.get_array_memory_size() {
        ..COMPRESS_FROM_BYTES => Compression::UNCOMPRESSED,
        _ => Compression::ZSTD(ZstdLevel::default()),
    };
    let properties = WriterProperties::builder()
        .set_compression(compression)
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_key_value_metadata(Some(footer));
    let options = ArrowWriterOptions::new()
        .with_properties(properties.build())
        .with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), rows.schema(), options)?;
    writer.write(rows)?;
    writer.into_inner()
}

/// A file whose checksum matched.
#[derive(Debug, Clone)]
pub(crate) struct Verified(Bytes);

impl Verified {
    pub(crate) fn new(file: Bytes) -> Result<Self, Flaw> {
        match checksum_offset(&file) {
            _ if file.is_empty() => Err(Flaw::Empty),
            _ if !file.ends_with(b"PAR1") => Err(Flaw::Truncated),
            Some(at) if file[at..].starts_with(checksum(&file, at).as_bytes()) => Ok(Self(file)),
            _ => Err(Flaw::Checksum),
        }
    }

    pub(crate) fn record<T: Record>(&self) -> Result<T, Flaw> {
        let metadata = self.metadata()?;
        let mut footer = metadata.file_metadata().key_value_metadata().into_iter().flatten();
        let text = footer.find(|pair| pair.key == RECORD_KEY).and_then(|pair| pair.value.as_ref());
        let bytes = text.and_then(|text| BASE64_STANDARD.decode(text).ok());
        T::decode(&bytes.ok_or(Flaw::WrongKind)?)
    }

    pub(crate) fn rows<T>(
        &self,
        read: impl Fn(&RecordBatch, usize) -> Result<T, Flaw> + Copy,
    ) -> Result<Vec<T>, Flaw> {
        let batches = self.batches()?;
        batches.iter().flat_map(|it| (0..it.num_rows()).map(move |row| read(it, row))).collect()
    }

    fn batches(&self) -> Result<Vec<RecordBatch>, Flaw> {
        let metadata = Arc::new(self.metadata()?);
        let mut reader = guarded(|| {
            let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
            let metadata = ArrowReaderMetadata::try_new(metadata, options)?;
            ParquetRecordBatchReaderBuilder::new_with_metadata(self.0.clone(), metadata).build()
        })?;
        let (mut batches, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while let Some(batch) = guarded(|| Ok(reader.next().transpose()?))? {
            rows += batch.num_rows();
            bytes += batch.get_array_memory_size();
            if rows > MAX_ROWS || bytes > MAX_DECODED_BYTES {
                return Err(Flaw::Oversized);
            }
            batches.push(batch);
        }
        Ok(batches)
    }

    /// The parquet crate recurses into a schema with no limit, and no guard survives a stack
    /// overflow. So it may parse only the footer's first schema, and only if that is short.
    fn metadata(&self) -> Result<ParquetMetaData, Flaw> {
        let footer = footer(&self.0).filter(|footer| begins_with_a_short_schema(footer));
        let footer = footer.ok_or_else(|| Flaw::malformed("its footer is not that of a report"))?;
        guarded(|| {
            let schema = ParquetMetaDataReader::decode_schema(footer)?;
            let options = ParquetMetaDataOptions::new().with_schema(schema);
            ParquetMetaDataReader::decode_metadata_with_options(footer, Some(&options))
        })
    }
}

fn footer(file: &[u8]) -> Option<&[u8]> {
    let (rest, length) = file.strip_suffix(b"PAR1")?.split_last_chunk()?;
    rest.get(rest.len().checked_sub(u32::from_le_bytes(*length) as usize)?..)
}

/// In Thrift's compact protocol: the version, then a list of at most 127 elements. A list's length
/// is in the high half of its first byte, or, if that is all ones, in the varint that follows.
fn begins_with_a_short_schema(footer: &[u8]) -> bool {
    const VERSION: u8 = 0x15;
    const SCHEMA: u8 = 0x19;
    matches!(
        footer,
        [VERSION, 0..0x80, SCHEMA, 0..0xf0, ..] | [VERSION, 0..0x80, SCHEMA, _, 0..0x80, ..]
    )
}

/// A checksum stops damage, but not a file that was made wrong.
fn guarded<T>(parse: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, Flaw> {
    match catch_unwind(AssertUnwindSafe(parse)) {
        Ok(parsed) => parsed.map_err(Flaw::malformed),
        Err(_) => Err(Flaw::Malformed("the Parquet reader gave up on it".to_owned())),
    }
}

fn checksum_offset(file: &[u8]) -> Option<usize> {
    let at = memchr::memmem::rfind(file, CHECKSUM_LABEL.as_bytes())? + CHECKSUM_LABEL.len();
    (at + CHECKSUM_DIGITS <= file.len()).then_some(at)
}

fn checksum(file: &[u8], at: usize) -> String {
    Digest::of_parts([&file[..at], &file[at + CHECKSUM_DIGITS..]]).to_string()
}
