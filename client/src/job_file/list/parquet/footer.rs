//! Checks a footer before the parquet crate parses it, since a deep schema overflows its stack.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::damaged;
use super::thrift::{self, Item};
use crate::job_file::encoding::unreadable;
use crate::job_file::error::Problem;
use crate::job_file::list::{MAX_COLUMNS, too_many_columns};

/// It is parsed whole, into a few times its size. This is some 500,000 column chunks.
const MAX_FOOTER_BYTES: u32 = 64 << 20;

/// Every level is a few calls deep. A struct takes one level, and a list or a map two.
const MAX_SCHEMA_DEPTH: usize = 64;

const SCHEMA: i64 = 2;
const CHILDREN: i64 = 5;

pub(super) fn check(file: &File) -> Result<(), Problem> {
    let mut schema = Schema::default();
    let mut children = 0;
    thrift::walk(&read(file)?[..], |path, item| match (path, item) {
        ([SCHEMA, CHILDREN], Item::Number(count)) => children = count,
        ([SCHEMA], Item::EndOfStruct) => schema.add(std::mem::take(&mut children)),
        _ => {}
    })
    .map_err(|_| damaged("its footer cannot be read"))?;
    if schema.depth > MAX_SCHEMA_DEPTH {
        let cause = format!("its columns are nested over {MAX_SCHEMA_DEPTH} levels deep");
        return Err(Problem::new(cause, "store the deepest as JSON text"));
    }
    if schema.leaves > MAX_COLUMNS { Err(too_many_columns()) } else { Ok(()) }
}

/// The file ends with the footer, its length and `PAR1`.
fn read(file: &File) -> Result<Vec<u8>, Problem> {
    let cut_short = || Problem::new("the Parquet file is cut short", "copy or write it again");
    let mut tail = [0; 8];
    let size = file.metadata().map_err(unreadable)?.len();
    let end = size.checked_sub(tail.len() as u64).ok_or_else(cut_short)?;
    file.read_exact_at(&mut tail, end).map_err(unreadable)?;
    let [length @ .., b'P', b'A', b'R', b'1'] = tail else { return Err(cut_short()) };
    let length = u32::from_le_bytes(length);
    let start = end.checked_sub(length.into()).ok_or_else(cut_short)?;
    if length > MAX_FOOTER_BYTES {
        let cause = format!("its footer is over the limit of {} MiB", MAX_FOOTER_BYTES >> 20);
        return Err(Problem::new(cause, "write it with larger row groups, or fewer columns"));
    }
    let mut footer = vec![0; length as usize];
    file.read_exact_at(&mut footer, start).map_err(unreadable)?;
    Ok(footer)
}

/// The shape of a tree that comes as a list, parents first.
#[derive(Default)]
struct Schema {
    /// For each open group, how many children are still to come.
    open: Vec<i64>,
    depth: usize,
    leaves: usize,
}

impl Schema {
    fn add(&mut self, children: i64) {
        while self.open.pop_if(|left| *left == 0).is_some() {}
        if let Some(left) = self.open.last_mut() {
            *left -= 1;
        }
        self.depth = self.depth.max(self.open.len());
        if children > 0 {
            self.open.push(children);
        } else {
            self.leaves += 1;
        }
    }
}
