//! `holdfast gateway`.

use bucket_layout::{Served, Vital};
use prometheus::{Histogram, IntCounter};

use super::Daemon;
use crate::instruments::{Gauge, Gauges, Instruments};

/// In seconds, from a warm answer to a start without a snapshot.
const LATENCIES: [f64; 12] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0];

pub(crate) struct Gateway {
    /// For each of [`Served::ALL`].
    requests: [(IntCounter, Histogram); 5],
    services: Gauge,
    workers: Gauges,
    connections: Gauge,
}

impl Gateway {
    pub(crate) fn new(it: &Instruments) -> Self {
        let counts = it.counters(
            "holdfast_gateway_requests_total",
            "Requests that it has begun to answer.",
            &["outcome"],
        );
        let times = it.histograms(
            "holdfast_gateway_request_duration_seconds",
            "How long that took.",
            &["outcome"],
            &LATENCIES,
        );
        Self {
            requests: Served::ALL
                .map(|it| [it.as_str()])
                .map(|it| (counts.with_label_values(&it), times.with_label_values(&it))),
            services: it.gauge("holdfast_gateway_services", "Those in its last known good routes."),
            workers: it.gauges("holdfast_gateway_workers", "Those in its roster.", &["state"]),
            connections: it.gauge("holdfast_gateway_connections", "Those of its clients."),
        }
    }
}

impl Daemon for Gateway {
    fn note(&self, vital: Vital<'_>) {
        match vital {
            Vital::Request(served, took) => {
                let (count, time) = &self.requests[served as usize];
                count.inc();
                time.observe(took.as_secs_f64());
            }
            Vital::Gateway { services, workers_up, workers_down, connections } => {
                self.services.set(services);
                self.workers.with_label_values(&["up"]).set(workers_up);
                self.workers.with_label_values(&["down"]).set(workers_down);
                self.connections.set(connections);
            }
            _ => {}
        }
    }
}
