//! Results as one plain Parquet file, for a program that wants a table.

use std::io::{self, Write};

use arrow_array::RecordBatch;
use bucket_layout::RegionName;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;

use crate::Row;
use crate::columns::{Columns, batch, column};

/// It has the columns of [`Row`], and then `region`.
pub struct Export<W: Write + Send>(ArrowWriter<W>);

impl<W: Write + Send> Export<W> {
    /// With no rows yet.
    pub fn to(out: W) -> io::Result<Self> {
        let compression = Compression::ZSTD(ZstdLevel::default());
        let properties = WriterProperties::builder().set_compression(compression).build();
        Ok(Self(ArrowWriter::try_new(out, table(&[], &[]).schema(), Some(properties))?))
    }

    /// Writes a group of rows, each with what the fleet file calls its bucket.
    pub fn add(&mut self, rows: impl Iterator<Item = (Row, Option<RegionName>)>) -> io::Result<()> {
        let (rows, regions): (Vec<_>, Vec<_>) = rows.unzip();
        self.0.write(&table(&rows, &regions))?;
        Ok(self.0.flush()?)
    }

    /// Without this, no reader takes the file for a whole one.
    pub fn finish(self) -> io::Result<W> {
        Ok(self.0.into_inner()?)
    }
}

fn table(rows: &[Row], regions: &[Option<RegionName>]) -> RecordBatch {
    batch(Row::columns(rows).into_iter().chain([column("region", regions.iter())]))
}
