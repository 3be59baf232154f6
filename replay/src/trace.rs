//! Reads a trace: one row for each VM, in any format that a task list may have.

use std::collections::HashMap;
use std::path::Path;

use bucket_layout::{Cpus, Mebibytes, Resources, TenantName};
use client::job_file::{InputError, NamedRows};
use planner::placement::Ask;

use crate::numbers::{Seconds, millionths};

/// A trace is sorted in memory, at 40 bytes a row.
const MAX_ROWS: usize = 10_000_000;

/// Each costs some hundreds of bytes, here and in the placer.
const MAX_TENANTS: usize = 2_000_000;

/// Room for any hash or path that stands for a customer.
const MAX_TENANT_BYTES: usize = 256;

/// A Unix time in seconds is below this, and one in milliseconds is not.
const MAX_SECONDS: f64 = 1e10;

const REQUIRED: [&str; 4] = ["arrive_s", "duration_s", "cpus", "memory_mib"];
const ARRIVAL: usize = 0;
const DURATION: usize = 1;
const CPUS: usize = 2;
const MEMORY: usize = 3;
const TENANT: usize = 4;

/// VMs in the order of their arrival, and then of the file.
#[derive(Debug)]
pub struct Trace {
    pub(crate) vms: Vec<Vm>,
    tenants: Vec<TenantName>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Vm {
    pub(crate) row: u32,
    pub(crate) arrives: Seconds,
    pub(crate) leaves: Seconds,
    pub(crate) size: Resources,
    tenant: u32,
}

impl Trace {
    /// Reads and checks a whole file, or standard input for `-`.
    pub fn read(path: &Path) -> Result<Self, InputError> {
        let mut rows = NamedRows::open(path, &REQUIRED, &["tenant"])?;
        let (mut vms, mut tenants) = (Vec::new(), HashMap::new());
        while rows.advance()? {
            if vms.len() == MAX_ROWS {
                let cause = format!("the trace has over {MAX_ROWS} rows");
                return Err(rows.error(&cause, "replay a shorter period"));
            }
            let arrives = seconds(&rows, ARRIVAL)?;
            let leaves = Seconds { micros: arrives.micros + seconds(&rows, DURATION)?.micros };
            let size = Resources {
                cpus: Cpus(amount(&rows, CPUS)?),
                memory: Mebibytes(amount(&rows, MEMORY)?),
                ..Resources::default()
            };
            let tenant = tenant(&rows, &mut tenants)?;
            vms.push(Vm { row: vms.len() as u32, arrives, leaves, size, tenant });
        }
        vms.sort_unstable_by_key(|vm| (vm.arrives, vm.row));
        // A trace's own names may be any text, and only their sameness matters.
        let name = |number: usize| number.to_string().parse().expect("digits are a name");
        Ok(Self { vms, tenants: (0..tenants.len()).map(name).collect() })
    }

    /// All that placement may know of a VM.
    pub(crate) fn ask(&self, vm: usize) -> Ask<'_> {
        let Vm { size, tenant, .. } = self.vms[vm];
        Ask { size, template: None, tenant: &self.tenants[tenant as usize], tier: None }
    }
}

fn number(rows: &NamedRows, column: usize) -> Result<f64, InputError> {
    let number = rows.value(column).trim().parse().ok().filter(|it: &f64| it.is_finite());
    number.ok_or_else(|| {
        let help = "write it in digits, with no unit, no grouping, and `.` as the decimal point";
        rows.bad_value(column, "is not a number", help)
    })
}

fn seconds(rows: &NamedRows, column: usize) -> Result<Seconds, InputError> {
    match number(rows, column)? {
        ..0.0 => Err(rows.bad_value(column, "is negative", "write seconds, from 0")),
        number @ ..=MAX_SECONDS => Ok(Seconds { micros: millionths(number) }),
        _ => {
            let flaw = format!("is over the limit of {MAX_SECONDS}");
            Err(rows.bad_value(column, &flaw, "write seconds, not a smaller unit"))
        }
    }
}

fn amount(rows: &NamedRows, column: usize) -> Result<u32, InputError> {
    let number = number(rows, column)?;
    // `2.0` is how pandas writes two, but `2.000` is how much of Europe writes two thousand.
    let may_be_grouped = number < 1000.0 && rows.value(column).trim().ends_with(".000");
    if number.fract() != 0.0 || may_be_grouped {
        let help = "round it up, and do not group the thousands";
        Err(rows.bad_value(column, "is not written as a whole number", help))
    } else if (1.0..=f64::from(u32::MAX)).contains(&number) {
        Ok(number as u32)
    } else {
        let flaw = format!("is not from 1 to {}", u32::MAX);
        Err(rows.bad_value(column, &flaw, "correct it, or remove the row"))
    }
}

/// Numbers the tenants as they first appear.
fn tenant(rows: &NamedRows, known: &mut HashMap<String, u32>) -> Result<u32, InputError> {
    let name = rows.value(TENANT).trim();
    if let Some(&number) = known.get(name) {
        return Ok(number);
    }
    let help = "leave out the column `tenant`, which is optional";
    if name.len() > MAX_TENANT_BYTES {
        return Err(rows.bad_value(TENANT, &format!("is over {MAX_TENANT_BYTES} bytes"), help));
    }
    if known.len() == MAX_TENANTS {
        return Err(rows.error(&format!("the trace has over {MAX_TENANTS} tenants"), help));
    }
    let number = known.len() as u32;
    known.insert(name.to_owned(), number);
    Ok(number)
}
