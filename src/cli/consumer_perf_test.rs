//! `consumer-perf-test`: reads records as fast as it can, and reports the rate.

use std::fmt;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::ZonedDateTime;
use logboom_client::consumer::{OffsetReset, Rebalance};
use logboom_client::{Config, Consumer, ConsumerConfig};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

use super::common::{ConnectArgs, OutputArgs, Progress, Stdout};
use super::consuming::{self, TopicArgs};

const MEGABYTE: f64 = (1 << 20) as f64;
const COLUMNS: &str = "data.consumed.in.MB, MB.sec, data.consumed.in.nMsg, nMsg.sec, \
    rebalance.time.ms, fetch.time.ms, fetch.MB.sec, fetch.nMsg.sec";

/// Measure how fast a consumer reads.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  logboom consumer-perf-test --topic orders --num-records 1000000")]
pub struct ConsumerPerfTest {
    #[command(flatten)]
    topics: TopicArgs,
    /// How many records to read
    #[arg(long, value_name = "COUNT", alias = "messages")]
    num_records: u64,
    /// The group to read in [default: a new one]
    #[arg(long, value_name = "ID")]
    group: Option<String>,
    /// Where the group has committed nothing, begin with the next new record instead of the oldest
    #[arg(long)]
    from_latest: bool,
    /// The most to fetch from one partition at a time
    #[arg(long, value_name = "BYTES", default_value = "1048576")]
    fetch_size: String,
    /// The size of each socket's receive buffer
    #[arg(long, value_name = "BYTES", default_value = "2097152", allow_negative_numbers = true)]
    socket_buffer_size: String,
    /// Stop when no record has come for this long
    #[arg(long, value_name = "MILLIS", default_value_t = 10_000, num_args = 0..=1, default_missing_value = "10000")]
    timeout: u64,
    /// Print a line for each reporting interval, in place of one at the end
    #[arg(long)]
    show_detailed_stats: bool,
    /// The length of that interval
    #[arg(long, value_name = "MILLIS", default_value_t = 5000, value_parser = clap::value_parser!(u64).range(1..))]
    reporting_interval: u64,
    /// How to print times, as a pattern of Java's SimpleDateFormat
    #[arg(long, value_name = "PATTERN", default_value = "yyyy-MM-dd HH:mm:ss:SSS", value_parser = strftime_of)]
    date_format: String,
    /// Leave out the line that names the columns
    #[arg(long)]
    hide_header: bool,
    /// Print totals at the end, under the names of Java's metrics
    #[arg(long)]
    print_metrics: bool,
    /// Kafka ignores these too
    #[arg(long, hide = true, alias = "num-fetch-threads", action = clap::ArgAction::Append)]
    threads: Vec<u32>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    connect: ConnectArgs,
}

/// What has been done by some moment.
#[derive(Clone)]
struct Tally {
    at: Instant,
    time: String,
    records: u64,
    bytes: u64,
    rebalancing: Duration,
}

#[derive(Default)]
struct Rebalances {
    count: u64,
    took: Duration,
    began: Option<Instant>,
}

impl ConsumerPerfTest {
    pub fn run(self) -> Result<()> {
        let config = self.config()?;
        consuming::block_on(async {
            let mut consumer = Consumer::new(config)?;
            self.topics.subscribe(&mut consumer)?;
            consumer.client().reach().await?;
            let measured = self.measure(&mut consumer).await;
            consuming::close(consumer).await;
            measured
        })
    }

    fn config(&self) -> Result<ConsumerConfig> {
        let mut config = ConsumerConfig::default();
        config.client.client_id = "perf-consumer-client".to_owned();
        let mut config = self.connect.config(config)?;
        config.set("group.id", &self.group.clone().unwrap_or_else(|| consuming::new_group("perf")))?;
        config.set("receive.buffer.bytes", &self.socket_buffer_size)?;
        config.set("max.partition.fetch.bytes", &self.fetch_size)?;
        config.auto_offset_reset = Some(if self.from_latest { OffsetReset::Latest } else { OffsetReset::Earliest });
        Ok(config)
    }

