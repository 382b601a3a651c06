//! The command line: a file for each subcommand, and in [`common`] what they share.
//!
//! A subcommand named after one of Kafka's tools takes that tool's flags and prints its standard output. As there,
//! the exit status is 0 or 1, and 1 also covers a wrong flag. Advice and progress go to standard error.

mod common;

mod broker_api_versions;
mod chaos;
mod completions;
mod configs;
mod console_consumer;
mod console_producer;
mod consumer_groups;
mod consumer_perf_test;
mod consuming;
mod delete_records;
mod dev;
mod dump_log;
mod features;
mod get_offsets;
mod groups;
mod leader_election;
mod local_node;
mod log_dirs;
mod metadata_quorum;
mod producer_perf_test;
mod scripts;
mod serve;
mod storage;
mod topics;
mod transactions;

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

/// A replacement for Apache Kafka in one binary.
#[derive(Parser)]
#[command(version, propagate_version = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

/// A link named `kafka-NAME` or `kafka-NAME.sh` runs the subcommand `NAME`.
#[derive(Subcommand)]
enum Command {
    Dev(dev::Dev),
    Chaos(chaos::Chaos),
    #[command(hide = true)]
    LocalNode(local_node::LocalNode),
    Serve(serve::Serve),
    ServerStart(scripts::ServerStart),
    ServerStop(scripts::ServerStop),
    Link(scripts::Link),
    Storage(storage::Storage),
    DumpLog(dump_log::DumpLog),

    Topics(topics::Topics),
    ConsumerGroups(consumer_groups::ConsumerGroups),
    Configs(configs::Configs),
    GetOffsets(get_offsets::GetOffsets),
    Transactions(transactions::Transactions),
    DeleteRecords(delete_records::DeleteRecords),
    LeaderElection(leader_election::LeaderElection),
    LogDirs(log_dirs::LogDirs),
    Groups(groups::Groups),
    Features(features::Features),
    MetadataQuorum(metadata_quorum::MetadataQuorum),
    BrokerApiVersions(broker_api_versions::BrokerApiVersions),
    ConsoleConsumer(console_consumer::ConsoleConsumer),
    ConsumerPerfTest(consumer_perf_test::ConsumerPerfTest),
    ConsoleProducer(Box<console_producer::ConsoleProducer>),
    ProducerPerfTest(producer_perf_test::ProducerPerfTest),
    Completions(completions::Completions),
}

impl Command {
    fn run(self) -> Result<()> {
        match self {
            Command::Dev(command) => command.run(),
            Command::Chaos(command) => command.run(),
            Command::LocalNode(command) => command.run(),
            Command::Serve(command) => command.run(),
            Command::ServerStart(command) => command.run(),
            Command::ServerStop(command) => command.run(),
            Command::Link(command) => command.run(),
            Command::Storage(command) => command.run(),
            Command::DumpLog(command) => command.run(),

            Command::Topics(command) => command.run(),
            Command::ConsumerGroups(command) => command.run(),
            Command::Configs(command) => command.run(),
            Command::GetOffsets(command) => command.run(),
            Command::Transactions(command) => command.run(),
            Command::DeleteRecords(command) => command.run(),
            Command::LeaderElection(command) => command.run(),
            Command::LogDirs(command) => command.run(),
            Command::Groups(command) => command.run(),
            Command::Features(command) => command.run(),
            Command::MetadataQuorum(command) => command.run(),
            Command::BrokerApiVersions(command) => command.run(),
            Command::ConsoleConsumer(command) => command.run(),
            Command::ConsumerPerfTest(command) => command.run(),
            Command::ConsoleProducer(command) => command.run(),
            Command::ProducerPerfTest(command) => command.run(),
            Command::Completions(command) => command.run(),
        }
    }

    /// What is logged unless `RUST_LOG` says otherwise.
    fn log_filter(&self) -> &'static str {
        match self {
            // The quorum tells its own story, in fewer words than openraft does.
            Command::LocalNode(_) | Command::Serve(_) | Command::ServerStart(_) => "info,openraft=off",
            // Its clients would warn of every fault.
            Command::Chaos(_) => "error",
            _ => "warn",
        }
    }
}

pub fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().collect();
    let exit_status =
        if words.get(1).is_some_and(|word| word == "chaos") { chaos::exit_status } else { common::exit_status };
    exit_status(common::parse(words).and_then(|Cli { command }| {
        logboom::logging::start(command.log_filter());
        command.run()
    }))
}

/// Ends on SIGTERM or Ctrl-C. Both are caught from this call on.
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_help_has_an_example_that_parses() {
        Cli::command().debug_assert();
        for tool in Cli::command().get_subcommands().filter(|tool| !tool.is_hide_set()) {
            let help = tool.get_after_help().map(ToString::to_string).unwrap_or_default().replace("\\\n", " ");
            let start = format!("logboom {} ", tool.get_name());
            let examples: Vec<_> = help.lines().filter_map(|line| Some(&line[line.find(&start)?..])).collect();
            assert!(!examples.is_empty(), "`{start}--help` has no example");
            for example in examples {
                let words = shlex::split(example.trim_end_matches(')')).unwrap();
                let own = words.iter().take_while(|word| !word.starts_with(['<', '>', '|']));
                if let Err(error) = common::parse::<Cli>(own.map(Into::into).collect()) {
                    panic!("{example}\n{error}");
                }
            }
        }
    }
}
