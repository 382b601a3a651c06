//! Rates and latencies. A record's latency runs from its timestamp, which `send` sets, to its acknowledgement.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use logboom_client::env::Clock;
use logboom_client::producer::{Acknowledgement, Interceptor};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

pub struct Stats {
    clock: Arc<dyn Clock>,
    warmup: u64,
    tallies: Mutex<Tallies>,
}

struct Tallies {
    total: Tally,
    window: Tally,
    /// From the end of the warm-up, if there is one.
    steady: Option<Tally>,
    has_told_of_steady: bool,
}

struct Tally {
    start: Instant,
    records: u64,
    bytes: u64,
    /// How many records took each number of milliseconds.
    latencies: BTreeMap<u64, u64>,
}

/// Consecutive records with one latency, which are counted together.
#[derive(Clone, Copy, Default)]
struct Run {
    latency: u64,
    records: u64,
    bytes: u64,
}

impl Stats {
    pub fn new(clock: Arc<dyn Clock>, warmup: u64) -> Stats {
        let tallies = Tallies { total: Tally::new(), window: Tally::new(), steady: None, has_told_of_steady: false };
        Stats { clock, warmup, tallies: Mutex::new(tallies) }
    }

    pub fn count(&self) -> u64 {
        self.tallies.lock().total.records
    }

    /// What to print about the time since the last such call, once that is `interval` and something has happened.
    pub fn end_window(&self, interval: Duration) -> Option<String> {
        let tallies = &mut *self.tallies.lock();
        if tallies.window.start.elapsed() < interval || tallies.window.records == 0 {
            return None;
        }
        let window = std::mem::replace(&mut tallies.window, Tally::new()).summary();
        let is_news = tallies.steady.is_some() && !std::mem::replace(&mut tallies.has_told_of_steady, true);
        Some(format!(
            "{}{} records sent, {:.1} records/sec ({:.2} MB/sec), {:.1} ms avg latency, {}.0 ms max latency.",
            if is_news { "In steady state.\n" } else { "" },
            window.records,
            window.records_per_second,
            window.mib_per_second,
            window.mean_ms,
            window.max_ms
        ))
    }

    /// `metrics` is the client's id and the number of records that failed, if counters are wanted.
    pub fn report(&self, metrics: Option<(&str, u64)>) -> Report {
        let tallies = self.tallies.lock();
        let total = tallies.total.summary();
        let metrics = metrics.into_iter().flat_map(|(client, failed)| {
            let counters = [
                ("record-error-total", failed as f64),
                ("record-send-rate", total.records_per_second),
                ("record-send-total", (total.records + failed) as f64),
            ];
            counters.map(|(name, value)| (format!("producer-metrics:{name}:{{client-id={client}}}"), value))
        });
        Report { metrics: metrics.collect(), total, steady_state: tallies.steady.as_ref().map(Tally::summary) }
    }
}

impl Interceptor for Stats {
    fn on_acknowledgement(&self, acknowledgement: &Acknowledgement) {
        if acknowledgement.error().is_some() {
            return;
        }
        let (now, mut run) = (self.clock.unix_millis(), Run::default());
        let tallies = &mut *self.tallies.lock();
        acknowledgement.for_each_record(|record, _| {
            let latency = (now - record.timestamp.0).max(0) as u64;
            let ends_warmup = self.warmup > 0 && tallies.total.records + run.records == self.warmup;
            if latency != run.latency || ends_warmup {
                tallies.add(std::mem::replace(&mut run, Run { latency, ..Run::default() }));
            }
            if ends_warmup {
                tallies.steady = Some(Tally::new());
            }
            run.records += 1;
            run.bytes += record.value.map_or(0, <[u8]>::len) as u64;
        });
        tallies.add(run);
    }
}

impl Tallies {
    fn add(&mut self, run: Run) {
        for tally in [&mut self.total, &mut self.window].into_iter().chain(&mut self.steady).filter(|_| run.records > 0)
        {
            tally.records += run.records;
            tally.bytes += run.bytes;
            *tally.latencies.entry(run.latency).or_default() += run.records;
        }
    }
}

impl Tally {
    fn new() -> Tally {
        Tally { start: Instant::now(), records: 0, bytes: 0, latencies: BTreeMap::new() }
    }

    fn summary(&self) -> Summary {
        let seconds = self.start.elapsed().as_secs_f64();
        let total_ms: f64 = self.latencies.iter().map(|(&ms, &records)| ms as f64 * records as f64).sum();
        Summary {
            records: self.records,
            records_per_second: self.records as f64 / seconds,
            mib_per_second: self.bytes as f64 / f64::from(1 << 20) / seconds,
            mean_ms: total_ms / self.records.max(1) as f64,
            max_ms: self.latencies.keys().last().copied().unwrap_or(0),
            p50_ms: self.percentile(0.5),
            p95_ms: self.percentile(0.95),
            p99_ms: self.percentile(0.99),
            p999_ms: self.percentile(0.999),
        }
    }

    fn percentile(&self, share: f64) -> u64 {
        let (rank, mut passed) = ((share * self.records as f64) as u64, 0);
        let reached = self.latencies.iter().find(|&(_, records)| {
            passed += records;
            passed > rank
        });
        reached.map_or(0, |(&ms, _)| ms)
    }
}

#[derive(Serialize)]
pub struct Report {
    total: Summary,
    steady_state: Option<Summary>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    metrics: BTreeMap<String, f64>,
}

#[derive(Serialize)]
struct Summary {
    records: u64,
    records_per_second: f64,
    mib_per_second: f64,
    mean_ms: f64,
    max_ms: u64,
    p50_ms: u64,
    p95_ms: u64,
    p99_ms: u64,
    p999_ms: u64,
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steady = self.steady_state.iter().map(|summary| (" steady state", summary));
        for (kind, summary) in [("", &self.total)].into_iter().chain(steady) {
            let Summary { records, records_per_second, mib_per_second, mean_ms, max_ms, .. } = summary;
            let Summary { p50_ms, p95_ms, p99_ms, p999_ms, .. } = summary;
            writeln!(
                f,
                "{records}{kind} records sent, {records_per_second:.6} records/sec ({mib_per_second:.2} MB/sec), \
                 {mean_ms:.2} ms avg latency, {max_ms}.00 ms max latency, {p50_ms} ms 50th, {p95_ms} ms 95th, \
                 {p99_ms} ms 99th, {p999_ms} ms 99.9th."
            )?;
        }
        if let Some(width) = self.metrics.keys().map(String::len).max() {
            writeln!(f, "\n{:width$}   Value", "Metric Name")?;
            self.metrics.iter().try_for_each(|(name, value)| writeln!(f, "{name:width$} : {value:.3}"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_latency_that_so_many_records_stay_below() {
        let tally = Tally { records: 1000, latencies: [(1, 500), (2, 490), (7, 9), (90, 1)].into(), ..Tally::new() };
        let Summary { p50_ms, p95_ms, p99_ms, p999_ms, max_ms, mean_ms, .. } = tally.summary();
        assert_eq!(([p50_ms, p95_ms, p99_ms, p999_ms, max_ms], mean_ms), ([2, 2, 7, 90, 90], 1.633));
    }
}
