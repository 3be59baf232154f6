//! A large cell, of a hundred sandboxes a worker, through the real decision, audit and encoding.
//! Its workers are the fakes of these tests. `scripts/bench plan` runs it at full size.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bucket_layout::head::PlanId;
use bucket_layout::job::{Group, Job, Outcome, Templates};
use bucket_layout::offer::Offer;
use bucket_layout::part::Part;
use bucket_layout::plan_object::{self, Layout};
use bucket_layout::request::Request;
use bucket_layout::template::{Defaults, Kernel, Template};
use bucket_layout::{Arch, Blob, Digest, Mebibytes, Resources, Terms, Tier};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::cell::Cell;
use crate::audit::audit;
use crate::decide;

const SANDBOXES_PER_WORKER: u32 = 100;
const SIZES: [(u32, u32); 8] =
    [(1, 512), (1, 2048), (1, 8192), (2, 2048), (2, 8192), (2, 16384), (4, 4096), (4, 32768)];
const TENANTS: u32 = 200;
const TEMPLATES: u32 = 50;
const TICKS: usize = 21;

/// How the sandboxes come.
#[derive(Clone, Copy)]
struct Shape {
    name: &'static str,
    sandboxes_per_job: u32,
    sizes_per_job: u32,
    worker_cpus: u32,
}

/// The first fills five sixths of the cell's CPUs.
const SHAPES: [Shape; 3] = [
    Shape {
        name: "jobs of 100 in 4 sizes",
        sandboxes_per_job: 100,
        sizes_per_job: 4,
        worker_cpus: 256,
    },
    Shape { name: "jobs of 10", sandboxes_per_job: 10, sizes_per_job: 1, worker_cpus: 256 },
    Shape {
        name: "jobs of 1,000, most queued",
        sandboxes_per_job: 1000,
        sizes_per_job: 4,
        worker_cpus: 64,
    },
];

struct Large {
    cell: Cell,
    shape: Shape,
    templates: Vec<Arc<Template>>,
    sample: Arc<Job>,
    layout: Option<Layout>,
    dice: StdRng,
}

struct Tick {
    /// Of deciding, of auditing and of encoding.
    times: [Duration; 3],
    bytes: usize,
}

impl Tick {
    fn time(&self) -> Duration {
        self.times.iter().sum()
    }
}

impl Large {
    fn new(sandboxes: u32, shape: Shape) -> Self {
        let mut cell = Cell::of(&vec![1; (sandboxes / SANDBOXES_PER_WORKER) as usize]);
        let capacity = Resources::new(shape.worker_cpus, 5120 * shape.worker_cpus);
        let offer = Offer::plain(Resources { disk: Mebibytes(1 << 20), ..capacity });
        cell.workers.iter_mut().for_each(|worker| worker.status.offer = offer.clone());
        let (templates, sample) = ((0..TEMPLATES).map(template).collect(), cell.job(&[(1, 1)]));
        Self { cell, shape, templates, sample, layout: None, dice: StdRng::seed_from_u64(1) }
    }

    fn submit(&mut self, sandboxes: u32) {
        let Shape { sandboxes_per_job, sizes_per_job, .. } = self.shape;
        for _ in 0..sandboxes / sandboxes_per_job {
            let each = sandboxes_per_job / sizes_per_job;
            let sizes = SIZES.sample(&mut self.dice, sizes_per_job as usize).zip(0..);
            let groups = sizes.map(|(&(cpus, memory), at)| Group {
                resources: Resources { disk: Mebibytes(1024), ..Resources::new(cpus, memory) },
                positions: at * each..(at + 1) * each,
            });
            let mut job = Job::clone(&self.sample);
            job.tasks.groups = groups.collect();
            job.positions = job.tasks.positions();
            job.id = self.dice.random::<[u8; 16]>().into();
            let template = self.templates.choose(&mut self.dice).unwrap().clone();
            job.templates = Templates::Named { name: "template".parse().unwrap(), template };
            let tenant = self.dice.random_range(0..TENANTS);
            let tier = Some(if tenant % 3 == 0 { Tier::Free } else { Tier::Paid });
            job.terms =
                Terms { tenant: format!("t{tenant}").parse().unwrap(), tier, ..Terms::default() };
            self.cell.inbox.push(Request::Submit(job.into()));
        }
    }

    /// So many in a hundred end, wherever they are, and as many arrive.
    fn churn(&mut self, sandboxes: u32, percent: u32) {
        for worker in &mut self.cell.workers {
            worker.end(Outcome::Succeeded, |_| self.dice.random_ratio(percent, 100));
        }
        self.submit(sandboxes * percent / 100);
    }

