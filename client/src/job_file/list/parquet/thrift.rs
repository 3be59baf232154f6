//! Walks a struct in Thrift's compact protocol, which Parquet's footer and page headers are.
//!
//! The parquet crate acts on their numbers before it shows them to anyone.

use std::io::{self, ErrorKind, Read};

/// Parquet's own structs go about half as deep.
const MAX_DEPTH: usize = 20;

const TRUE: u8 = 1;
const FALSE: u8 = 2;
const BYTE: u8 = 3;
const I16: u8 = 4;
const I64: u8 = 6;
const DOUBLE: u8 = 7;
const BINARY: u8 = 8;
const LIST: u8 = 9;
const STRUCT: u8 = 12;

pub(super) enum Item {
    Number(i64),
    EndOfStruct,
}

/// Shows each item with the ids of the fields that lead to it.
pub(super) fn walk(input: impl Read, visit: impl FnMut(&[i64], Item)) -> io::Result<()> {
    Walker { input, visit, path: Vec::new() }.value(STRUCT, 0)
}

struct Walker<R, F> {
    input: R,
    visit: F,
    path: Vec<i64>,
}

impl<R: Read, F: FnMut(&[i64], Item)> Walker<R, F> {
    fn value(&mut self, kind: u8, depth: usize) -> io::Result<()> {
        match kind {
            _ if depth > MAX_DEPTH => Err(ErrorKind::InvalidData.into()),
            TRUE | FALSE | BYTE => skip(&mut self.input, 1),
            I16..=I64 => signed(&mut self.input).map(|n| (self.visit)(&self.path, Item::Number(n))),
            DOUBLE => skip(&mut self.input, 8),
            BINARY => varint(&mut self.input).and_then(|length| skip(&mut self.input, length)),
            LIST => {
                let (length, kind) = halves(&mut self.input)?;
                let length = if length == 15 { varint(&mut self.input)? } else { length.into() };
                (0..length).try_for_each(|_| self.value(kind, depth + 1))
            }
            STRUCT => self.fields(depth),
            _ => Err(ErrorKind::InvalidData.into()),
        }
    }

    fn fields(&mut self, depth: usize) -> io::Result<()> {
        let mut id: i64 = 0;
        while let (step, kind @ 1..) = halves(&mut self.input)? {
            id = if step == 0 { signed(&mut self.input)? } else { id.wrapping_add(step.into()) };
            // As a field, a boolean is all in its kind.
            if !matches!(kind, TRUE | FALSE) {
                self.path.push(id);
                self.value(kind, depth + 1)?;
                self.path.pop();
            }
        }
        (self.visit)(&self.path, Item::EndOfStruct);
        Ok(())
    }
}

pub(super) fn varint(input: &mut impl Read) -> io::Result<u64> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = byte(input)?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(ErrorKind::InvalidData.into())
}

pub(super) fn skip(input: &mut impl Read, length: u64) -> io::Result<()> {
    let skipped = io::copy(&mut input.take(length), &mut io::sink())?;
    if skipped == length { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
}

fn signed(input: &mut impl Read) -> io::Result<i64> {
    varint(input).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

fn halves(input: &mut impl Read) -> io::Result<(u8, u8)> {
    byte(input).map(|byte| (byte >> 4, byte & 0x0f))
}

fn byte(input: &mut impl Read) -> io::Result<u8> {
    let mut byte = [0];
    input.read_exact(&mut byte).map(|()| byte[0])
}
