//! `console-producer`: a record for each line of standard input.

mod failures;
mod format;
mod lines;

use std::io::{self, IsTerminal, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use logboom_client::{Config, ProduceError, Producer, ProducerConfig};
use tokio::sync::mpsc;

pub use self::failures::Failures;
use self::format::Format;
pub use self::format::split_as_java;
use self::lines::{Line, Lines};
use super::common::{ConnectArgs, Progress, Stdout, block_on, key_value, read_properties};
use super::console_consumer::ending::{End, die_of, interruption};

const LINE_READER: &str = "org.apache.kafka.tools.LineMessageReader";
const CHUNK_BYTES: usize = 256 << 10;

/// Where this tool's defaults differ from the producer's.
const DEFAULTS: &[(&str, &str)] = &[
    ("client.id", "console-producer"),
    ("linger.ms", "1000"),
    // A file arrives far faster than requests of 16 KiB can carry it away.
    ("batch.size", "262144"),
    ("send.buffer.bytes", "-1"),
];

/// Write each line of standard input to a topic
#[derive(clap::Args)]
#[command(after_help = "Example:\n  logboom console-producer --topic orders --reader-property parse.key=true")]
pub struct ConsoleProducer {
    /// The topic to write to
    #[arg(long)]
    topic: String,
    /// Wait for each record to be acknowledged before sending the next, and stop at the first failure
    #[arg(long)]
    sync: bool,
    /// How to read a line: parse.key, key.separator, parse.headers, headers.delimiter, headers.separator,
    /// headers.key.separator, null.marker or ignore.error
    #[arg(long, value_name = "KEY=VALUE", alias = "property", value_parser = key_value)]
    reader_property: Vec<(String, String)>,
    /// A properties file of the same, which --reader-property overrides
    #[arg(long, value_name = "FILE")]
    reader_config: Option<PathBuf>,
    /// Only Kafka's own reader is built in
    #[arg(long, value_name = "CLASS", value_parser = [LINE_READER, "kafka.tools.ConsoleProducer$LineMessageReader"])]
    #[arg(hide_possible_values = true)]
    line_reader: Option<String>,
    #[command(flatten)]
    tuning: Tuning,
    #[command(flatten)]
    connect: ConnectArgs,
}

/// Flags that each stand for one setting, and win over `--command-property`. The setting checks the value.
#[derive(clap::Args)]
#[command(next_help_heading = "Producer settings", about = None, long_about = None)]
struct Tuning {
    /// compression.type: none, gzip, snappy, lz4 or zstd. Alone it means gzip
    #[arg(long, value_name = "CODEC", num_args = 0..=1, default_missing_value = "gzip")]
    compression_codec: Option<String>,
    /// acks [default: all]
    #[arg(long, value_name = "ACKS", allow_negative_numbers = true)]
    request_required_acks: Option<String>,
    /// batch.size [default: 262144]
    #[arg(long, value_name = "BYTES")]
    batch_size: Option<String>,
    /// An older name for --batch-size, which it overrides
    #[arg(long, value_name = "BYTES")]
    max_partition_memory_bytes: Option<String>,
    /// linger.ms [default: 1000]
    #[arg(long, value_name = "MS")]
    timeout: Option<String>,
    /// retries [default: as many as fit in two minutes]
    #[arg(long, value_name = "COUNT")]
    message_send_max_retries: Option<String>,
    /// retry.backoff.ms [default: 100]
    #[arg(long, value_name = "MS")]
    retry_backoff_ms: Option<String>,
    /// request.timeout.ms [default: 30000]
    #[arg(long, value_name = "MS")]
    request_timeout_ms: Option<String>,
    /// metadata.max.age.ms [default: 300000]
    #[arg(long, value_name = "MS")]
    metadata_expiry_ms: Option<String>,
    /// max.block.ms [default: 60000]
    #[arg(long, value_name = "MS")]
    max_block_ms: Option<String>,
    /// buffer.memory [default: 33554432]
    #[arg(long, value_name = "BYTES")]
    max_memory_bytes: Option<String>,
    /// send.buffer.bytes [default: -1, the system's choice]
    #[arg(long, value_name = "BYTES", allow_negative_numbers = true)]
    socket_buffer_size: Option<String>,
}

impl Tuning {
    fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        let flags = [
            ("compression.type", &self.compression_codec),
            ("acks", &self.request_required_acks),
            ("batch.size", &self.batch_size),
            ("batch.size", &self.max_partition_memory_bytes),
            ("linger.ms", &self.timeout),
            ("retries", &self.message_send_max_retries),
            ("retry.backoff.ms", &self.retry_backoff_ms),
            ("request.timeout.ms", &self.request_timeout_ms),
            ("metadata.max.age.ms", &self.metadata_expiry_ms),
            ("max.block.ms", &self.max_block_ms),
            ("buffer.memory", &self.max_memory_bytes),
            ("send.buffer.bytes", &self.socket_buffer_size),
        ];
        flags.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?)))
    }
}