    async fn measure(&self, consumer: &mut Consumer) -> Result<()> {
        if !self.hide_header && !self.output.is_json() {
            let first = if self.show_detailed_stats { "time, threadId" } else { "start.time, end.time" };
            writeln!(Stdout, "{first}, {COLUMNS}")?;
        }
        let rebalances = watch_rebalances(consumer);
        let tally = |records, bytes| Tally {
            at: Instant::now(),
            time: ZonedDateTime::now().strftime(&self.date_format).to_string(),
            records,
            bytes,
            rebalancing: rebalances.lock().took,
        };
        let (start, progress) = (tally(0, 0), Progress::new("records", Some(self.num_records)));
        let (mut records, mut bytes, mut reported) = (0, 0, start.clone());
        while records < self.num_records {
            let polled = consumer.poll(Duration::from_millis(self.timeout)).await?;
            if polled.is_empty() {
                progress.suspend(|| self.warn_of_timeout())?;
                break;
            }
            records += polled.len() as u64;
            bytes += polled.iter().flat_map(|it| it.key.iter().chain(&it.value)).map(|it| it.len() as u64).sum::<u64>();
            progress.advance(polled.len() as u64);
            if self.show_detailed_stats && reported.at.elapsed() >= Duration::from_millis(self.reporting_interval) {
                let before = std::mem::replace(&mut reported, tally(records, bytes));
                progress.suspend(|| self.output.print(&Report::between(&before, &reported, true)))?;
            }
        }
        drop(progress);
        if !self.show_detailed_stats {
            self.output.print(&Report::between(&start, &tally(records, bytes), false))?;
        }
        if self.print_metrics && !self.output.is_json() {
            print_metrics(&consumer.client().config().client_id, &tally(records, bytes), rebalances.lock().count)?;
        }
        Ok(())
    }

    fn warn_of_timeout(&self) -> std::io::Result<()> {
        let warning = format!(
            "WARNING: Exiting before consuming the expected number of records: timeout ({} ms) exceeded. \
             You can use the --timeout option to increase the timeout.",
            self.timeout
        );
        if self.output.is_json() { writeln!(std::io::stderr(), "{warning}") } else { writeln!(Stdout, "{warning}") }
    }
}

/// The first rebalance begins now.
fn watch_rebalances(consumer: &mut Consumer) -> Arc<Mutex<Rebalances>> {
    let rebalances = Arc::new(Mutex::new(Rebalances { began: Some(Instant::now()), ..Rebalances::default() }));
    let watched = rebalances.clone();
    consumer.set_listener(move |_: &Consumer, change: &Rebalance| {
        let Rebalances { count, took, began } = &mut *watched.lock();
        if let Rebalance::Assigned(_) = change {
            *count += 1;
            *took += began.take().map_or(Duration::ZERO, |began| began.elapsed());
        } else {
            began.get_or_insert_with(Instant::now);
        }
        Ok(())
    });
    rebalances
}

fn print_metrics(client_id: &str, end: &Tally, rebalances: u64) -> Result<()> {
    let metrics = [
        ("coordinator-metrics:rebalance-latency-total", end.rebalancing.as_millis() as u64),
        ("coordinator-metrics:rebalance-total", rebalances),
        ("fetch-manager-metrics:bytes-consumed-total", end.bytes),
        ("fetch-manager-metrics:records-consumed-total", end.records),
    ];
    let metrics = metrics.map(|(name, value)| (format!("consumer-{name}:{{client-id={client_id}}}"), value));
    let width = metrics.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    writeln!(Stdout, "\n{:width$}   Value", "Metric Name")?;
    Ok(metrics.iter().try_for_each(|(name, value)| writeln!(Stdout, "{name:width$} : {value}.000"))?)
}

