//! The process's log, on standard error. Its level can change while the process runs.

use std::io::{self, IsTerminal};

use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, Registry, fmt, reload};

/// `None` where another program, such as the simulator, does the logging.
static FILTER: Mutex<Option<Filter>> = Mutex::new(None);

struct Filter {
    handle: reload::Handle<EnvFilter, Registry>,
    /// Those that name a module keep their effect when the level changes.
    directives: String,
    level: LevelFilter,
}

/// `RUST_LOG` wins over `default`.
pub fn start(default: &str) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(default));
    let directives = filter.to_string();
    let level = directives.split(',').find_map(|bare| bare.parse().ok()).unwrap_or(LevelFilter::OFF);
    let (filter, handle) = reload::Layer::new(filter);
    let lines = fmt::layer().with_target(false).log_internal_errors(false);
    let lines = lines.with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
    tracing_subscriber::registry().with(filter).with(lines).init();
    *FILTER.lock() = Some(Filter { handle, directives, level });
}

pub fn level() -> LevelFilter {
    FILTER.lock().as_ref().map_or(LevelFilter::OFF, |filter| filter.level)
}

pub fn set_level(level: LevelFilter) {
    if let Some(filter) = &mut *FILTER.lock() {
        filter.level = level;
        _ = filter.handle.reload(EnvFilter::new(&filter.directives).add_directive(level.into()));
    }
}