impl ConsoleProducer {
    pub fn run(self) -> Result<()> {
        let (format, mut config) = (self.format()?, self.config()?);
        let failures = Arc::new(Failures::default());
        config.interceptors.push(failures.clone());
        let lines = Lines::new(config.max_request_size);
        block_on(async {
            let producer = Producer::new(config)?;
            producer.client().reach().await?;
            let mut session = Session { command: &self, format, producer: &producer, failures: &failures, number: 0 };
            let interruption = interruption()?;
            let (mut read, mut signal) = (Ok(()), None);
            tokio::select! {
                biased;
                End::Signal(kind) = interruption => signal = Some(kind),
                () = async {
                    read = session.read(lines).await;
                    producer.close().await;
                } => {}
            }
            if let Some(signal) = signal {
                producer.close().await;
                die_of(signal);
            }
            read.and(failures.verdict())
        })
    }

    fn config(&self) -> Result<ProducerConfig> {
        let mut defaults = ProducerConfig::default();
        DEFAULTS.iter().try_for_each(|(name, value)| defaults.set(name, value))?;
        let mut config = self.connect.config(defaults)?;
        self.tuning.settings().try_for_each(|(name, value)| config.set(name, value))?;
        Ok(config)
    }

    fn format(&self) -> Result<Format> {
        let from_file = self.reader_config.as_deref().map(read_properties).transpose()?;
        Format::new(from_file.iter().flatten().chain(&self.reader_property))
    }
}

struct Session<'a> {
    command: &'a ConsoleProducer,
    format: Format,
    producer: &'a Producer,
    failures: &'a Failures,
    /// Of the last line that was read.
    number: u64,
}

impl Session<'_> {
    async fn read(&mut self, mut lines: Lines) -> Result<()> {
        let is_typed = io::stdin().is_terminal();
        let progress = (!is_typed).then(|| Progress::new("lines", None));
        let mut chunks = read_stdin();
        loop {
            if is_typed && io::stdout().is_terminal() {
                Stdout.write_all(b">")?;
            }
            let chunk = chunks.recv().await.transpose().context("cannot read standard input")?;
            let (mut rest, before) = (chunk.as_deref().unwrap_or(lines.ending()), self.number);
            while let Some(line) = lines.next(&mut rest) {
                self.number += 1;
                self.send(line).await.with_context(|| format!("stopped at line {}", self.number))?;
            }
            progress.iter().for_each(|progress| progress.advance(self.number - before));
            if chunk.is_none() {
                return Ok(());
            }
        }
    }

    /// An error here would meet every later line too, or means that the input is not what the user thinks.
    async fn send(&self, line: Line<'_>) -> Result<()> {
        let sent = match line {
            Line::Whole(line) => self.producer.send(self.format.parse(&self.command.topic, line)?).await,
            Line::TooLong { size, limit } => Err(ProduceError::TooLarge { size, setting: "max.request.size", limit }),
        };
        match sent {
            Ok(delivery) if self.command.sync => {
                self.producer.flush().await;
                delivery.await?;
            }
            Err(error @ ProduceError::TooLarge { .. }) if !self.command.sync => {
                self.failures.report(format_args!("line {}", self.number), &error);
            }
            sent => _ = sent?,
        }
        Ok(())
    }
}

/// Reads on a thread, since a file cannot be polled, and a terminal's mode is shared with the shell.
fn read_stdin() -> mpsc::Receiver<io::Result<Vec<u8>>> {
    let (chunks, receiver) = mpsc::channel(2);
    std::thread::spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let chunk = match io::stdin().read(&mut buffer) {
                Ok(0) => return,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                read => read.map(|size| buffer[..size].to_vec()),
            };
            if chunks.blocking_send(chunk).is_err() {
                return;
            }
        }
    });
    receiver
}
