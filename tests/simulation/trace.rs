//! The time in one run, and its story.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{EnvFilter, Layer, registry};

use crate::counters;
use crate::setup::Host;

/// Clones share one story.
#[derive(Clone, Default)]
pub struct Trace(Arc<Mutex<Story>>);

#[derive(Default)]
struct Story {
    now: Duration,
    /// Whose step it is.
    host: Host,
    text: String,
}

impl Trace {
    pub fn now(&self) -> Duration {
        self.0.lock().now
    }

    pub fn begin_step(&self, now: Duration, host: Host) {
        let story = &mut *self.0.lock();
        (story.now, story.host) = (now, host);
    }

    pub fn note(&self, event: impl fmt::Display) {
        tracing::info!(target: "simulation", "==== {event}");
        let Story { now, text, .. } = &mut *self.0.lock();
        *text += &format!("{:8.3} {event}\n", now.as_secs_f64());
    }

    pub fn text(&self) -> String {
        self.0.lock().text.clone()
    }

    /// If `RUST_LOG` is set, prints what this thread's nodes log, with the story in between.
    pub fn show_logs(&self) -> Option<DefaultGuard> {
        let filter = EnvFilter::new(format!("simulation=info,{}", std::env::var("RUST_LOG").ok()?));
        let logs = tracing_subscriber::fmt::layer().with_timer(self.clone()).with_ansi(false).with_test_writer();
        Some(tracing::subscriber::set_default(registry().with(logs.with_filter(filter)).with(counters::layer())))
    }
}

impl FormatTime for Trace {
    fn format_time(&self, writer: &mut Writer<'_>) -> fmt::Result {
        let Story { now, host, .. } = *self.0.lock();
        write!(writer, "{:8.3} {host:?}", now.as_secs_f64())
    }
}
