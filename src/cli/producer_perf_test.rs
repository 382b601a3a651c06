//! `producer-perf-test`: sends made-up records, and tells how fast they were acknowledged.

mod payloads;
mod stats;

use std::io::Write;
use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use logboom_client::env::Env;
use logboom_client::{Producer, ProducerConfig, ProducerRecord};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tokio::time::{Instant, sleep, sleep_until};

use self::payloads::{PayloadArgs, Payloads};
use self::stats::Stats;
use super::common::{ConnectArgs, OutputArgs, Progress, Stdout, block_on};
use super::console_producer::Failures;

/// Measure how fast records can be written
#[derive(clap::Args)]
#[command(after_help = "Example:\n  logboom producer-perf-test --topic load --num-records 1000000 --record-size 100 \
    --throughput -1")]
#[command(mut_arg("command_property", |flag| flag.num_args(1..).alias("producer-props")))]
pub struct ProducerPerfTest {
    /// The topic to write to
    #[arg(long)]
    topic: String,
    /// How many records to send
    #[arg(long, value_name = "COUNT")]
    num_records: NonZeroU64,
    /// Records a second, or -1 for as many as possible
    #[arg(long, value_name = "RATE", allow_negative_numbers = true)]
    throughput: f64,
    #[command(flatten)]
    payload: PayloadArgs,
    /// A pattern for what separates the payloads in --payload-file
    #[arg(long, value_name = "PATTERN", default_value = r"\n")]
    payload_delimiter: String,
    /// Whether records have keys: numbers in turn, or at random
    #[arg(long, value_name = "KIND", default_value = "none")]
    key_distribution: Keys,
    /// Keys are below this
    #[arg(long, value_name = "COUNT", required_if_eq_any = [("key_distribution", "range"), ("key_distribution", "random")])]
    record_key_range: Option<NonZeroU32>,
    /// For random keys and payloads
    #[arg(long, value_name = "NUMBER", default_value_t = 0, allow_negative_numbers = true)]
    random_seed: i64,
    /// Also sum up the records after this many, on a line of their own
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    warmup_records: u64,
    /// The time between lines of progress
    #[arg(long, value_name = "MS", default_value = "5000")]
    reporting_interval: NonZeroU32,
    /// Print the producer's counters at the end
    #[arg(long)]
    print_metrics: bool,
    /// Refused: the producer has no transactions
    #[arg(long, value_name = "ID", alias = "transaction-duration-ms", hide = true)]
    transactional_id: Vec<String>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
enum Keys {
    None,
    Range,
    Random,
}

impl ProducerPerfTest {
    pub fn run(self) -> Result<()> {
        self.check()?;
        let mut config = ProducerConfig::default();
        config.client.client_id = "perf-producer-client".to_owned();
        let mut config = self.connect.config(config)?;
        let mut random = SmallRng::seed_from_u64(self.random_seed as u64);
        let payloads = self.payload.prepare(&self, &mut random)?;
        if self.warmup_records > 0 {
            let after = "Steady state results will print after the complete test summary.";
            self.tell(&format!("Warmup first {} records. {after}", self.warmup_records))?;
        }
        block_on(async {
            let (env, failures) = (Env::real(), Arc::new(Failures::default()));
            let stats = Arc::new(Stats::new(env.clock.clone(), self.warmup_records));
            config.interceptors = vec![stats.clone(), failures.clone()];
            let producer = Producer::with_env(config, env)?;
            producer.client().reach().await?;
            let send_and_close = async {
                let sent = self.send(&producer, payloads, random).await;
                producer.close().await;
                sent
            };
            tokio::select! {
                biased;
                ended = self.show_progress(&stats) => ended?,
                ended = send_and_close => ended?,
            }
            let metrics = self.print_metrics.then(|| (producer.client().config().client_id.as_str(), failures.count()));
            self.output.print(&stats.report(metrics))?;
            failures.verdict()
        })
    }

    fn check(&self) -> Result<()> {
        ensure!(self.transactional_id.is_empty(), "this producer has no transactions");
        ensure!(self.throughput.abs() > 0.0, "--throughput must be above 0, or -1 for no limit");
        ensure!(self.warmup_records < self.num_records.get(), "--warmup-records must be below --num-records");
        if self.record_key_range.is_some() && self.key_distribution == Keys::None {
            bail!("--record-key-range needs --key-distribution range or random");
        }
        Ok(())
    }

    async fn send(&self, producer: &Producer, mut payloads: Payloads, mut random: SmallRng) -> Result<()> {
        let (start, mut digits) = (Instant::now(), itoa::Buffer::new());
        let mut allowed = if self.throughput < 0.0 { u64::MAX } else { 1 };
        for number in 0..self.num_records.get() {
            if number >= allowed {
                let due = Duration::from_secs_f64((number as f64 / self.throughput).min(u32::MAX.into()));
                sleep_until(start + due).await;
                allowed = (start.elapsed().as_secs_f64() * self.throughput) as u64 + 1;
            }
            let mut record = ProducerRecord::to(&self.topic).value(payloads.next(number, &mut random));
            if let Some(range) = self.record_key_range.map(|range| u64::from(range.get())) {
                let key =
                    if self.key_distribution == Keys::Range { number % range } else { random.random_range(..range) };
                record = record.key(digits.format(key));
            }
            producer.send(record).await?;
        }
        Ok(())
    }

    /// Ends only if standard output fails.
    async fn show_progress(&self, stats: &Stats) -> Result<()> {
        let interval = Duration::from_millis(self.reporting_interval.get().into());
        let (bar, mut shown) = (Progress::new("records", Some(self.num_records.get())), 0);
        loop {
            sleep(interval.min(Duration::from_millis(100))).await;
            let count = stats.count();
            bar.advance(count - std::mem::replace(&mut shown, count));
            if let Some(lines) = stats.end_window(interval) {
                bar.suspend(|| self.tell(&lines))?;
            }
        }
    }

    /// Prints what is no part of the final report.
    fn tell(&self, line: &str) -> Result<()> {
        if !self.output.is_json() {
            Stdout.write_all(format!("{line}\n").as_bytes())?;
        }
        Ok(())
    }
}