/// Amounts are totals so far. Times and rates are for the stretch from `start_time` to `end_time`.
#[derive(Serialize)]
struct Report<'a> {
    #[serde(skip)]
    is_interval: bool,
    start_time: &'a str,
    end_time: &'a str,
    megabytes: f64,
    megabytes_per_second: f64,
    records: u64,
    records_per_second: f64,
    rebalance_ms: u128,
    fetch_ms: u128,
    fetch_megabytes_per_second: f64,
    fetch_records_per_second: f64,
}

impl<'a> Report<'a> {
    fn between(start: &'a Tally, end: &'a Tally, is_interval: bool) -> Report<'a> {
        let (megabytes, records) = ((end.bytes - start.bytes) as f64 / MEGABYTE, (end.records - start.records) as f64);
        let (elapsed, rebalancing) = (end.at - start.at, end.rebalancing - start.rebalancing);
        let fetching = elapsed.saturating_sub(rebalancing);
        let rate = |amount: f64, time: Duration| if time.is_zero() { 0.0 } else { amount / time.as_secs_f64() };
        Report {
            is_interval,
            start_time: &start.time,
            end_time: &end.time,
            megabytes: end.bytes as f64 / MEGABYTE,
            megabytes_per_second: rate(megabytes, elapsed),
            records: end.records,
            records_per_second: rate(records, elapsed),
            rebalance_ms: rebalancing.as_millis(),
            fetch_ms: fetching.as_millis(),
            fetch_megabytes_per_second: rate(megabytes, fetching),
            fetch_records_per_second: rate(records, fetching),
        }
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, second) = if self.is_interval { (self.end_time, "0") } else { (self.start_time, self.end_time) };
        write!(f, "{first}, {second}, {:.4}, {:.4}, ", self.megabytes, self.megabytes_per_second)?;
        write!(f, "{}, {:.4}, {}, {}, ", self.records, self.records_per_second, self.rebalance_ms, self.fetch_ms)?;
        writeln!(f, "{:.4}, {:.4}", self.fetch_megabytes_per_second, self.fetch_records_per_second)
    }
}

/// Translates a pattern of Java's SimpleDateFormat, in which a run of one letter is a field and quotes enclose text.
fn strftime_of(pattern: &str) -> Result<String> {
    let (letters, mut format, mut quoted) = (Vec::from_iter(pattern.chars()), String::new(), false);
    for run in letters.chunk_by(|a, b| a == b) {
        let field = match (run[0], run.len()) {
            ('\'', count) => {
                quoted ^= count % 2 == 1;
                &"'".repeat(count / 2)
            }
            (text, _) if quoted || !text.is_ascii_alphabetic() => &String::from_iter(run).replace('%', "%%"),
            ('y', 2) => "%y",
            ('y', _) => "%Y",
            ('M', 3) => "%b",
            ('M', 4..) => "%B",
            ('E', ..4) => "%a",
            ('E', _) => "%A",
            ('S', _) => "%3f",
            ('a', _) => "%p",
            ('z', _) => "%Z",
            ('Z', _) | ('X', ..3) => "%z",
            ('X', _) => "%:z",
            (letter, count) => match ["Mm", "dd", "HH", "hI", "mM", "sS"].iter().find_map(|it| it.strip_prefix(letter))
            {
                Some(code) => &format!("%{}{code}", if count == 1 { "-" } else { "" }),
                None => bail!("the letter {letter} is not supported; use y, M, d, E, H, h, a, m, s, S, z, Z or X"),
            },
        };
        format.push_str(field);
    }
    Ok(format)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_javas_date_patterns() {
        let time = jiff::Timestamp::from_millisecond(1_000_000_000_007).unwrap();
        let print = |pattern| time.strftime(&strftime_of(pattern).unwrap()).to_string();
        assert_eq!(print("yyyy-MM-dd HH:mm:ss:SSS"), "2001-09-09 01:46:40:007");
        assert_eq!(print("EEE d MMM yy, h 'o''clock' a, 100%"), "Sun 9 Sep 01, 1 o'clock AM, 100%");
        assert!(strftime_of("GG").unwrap_err().to_string().contains("the letter G"));
    }
}
