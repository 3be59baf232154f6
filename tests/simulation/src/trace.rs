//! With `TRACE=1`, prints the daemons' logs and every write, on the virtual clock.

use std::fmt;

use tokio::time::Instant;
use tracing::Level;
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

struct Since(Instant);

impl FormatTime for Since {
    fn format_time(&self, to: &mut Writer<'_>) -> fmt::Result {
        write!(to, "{:9.3}", self.0.elapsed().as_secs_f64())
    }
}

pub(crate) fn start() -> Option<DefaultGuard> {
    std::env::var_os("TRACE")?;
    let lines = tracing_subscriber::fmt().with_max_level(Level::DEBUG).with_target(false);
    Some(tracing::subscriber::set_default(lines.with_timer(Since(Instant::now())).finish()))
}
