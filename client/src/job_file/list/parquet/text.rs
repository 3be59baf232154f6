//! A typed value as text: what the same row would give if it had been saved as JSON.

use std::fmt::{Display, Write};

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, DecimalType,
    DurationMicrosecondType, DurationMillisecondType, DurationNanosecondType, DurationSecondType,
    Float16Type, Float32Type, Float64Type,
};
use arrow_array::{
    Array, ArrowPrimitiveType, downcast_dictionary_array, downcast_integer_array,
    downcast_temporal_array,
};
use arrow_schema::{DataType, TimeUnit};
use serde_json::Value;

use crate::job_file::error::{Problem, quote};
use crate::job_file::list::{MAX_ROW_BYTES, null, row_too_large};

pub(super) fn write(
    column: &str,
    array: &dyn Array,
    row: usize,
    text: &mut String,
) -> Result<(), Problem> {
    text.clear();
    Writer { column, text, in_json: false }.value(array, row)
}

struct Writer<'a> {
    column: &'a str,
    text: &'a mut String,
    /// Inside a list or an object, where a string has quotes and a null is allowed.
    in_json: bool,
}

impl Writer<'_> {
    fn value(&mut self, array: &dyn Array, at: usize) -> Result<(), Problem> {
        match array.data_type() {
            _ if self.text.len() > MAX_ROW_BYTES => Err(row_too_large()),
            kind if kind.is_null() || array.is_null(at) => {
                if self.in_json {
                    self.bare("null")
                } else {
                    Err(null(self.column))
                }
            }
            DataType::Utf8 => self.string(array.as_string::<i32>().value(at)),
            DataType::LargeUtf8 => self.string(array.as_string::<i64>().value(at)),
            DataType::Utf8View => self.string(array.as_string_view().value(at)),
            DataType::Binary => self.bytes(array.as_binary::<i32>().value(at)),
            DataType::LargeBinary => self.bytes(array.as_binary::<i64>().value(at)),
            DataType::BinaryView => self.bytes(array.as_binary_view().value(at)),
            DataType::FixedSizeBinary(_) => self.fixed(array.as_fixed_size_binary().value(at)),
            DataType::Boolean => self.bare(array.as_boolean().value(at)),
            DataType::Float16 => self.float(native::<Float16Type>(array, at).to_f32()),
            DataType::Float32 => self.float(native::<Float32Type>(array, at)),
            DataType::Float64 => self.float(native::<Float64Type>(array, at)),
            DataType::Decimal32(..) => self.decimal::<Decimal32Type>(array, at),
            DataType::Decimal64(..) => self.decimal::<Decimal64Type>(array, at),
            DataType::Decimal128(..) => self.decimal::<Decimal128Type>(array, at),
            DataType::Decimal256(..) => self.decimal::<Decimal256Type>(array, at),
            DataType::Duration(unit) => self.duration(array, at, *unit),
            DataType::List(_) => self.list(&array.as_list::<i32>().value(at)),
            DataType::LargeList(_) => self.list(&array.as_list::<i64>().value(at)),
            DataType::FixedSizeList(..) => self.list(&array.as_fixed_size_list().value(at)),
            DataType::Struct(fields) => self.each("{", fields.len(), "}", |this, field| {
                this.string(fields[field].name())?;
                this.text.push(':');
                this.value(array.as_struct().column(field), at)
            }),
            DataType::Map(..) => {
                let entries = array.as_map().value(at);
                self.each("{", entries.len(), "}", |this, entry| {
                    let mut key = String::new();
                    write(this.column, entries.column(0), entry, &mut key)?;
                    this.string(&key)?;
                    this.text.push(':');
                    this.value(entries.column(1), entry)
                })
            }
            DataType::Dictionary(..) => downcast_dictionary_array!(
                array => self.value(array.values(), array.key(at).unwrap_or_default()),
                _ => Err(self.refuse(array.data_type())),
            ),
            _ => downcast_integer_array!(
                array => self.bare(array.value(at)),
                _ => self.time(array, at),
            ),
        }
    }

    /// ISO 8601. A moment that has a time zone is given in UTC.
    fn time(&mut self, array: &dyn Array, at: usize) -> Result<(), Problem> {
        let text = downcast_temporal_array!(
            array => match array.data_type() {
                DataType::Timestamp(_, zone) => {
                    let zone = if zone.is_some() { "Z" } else { "" };
                    array.value_as_datetime(at).map(|time| format!("{time:?}{zone}"))
                }
                DataType::Date32 | DataType::Date64 => {
                    array.value_as_date(at).map(|date| date.to_string())
                }
                _ => array.value_as_time(at).map(|time| time.to_string()),
            },
            other => return Err(self.refuse(format_args!("values of the type {other}"))),
        );
        self.string(&text.ok_or_else(|| self.refuse("a date or a time that is out of range"))?)
    }

    /// In seconds and with that unit, so that it can be a `timeout`.
    fn duration(&mut self, array: &dyn Array, at: usize, unit: TimeUnit) -> Result<(), Problem> {
        let (count, per_second) = match unit {
            TimeUnit::Second => (native::<DurationSecondType>(array, at), 1.0),
            TimeUnit::Millisecond => (native::<DurationMillisecondType>(array, at), 1e3),
            TimeUnit::Microsecond => (native::<DurationMicrosecondType>(array, at), 1e6),
            TimeUnit::Nanosecond => (native::<DurationNanosecondType>(array, at), 1e9),
        };
        self.string(&format!("{}s", count as f64 / per_second))
    }

    fn decimal<T: DecimalType>(&mut self, array: &dyn Array, at: usize) -> Result<(), Problem> {
        self.bare(array.as_primitive::<T>().value_as_string(at))
    }

    /// The fewest digits that give the number back. JSON has no word for NaN or infinity.
    fn float(&mut self, number: impl serde::Serialize + Display) -> Result<(), Problem> {
        match serde_json::to_string(&number) {
            Ok(json) if json != "null" => self.bare(json),
            _ => self.string(&number.to_string()),
        }
    }

    /// Sixteen bytes are how Parquet holds a UUID.
    fn fixed(&mut self, bytes: &[u8]) -> Result<(), Problem> {
        let Ok(uuid) = bytes.try_into() else { return self.bytes(bytes) };
        let hex = format!("{:032x}", u128::from_be_bytes(uuid));
        self.string(&[0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]).join("-"))
    }

    /// Older writers do not mark their strings as such.
    fn bytes(&mut self, bytes: &[u8]) -> Result<(), Problem> {
        self.string(str::from_utf8(bytes).map_err(|_| self.refuse("bytes that are not UTF-8"))?)
    }

    fn list(&mut self, items: &dyn Array) -> Result<(), Problem> {
        self.each("[", items.len(), "]", |this, item| this.value(items, item))
    }

    fn each(
        &mut self,
        open: &str,
        count: usize,
        close: &str,
        mut write: impl FnMut(&mut Self, usize) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        self.in_json = true;
        self.text.push_str(open);
        for item in 0..count {
            if item > 0 {
                self.text.push(',');
            }
            write(self, item)?;
        }
        self.bare(close)
    }

    fn string(&mut self, text: &str) -> Result<(), Problem> {
        if self.in_json { self.bare(Value::from(text)) } else { self.bare(text) }
    }

    fn bare(&mut self, value: impl Display) -> Result<(), Problem> {
        write!(self.text, "{value}").map_err(Problem::of)
    }

    fn refuse(&self, what: impl Display) -> Problem {
        let cause = format!("the column {} holds {}", quote(self.column), Problem::of(what).cause);
        Problem::new(cause, "store it as text")
    }
}

fn native<T: ArrowPrimitiveType>(array: &dyn Array, at: usize) -> T::Native {
    array.as_primitive::<T>().value(at)
}
