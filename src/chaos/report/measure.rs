//! Pauses, throughput and latency, from the writes of a run, and how such numbers are written.

use std::cmp::Reverse;
use std::ops::Range;
use std::time::Duration;

use super::{Partition, Report, Write};

/// The stretches in which some write was waiting and none was acknowledged. Time with nothing to write is no pause.
pub fn pauses(partition: &Partition) -> Vec<Range<Duration>> {
    let mut latest_first: Vec<&Write> = partition.writes.iter().collect();
    latest_first.sort_by_key(|write| Reverse(write.during.end));
    let Some(mut end) = latest_first.first().map(|write| write.during.end) else { return Vec::new() };
    let (mut pauses, mut waiting_since) = (Vec::new(), end);
    for write in latest_first {
        if write.acknowledged {
            pauses.push(waiting_since.max(write.during.end)..end);
            end = write.during.end;
        }
        waiting_since = waiting_since.min(write.during.start);
    }
    pauses.push(waiting_since..end);
    pauses
}

pub fn length(range: &Range<Duration>) -> Duration {
    range.end.saturating_sub(range.start)
}

pub fn longest_pause(partition: &Partition) -> Duration {
    pauses(partition).iter().map(length).max().unwrap_or_default()
}

/// A fault answers for its recovery too, so its time lasts until another begins after its end. A pause is placed by
/// its middle, since it starts at the last acknowledgement, a little before its cause.
pub fn pause_per_fault(report: &Report) -> Vec<Duration> {
    let by_middle = |pause: Range<Duration>| ((pause.start + pause.end) / 2, length(&pause));
    let mut pauses: Vec<(Duration, Duration)> = report.partitions.iter().flat_map(pauses).map(by_middle).collect();
    pauses.sort_unstable();
    let first_from = |time| pauses.partition_point(|&(middle, _)| middle < time);
    let longest = |during: &Range<Duration>| {
        let mut starts = report.faults.iter().map(|fault| fault.during.start);
        let next = starts.find(|&start| start > during.start && start >= during.end).unwrap_or(Duration::MAX);
        pauses[first_from(during.start)..first_from(next)].iter().map(|&(_, length)| length).max()
    };
    report.faults.iter().map(|fault| longest(&fault.during).unwrap_or_default()).collect()
}

/// What was acknowledged in some time.
#[derive(Clone, Default)]
pub struct Step {
    pub records: usize,
    /// Of each write, in rising order.
    latencies: Vec<Duration>,
}

impl Step {
    /// Cuts `window` into `count` equal steps.
    pub fn all(report: &Report, window: &Range<Duration>, count: usize) -> Vec<Step> {
        let mut steps = vec![Step::default(); count];
        let writes = report.partitions.iter().flat_map(|partition| &partition.writes);
        for write in writes.filter(|write| write.acknowledged && window.contains(&write.during.end)) {
            let at = (write.during.end - window.start).as_nanos() * count as u128 / length(window).as_nanos();
            steps[at as usize].records += write.records;
            steps[at as usize].latencies.push(length(&write.during));
        }
        steps.iter_mut().for_each(|step| step.latencies.sort_unstable());
        steps
    }

    pub fn percentile(&self, percent: usize) -> Option<Duration> {
        self.latencies.get((self.latencies.len() * percent).div_ceil(100).saturating_sub(1)).copied()
    }
}

/// 1,234,567
pub fn number(count: usize) -> String {
    indicatif::HumanCount(count as u64).to_string()
}

/// A length of time, to about three digits.
pub fn span(span: Duration) -> String {
    let rounded = |value: f64, to: f64| (value * to).round() / to;
    match span.as_secs_f64() {
        seconds @ ..0.01 => format!("{} ms", rounded(seconds * 1e3, 10.0)),
        seconds @ ..0.9995 => format!("{:.0} ms", seconds * 1e3),
        seconds @ ..10.0 => format!("{} s", rounded(seconds, 100.0)),
        seconds @ ..600.0 => format!("{} s", rounded(seconds, 10.0)),
        seconds => format!("{} min", rounded(seconds / 60.0, 10.0)),
    }
}

/// A time in the run. It is always in seconds, as in scenario files and proofs.
pub fn moment(at: Duration) -> String {
    format!("{:.1} s", at.as_secs_f64())
}
