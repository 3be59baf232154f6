//! What the placer's tests share.

mod consolidating;
mod random;
mod soft_rules;

use std::sync::LazyLock;

use bucket_layout::{Cpus, Mebibytes, Resources, TenantName};

use super::{Ask, Placer};

static ANYONE: LazyLock<TenantName> = LazyLock::new(TenantName::default);

fn size(cpus: u32, gibibytes: u32) -> Resources {
    Resources { cpus: Cpus(cpus), memory: Mebibytes(gibibytes * 1024), disk: Mebibytes(0) }
}

fn ask(cpus: u32, gibibytes: u32) -> Ask<'static> {
    Ask { size: size(cpus, gibibytes), template: None, tenant: &ANYONE, tier: None }
}

/// Each has 16 CPUs and 64 GiB.
fn workers(count: usize) -> Placer {
    Placer::new(vec![size(16, 64); count])
}

impl Placer {
    fn place(&mut self, ask: Ask) -> Option<usize> {
        let worker = self.choose(ask, |_| true)?.worker;
        self.occupy(worker, ask, 1);
        Some(worker)
    }
}
