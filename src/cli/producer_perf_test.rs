//! `producer-perf-test`: sends made-up records, and tells how fast they were acknowledged.

mod payloads;
mod source;
mod stats;

use std::io::Write;
use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use logboom_client::env::Env;
use logboom_client::{Config, Producer, ProducerConfig, TransactionalProducer};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use tokio::time::{Instant, sleep};

use self::payloads::PayloadArgs;
use self::source::Source;
use self::stats::Stats;
use super::common::{ConnectArgs, OutputArgs, Progress, Stdout, block_on};
use super::console_producer::Failures;

const DEFAULT_TRANSACTION_DURATION: Duration = Duration::from_secs(3);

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
    /// Write in transactions, under this id [default: a new one]
    #[arg(long, value_name = "ID")]
    transactional_id: Option<String>,
    /// Write in transactions, and commit each once it is this old [default: 3000]
    #[arg(long, value_name = "MS")]
    transaction_duration_ms: Option<NonZeroU32>,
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
        let env = Env::real();
        let mut config = self.config(&env)?;
        let mut random = SmallRng::seed_from_u64(self.random_seed as u64);
        let payloads = self.payload.prepare(&self, &mut random)?;
        if self.warmup_records > 0 {
            let after = "Steady state results will print after the complete test summary.";
            self.tell(&format!("Warmup first {} records. {after}", self.warmup_records))?;
        }
        block_on(async {
            let failures = Arc::new(Failures::default());
            let stats = Arc::new(Stats::new(env.clock.clone(), self.warmup_records));
            config.interceptors = vec![stats.clone(), failures.clone()];
            let (client_id, source) = (config.client.client_id.clone(), Source::new(&self, payloads, random));
            let send_and_close = async {
                match config.transactional_id {
                    Some(_) => self.send_in_transactions(TransactionalProducer::with_env(config, env)?, source).await,
                    None => send(Producer::with_env(config, env)?, source).await,
                }
            };
            tokio::select! {
                biased;
                ended = self.show_progress(&stats) => ended?,
                ended = send_and_close => ended?,
            }
            let metrics = self.print_metrics.then(|| (client_id.as_str(), failures.count()));
            self.output.print(&stats.report(metrics))?;
            failures.verdict()
        })
    }

    fn config(&self, env: &Env) -> Result<ProducerConfig> {
        let mut config = ProducerConfig::default();
        config.client.client_id = "perf-producer-client".to_owned();
        config.transactional_id =
            self.transaction_duration_ms.map(|_| format!("performance-producer-{}", env.random.next::<u64>()));
        let mut config = self.connect.config(config)?;
        self.transactional_id.iter().try_for_each(|id| config.set("transactional.id", id))?;
        Ok(config)
    }

    fn check(&self) -> Result<()> {
        ensure!(self.throughput.abs() > 0.0, "--throughput must be above 0, or -1 for no limit");
        ensure!(self.warmup_records < self.num_records.get(), "--warmup-records must be below --num-records");
        if self.record_key_range.is_some() && self.key_distribution == Keys::None {
            bail!("--record-key-range needs --key-distribution range or random");
        }
        Ok(())
    }

    async fn send_in_transactions(&self, mut producer: TransactionalProducer, mut source: Source<'_>) -> Result<()> {
        producer.client().reach().await?;
        producer.init().await?;
        let duration = self.transaction_duration_ms.map(|millis| Duration::from_millis(millis.get().into()));
        let send_all = async {
            while !source.is_spent() {
                let transaction = producer.begin().await?;
                let until = Instant::now() + duration.unwrap_or(DEFAULT_TRANSACTION_DURATION);
                while let Some(record) = source.next().await {
                    transaction.send(record).await?;
                    if Instant::now() >= until {
                        break;
                    }
                }
                transaction.commit().await?;
            }
            anyhow::Ok(())
        };
        let sent = send_all.await;
        let closed = producer.close().await;
        sent.and(closed.map_err(Into::into))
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

async fn send(producer: Producer, mut source: Source<'_>) -> Result<()> {
    producer.client().reach().await?;
    let send_all = async {
        while let Some(record) = source.next().await {
            producer.send(record).await?;
        }
        Ok(())
    };
    let sent = send_all.await;
    producer.close().await;
    sent
}
