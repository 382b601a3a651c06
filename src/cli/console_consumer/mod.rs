//! `console-consumer`: prints records.
//!
//! A record counts as consumed once all of it has been written to standard output. Whatever ends the run, the consumer
//! is first taken back to the first record of which that is not true, so no commit covers a record that nobody saw.

mod deserializer;
pub(super) mod ending;
mod formatter;
mod group_records;
mod printer;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ArgGroup;
use logboom_client::consumer::{OffsetReset, Record};
use logboom_client::{Config, Consumer, ConsumerConfig, TopicPartition};

use super::common::{ConnectArgs, Stdout, is_closed_pipe};
use super::consuming::{self, TopicArgs};
use ending::{End, die_of, interruption};
use printer::{FormatArgs, Printer};

/// Read records from topics and print them.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  logboom console-consumer --topic orders --from-beginning --property print.key=true"
)]
#[command(group = ArgGroup::new("start").args(["from_beginning", "offset"]))]
pub struct ConsoleConsumer {
    #[command(flatten)]
    topics: TopicArgs,
    /// Read only this partition, outside any group
    #[arg(long, value_name = "INDEX", conflicts_with_all = ["include", "group"])]
    #[arg(value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Where to begin in that partition: a number, earliest or latest [default: latest]
    #[arg(long, requires = "partition", value_parser = start, allow_negative_numbers = true)]
    offset: Option<Start>,
    /// Where the group has committed nothing, begin with the oldest record instead of the next new one
    #[arg(long)]
    from_beginning: bool,
    /// The group to read in and commit to [default: none]
    #[arg(long, value_name = "ID")]
    group: Option<String>,
    /// Whether to print records of open and aborted transactions [default: read_uncommitted]
    #[arg(long, value_name = "LEVEL", value_parser = ["read_uncommitted", "read_committed"], ignore_case = true)]
    isolation_level: Option<String>,
    /// Stop after this many records
    #[arg(long, value_name = "COUNT", allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-1..))]
    max_messages: Option<i64>,
    /// Stop when no record has come for this long
    #[arg(long, value_name = "MILLIS", allow_negative_numbers = true)]
    timeout_ms: Option<i64>,
    /// Print shutdown_complete at the end, for Kafka's system tests
    #[arg(long)]
    enable_systest_events: bool,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Clone, Copy)]
enum Start {
    Earliest,
    Latest,
    Offset(i64),
}

fn start(text: &str) -> Result<Start, &'static str> {
    match (text.to_lowercase().as_str(), text.parse()) {
        ("earliest", _) => Ok(Start::Earliest),
        ("latest", _) => Ok(Start::Latest),
        (_, Ok(offset @ 0..)) => Ok(Start::Offset(offset)),
        _ => Err("give earliest, latest or a number that is not negative"),
    }
}

impl ConsoleConsumer {
    pub fn run(self) -> Result<()> {
        let config = self.config()?;
        let mut printer = Printer::new(&self.format, self.max_messages.and_then(|count| count.try_into().ok()))?;
        let end = consuming::block_on(async {
            let mut consumer = Consumer::new(config)?;
            self.choose_partitions(&mut consumer)?;
            consumer.client().reach().await?;
            let interrupted = interruption()?;
            let end = tokio::select! {
                biased;
                end = interrupted => Ok(end),
                end = self.print_all(&mut consumer, &mut printer) => end,
            };
            consuming::close(consumer).await;
            anyhow::Ok(end)
        })?;
        let printed = printer.finish();
        if !matches!(end, Ok(End::ClosedPipe)) {
            _ = writeln!(io::stderr(), "Processed a total of {printed} messages");
            if self.enable_systest_events {
                writeln!(Stdout, "shutdown_complete")?;
            }
        }
        match end? {
            End::Signal(signal) => die_of(signal),
            End::Done | End::ClosedPipe => Ok(()),
        }
    }

    fn config(&self) -> Result<ConsumerConfig> {
        let settings = self.connect.settings()?;
        let given = |name| settings.iter().filter(move |setting| setting.0 == name).map(|setting| setting.1.trim());
        let groups: BTreeSet<_> = given("group.id").chain(self.group.as_deref()).collect();
        ensure!(groups.len() <= 1, "--group and the group.id setting must agree, and they name {groups:?}");
        ensure!(groups.is_empty() || self.partition.is_none(), "--partition reads outside any group; remove group.id");

        let mut config = ConsumerConfig { enable_auto_commit: !groups.is_empty(), ..ConsumerConfig::default() };
        config.client.client_id = "console-consumer".to_owned();
        if self.from_beginning {
            config.auto_offset_reset = Some(OffsetReset::Earliest);
        }
        let mut config = self.connect.config(config)?;
        ensure!(
            !self.from_beginning || config.auto_offset_reset == Some(OffsetReset::Earliest),
            "--from-beginning and the auto.offset.reset setting disagree; remove one of them"
        );
        match groups.first() {
            Some(group) => config.set("group.id", group)?,
            None if config.enable_auto_commit => config.set("group.id", &consuming::new_group("console"))?,
            // Kafka's tool joins a new group all the same, and so waits out group.initial.rebalance.delay.ms.
            None => config.standalone = true,
        }
        self.isolation_level.iter().try_for_each(|level| config.set("isolation.level", level))?;
        Ok(config)
    }

    fn choose_partitions(&self, consumer: &mut Consumer) -> Result<()> {
        let (Some(topic), Some(index)) = (&self.topics.topic, self.partition) else {
            return self.topics.subscribe(consumer);
        };
        let partitions = [TopicPartition::new(topic, index)];
        consumer.assign(partitions.clone())?;
        match self.offset.unwrap_or(if self.from_beginning { Start::Earliest } else { Start::Latest }) {
            Start::Earliest => consumer.seek_to_beginning(&partitions)?,
            Start::Latest => consumer.seek_to_end(&partitions)?,
            Start::Offset(offset) => consumer.seek(&partitions[0], offset)?,
        }
        Ok(())
    }

    /// Can be cancelled only inside a poll, when all that was returned has been printed.
    async fn print_all(&self, consumer: &mut Consumer, printer: &mut Printer) -> Result<End> {
        let wait =
            self.timeout_ms.and_then(|millis| millis.try_into().ok()).map_or(Duration::MAX, Duration::from_millis);
        while printer.wants_more() {
            let records = match consumer.poll(wait).await {
                Ok(records) if !records.is_empty() => records,
                // Kafka's tool, too, ends with status 0 after either of these.
                Ok(_) => {
                    _ = writeln!(io::stderr(), "logboom: no record came for {wait:?}");
                    break;
                }
                Err(error) => {
                    _ = writeln!(io::stderr(), "logboom: {error}");
                    break;
                }
            };
            let (count, outcome) = printer.print(&records);
            rewind(consumer, &records[count..])?;
            match outcome {
                Err(error) if error.downcast_ref().is_some_and(is_closed_pipe) => return Ok(End::ClosedPipe),
                outcome => outcome?,
            }
        }
        Ok(End::Done)
    }
}

/// Takes each partition back to the first of these records.
fn rewind(consumer: &Consumer, unprinted: &[Record]) -> Result<()> {
    let runs = unprinted.chunk_by(|a, b| a.partition == b.partition);
    Ok(runs.rev().try_for_each(|run| consumer.seek(&run[0].partition, run[0].offset))?)
}
