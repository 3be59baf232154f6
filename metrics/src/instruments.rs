//! Makes and registers metrics. Their names are constants, so none of this can fail at run time.

use std::collections::HashMap;

use bucket_layout::CellAddress;
use prometheus::core::{AtomicU64, Collector, GenericGauge, GenericGaugeVec};
use prometheus::proto::MetricFamily;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry, TextEncoder,
};

/// In seconds, from a folder's latency to a request's time-out. Each costs a series a worker and
/// operation, so they are few.
const DURATIONS: [f64; 8] = [0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0];

pub(crate) type Gauge = GenericGauge<AtomicU64>;
pub(crate) type Gauges = GenericGaugeVec<AtomicU64>;

#[derive(Clone, Default)]
pub(crate) struct Instruments {
    registry: Registry,
    labels: HashMap<String, String>,
}

impl Instruments {
    /// A handle whose metrics all have one more label.
    pub(crate) fn with(&self, label: &str, value: impl ToString) -> Self {
        let mut this = self.clone();
        this.labels.insert(label.to_owned(), value.to_string());
        this
    }

    pub(crate) fn of_cell(&self, address: &CellAddress) -> Self {
        let this = self.with("cell", &address.cell);
        address.region.iter().fold(this, |this, region| this.with("region", region))
    }

    pub(crate) fn gauge(&self, name: &str, help: &str) -> Gauge {
        self.register(Gauge::with_opts(self.options(name, help)))
    }

    pub(crate) fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> Gauges {
        self.register(Gauges::new(self.options(name, help), labels))
    }

    pub(crate) fn counter(&self, name: &str, help: &str) -> IntCounter {
        self.register(IntCounter::with_opts(self.options(name, help)))
    }

    pub(crate) fn counters(&self, name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
        self.register(IntCounterVec::new(self.options(name, help), labels))
    }

    /// A counter for each outcome. They start at 0, or `rate` would miss the first of each.
    pub(crate) fn outcomes(&self, name: &str, help: &str, outcomes: &[&str]) -> IntCounterVec {
        let counters = self.counters(name, help, &["outcome"]);
        outcomes.iter().for_each(|it| counters.with_label_values(&[it]).reset());
        counters
    }

    pub(crate) fn durations(&self, name: &str, help: &str, labels: &[&str]) -> HistogramVec {
        self.histograms(name, help, labels, &DURATIONS)
    }

    pub(crate) fn histograms(
        &self,
        name: &str,
        help: &str,
        labels: &[&str],
        bounds: &[f64],
    ) -> HistogramVec {
        let options = HistogramOpts::from(self.options(name, help)).buckets(bounds.into());
        self.register(HistogramVec::new(options, labels))
    }

    pub(crate) fn register<C: Collector + Clone + 'static>(
        &self,
        made: prometheus::Result<C>,
    ) -> C {
        let metric = made.expect("a metric has a valid name");
        self.registry.register(Box::new(metric.clone())).expect("no two metrics have one name");
        metric
    }

    pub(crate) fn text(&self) -> String {
        let families: Vec<MetricFamily> = self.registry.gather();
        TextEncoder::new().encode_to_string(&families).expect("no gathered family is empty")
    }

    fn options(&self, name: &str, help: &str) -> Opts {
        Opts::new(name, help).const_labels(self.labels.clone())
    }
}