    /// All that a leader computes between reading the bucket and writing it.
    fn tick(&mut self) -> Tick {
        let inputs = self.cell.observe();
        let generation = self.layout.as_ref().map_or(1, |it| it.reference.id.generation + 1);
        let id = PlanId { era: 0, generation, write: inputs.seed };
        let to = (Digest::of(b"fleet").shorten(), &self.sample.cell);

        let began = Instant::now();
        let next = decide::plan(&self.cell.plan, &inputs);
        let decided = began.elapsed();
        assert_eq!(audit(&self.cell.plan, &inputs, &next), Ok(()));
        let audited = began.elapsed();
        let mut bytes = 0;
        if next != self.cell.plan {
            let parent = self.layout.as_ref().map(|layout| (&self.cell.plan, layout));
            let (object, layout) = plan_object::encode(&next, id, to, parent);
            (bytes, self.layout) = (object.len(), Some(layout));
        }
        self.cell.plan = next;
        Tick { times: [decided, audited - decided, began.elapsed() - audited], bytes }
    }
}

/// As large as that of a usual image.
fn template(number: u32) -> Arc<Template> {
    let part = |at: u32| {
        let blob = Blob::of(format!("{number} {at}").as_bytes());
        Part { id: blob.digest, copy: blob.digest.shorten(), blob }
    };
    let env = [("PATH".to_owned(), "/usr/local/bin:/usr/bin:/bin".to_owned())].into();
    Arc::new(Template {
        origin: format!("example.org/image@sha256:{}", part(0).id),
        arch: Arch::HOST,
        kernel: Kernel { release: "6.1.0-cloud".to_owned(), image: part(1), modules: part(2) },
        layers: (3..7).map(part).collect(),
        defaults: Defaults { env, ..Defaults::default() },
        warm: None,
    })
}

fn median(mut ticks: Vec<Tick>) -> Tick {
    ticks.sort_by_key(Tick::time);
    ticks.swap_remove(ticks.len() / 2)
}

fn report(what: &str, tick: &Tick) {
    let (time, [decide, audit, encode]) = (tick.time(), tick.times);
    println!(
        "  {what}: {time:.1?} (decide {decide:.1?}, audit {audit:.1?}, encode {encode:.1?}), {} bytes",
        tick.bytes
    );
}

/// The median of three first plans, and the cell after the last.
fn plan_whole(sandboxes: u32, shape: Shape) -> (Tick, Large) {
    let (mut ticks, mut last) = (Vec::new(), None);
    for _ in 0..3 {
        drop(last.take());
        let large = last.insert(Large::new(sandboxes, shape));
        large.submit(sandboxes);
        ticks.push(large.tick());
        assert!(large.cell.plan.jobs.values().all(|planned| planned.pool.is_empty()));
        assert_eq!(large.cell.held().iter().sum::<u64>(), u64::from(sandboxes));
    }
    (median(ticks), last.unwrap())
}

#[test]
fn a_large_cell_uploads_what_changed() {
    let largest = std::env::var("SANDBOXES").ok().map(|text| text.parse::<u32>().unwrap());
    let sizes = largest.map_or(vec![10_000], |largest| vec![largest / 10, largest]);
    for shape in &SHAPES[..if largest.is_some() { SHAPES.len() } else { 1 }] {
        let mut wholes = Vec::new();
        for &sandboxes in &sizes {
            println!(
                "{sandboxes} sandboxes on {} workers, as {}",
                sandboxes / SANDBOXES_PER_WORKER,
                shape.name
            );
            let (whole, mut large) = plan_whole(sandboxes, *shape);
            report("a whole plan", &whole);
            large.cell.obey();
            large.tick();
            large.cell.obey();
            report("no change", &median((0..5).map(|_| large.tick()).collect()));
            large.submit(shape.sandboxes_per_job);
            let one_more = large.tick();
            report("one more job", &one_more);
            large.cell.obey();

            let mut ticks = Vec::new();
            for _ in 0..TICKS {
                large.churn(sandboxes, 1);
                ticks.push(large.tick());
                large.cell.obey();
            }
            let slowest = ticks.iter().map(Tick::time).max().unwrap();
            let mean_bytes = ticks.iter().map(|tick| tick.bytes).sum::<usize>() / TICKS;
            let typical = median(ticks);
            report("1% changing, the median", &typical);
            println!(
                "  the slowest of those {TICKS}: {slowest:.1?}; their mean: {mean_bytes} bytes"
            );
            assert!(
                largest.is_some()
                    || (one_more.bytes < whole.bytes / 10 && mean_bytes < whole.bytes / 2)
            );
            wholes.push(whole.time());
        }
        if let [small, large] = wholes[..] {
            println!("ten times the size costs {:.1} times as much", large.div_duration_f64(small));
        }
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        println!("peak memory so far, with the fake workers': {}\n", peak.trim());
    }
}
