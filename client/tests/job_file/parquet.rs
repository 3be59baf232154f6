//! Parquet: its types as text, and the ways in which it is stored.

use std::sync::Arc;

use arrow_array::builder::{Int32Builder, MapBuilder, StringBuilder};
use arrow_array::types::{Float64Type, Int8Type};
use arrow_array::*;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion};

use crate::{JOB, assert_refused, gzip, job, read, stdin};

pub(crate) fn file(columns: &[(&str, ArrayRef)], properties: WriterPropertiesBuilder) -> Vec<u8> {
    let columns = columns.iter().map(|(name, values)| (name, values.clone(), true));
    let batch = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
    let mut writer =
        ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

/// A file with the one column `v`.
pub(crate) fn column(values: impl Array + 'static) -> Vec<u8> {
    file(&[("v", Arc::new(values))], WriterProperties::builder())
}

pub(crate) fn numbers(rows: i32) -> Vec<u8> {
    column(Int32Array::from_iter_values(0..rows))
}

pub(crate) fn encodings() -> impl Iterator<Item = WriterPropertiesBuilder> {
    let versions = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0];
    versions.into_iter().flat_map(|version| {
        let usual = WriterProperties::builder().set_writer_version(version);
        [Encoding::PLAIN, Encoding::DELTA_LENGTH_BYTE_ARRAY, Encoding::DELTA_BYTE_ARRAY]
            .map(|it| {
                usual.clone().set_dictionary_enabled(false).set_column_encoding("v".into(), it)
            })
            .into_iter()
            .chain([usual])
    })
}

#[test]
fn every_type_becomes_text() {
    let decimal = Decimal128Array::from(vec![-1050]).with_precision_and_scale(30, 3).unwrap();
    let moment = TimestampMillisecondArray::from(vec![1_700_000_000_250]);
    let uuid = FixedSizeBinaryArray::try_from_iter([[0xab; 16]].into_iter()).unwrap();
    let list = ListArray::from_iter_primitive::<Float64Type, _, _>([Some([Some(2.0), None])]);
    let mut map = MapBuilder::new(None, Int32Builder::new(), StringBuilder::new());
    map.keys().append_value(1);
    map.values().append_value("a \"b\"\n");
    map.append(true).unwrap();
    let day: ArrayRef = Arc::new(Date32Array::from(vec![19_753]));
    let object = StructArray::try_from(vec![("day", day), ("list", Arc::new(list))]).unwrap();
    for (file, expected) in [
        (column(StringArray::from(vec!["007"])), "007"),
        (column(LargeStringArray::from(vec!["é"])), "é"),
        (column(StringViewArray::from(vec![""])), ""),
        (column(DictionaryArray::<Int8Type>::from_iter(["kind"])), "kind"),
        (column(BinaryArray::from_vec(vec![b"old"])), "old"),
        (column(UInt64Array::from(vec![u64::MAX])), "18446744073709551615"),
        (column(Int8Array::from(vec![-1])), "-1"),
        (column(Float32Array::from(vec![0.1])), "0.1"),
        (column(Float64Array::from(vec![f64::NAN])), "NaN"),
        (column(BooleanArray::from(vec![true])), "true"),
        (column(decimal), "-1.050"),
        (column(Date32Array::from(vec![19_753])), "2024-01-31"),
        (column(Time64MicrosecondArray::from(vec![3_723_000_000])), "01:02:03"),
        (column(moment.clone()), "2023-11-14T22:13:20.250"),
        (column(moment.with_timezone("Asia/Tokyo")), "2023-11-14T22:13:20.250Z"),
        (column(DurationMillisecondArray::from(vec![90_500])), "90.5s"),
        (column(uuid), "abababab-abab-abab-abab-abababababab"),
        (column(map.finish()), r#"{"1":"a \"b\"\n"}"#),
        (column(object), r#"{"day":"2024-01-31","list":[2.0,null]}"#),
    ] {
        assert_eq!(stdin("{{v}}", file), [expected]);
    }
}

#[test]
fn storage_changes_nothing() {
    let texts: Vec<_> = (0..700).map(|row| "é".repeat(row % 40) + &row.to_string()).collect();
    let columns: [(_, ArrayRef); 3] = [
        ("v", Arc::new(StringArray::from(texts.clone()))),
        ("unused", Arc::new(NullArray::new(700))),
        (" Row", Arc::new(Int32Array::from_iter_values(0..700))),
    ];
    let expected: Vec<_> = texts.iter().enumerate().map(|(row, v)| format!("{row} {v}")).collect();
    let compressions = [
        Compression::SNAPPY,
        Compression::GZIP(Default::default()),
        Compression::BROTLI(Default::default()),
        Compression::ZSTD(Default::default()),
        Compression::LZ4,
        Compression::LZ4_RAW,
    ];
    let compressed = compressions.map(|it| WriterProperties::builder().set_compression(it));
    for properties in encodings().chain(compressed) {
        let file = file(&columns, properties.set_max_row_group_row_count(Some(300)));
        assert_eq!(stdin("{{row}} {{v}}", file), expected);
    }
    assert_eq!(stdin("{{v}}", gzip(numbers(2))), ["0", "1"]);
    assert_eq!(read(JOB, numbers(100)).unwrap().len(), 100, "even with no column in use");
}

#[test]
fn a_value_that_has_no_text_is_refused_at_its_row() {
    let job = job("id = '{{v}}'");
    for (file, words) in [
        (column(StringArray::from(vec![Some("a"), None])), "`v` is null"),
        (column(DictionaryArray::<Int8Type>::from_iter([Some("a"), None])), "`v` is null"),
        (column(BinaryArray::from_vec(vec![b"a", b"\xff"])), "not UTF-8"),
        (column(Date32Array::from(vec![0, i32::MAX])), "out of range"),
        (column(Int8Array::from(vec![1, 1])), "already used on row 1"),
    ] {
        assert_refused(&job, file, "tasks, row 2", words);
    }
    assert_refused(job, numbers(0), "tasks", "no tasks");
}
