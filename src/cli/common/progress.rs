//! A progress bar on standard error, for work that turns out to be long.

use std::io::{self, IsTerminal};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// Work that is done sooner than this shows no bar.
const DELAY: Duration = Duration::from_millis(500);
/// Enough items to be worth a round trip, and few enough to keep the bar moving.
const BATCH: usize = 200;
const WITH_TOTAL: &str = "{wide_bar} {human_pos}/{human_len} {msg}, {eta} left";
const WITHOUT_TOTAL: &str = "{spinner} {human_pos} {msg} in {elapsed}";

/// Does `work` on a few items at a time, under a progress bar, and gathers what it gives.
pub async fn in_batches<T, Results: IntoIterator + Default + Extend<Results::Item>>(
    unit: &'static str,
    items: &[T],
    work: impl AsyncFn(&[T]) -> Results,
) -> Results {
    let (progress, mut results) = (Progress::new(unit, Some(items.len() as u64)), Results::default());
    for batch in items.chunks(BATCH) {
        results.extend(work(batch).await);
        progress.advance(batch.len() as u64);
    }
    results
}

/// Draws only on a terminal, and clears itself when dropped.
pub struct Progress(Option<ProgressBar>);

impl Progress {
    /// `unit` is what is counted, in the plural.
    pub fn new(unit: &'static str, total: Option<u64>) -> Progress {
        Progress(io::stderr().is_terminal().then(|| {
            let template = if total.is_some() { WITH_TOTAL } else { WITHOUT_TOTAL };
            ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden())
                .with_style(ProgressStyle::with_template(template).expect("both templates are valid"))
                .with_message(unit)
                .with_finish(ProgressFinish::AndClear)
        }))
    }

    /// On a terminal this reads the clock, so call it for a batch at a time.
    pub fn advance(&self, count: u64) {
        let Some(bar) = &self.0 else { return };
        if bar.is_hidden() && bar.elapsed() >= DELAY {
            bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        bar.inc(count);
    }

    /// Takes the bar off the screen while `print` runs.
    pub fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        match &self.0 {
            Some(bar) => bar.suspend(print),
            None => print(),
        }
    }
}
