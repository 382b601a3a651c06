//! What the subcommands share: reading the command line, reaching a cluster, printing, and ending.

mod arguments;
mod connect;
pub mod java;
mod output;
pub mod partitions_file;
mod progress;
mod table;
mod topic_filter;
mod zookeeper;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
pub use arguments::{key_value, parse};
pub use connect::{ConnectArgs, read_properties};
use kafka_protocol::ResponseError;
pub use output::{OutputArgs, Stdout, is_closed_pipe};
pub use progress::{Progress, in_batches};
pub use table::Table;
pub use topic_filter::TopicFilter;

/// Fails a command that has already said why.
#[derive(Debug, thiserror::Error)]
#[error("the command failed")]
pub struct Reported;

/// Whether the cluster said no, as opposed to being unable to say.
pub fn is_refusal(error: &logboom_client::Error) -> bool {
    error.code().is_some_and(|code| code == ResponseError::UnknownTopicOrPartition || !code.is_retriable())
}

/// Runs a tool on this thread alone, which starts sooner than a pool does.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    block_on_with(&mut tokio::runtime::Builder::new_current_thread(), work)
}

pub fn block_on_with<T>(runtime: &mut tokio::runtime::Builder, work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = runtime.enable_all().build()?;
    let result = runtime.block_on(work);
    // A name lookup that lost the race to another bootstrap address must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// Says something on standard error. Unlike `eprintln!`, it does not panic if nobody listens.
pub fn advise(advice: impl Display) {
    _ = writeln!(io::stderr(), "{advice}");
}

/// The items with `separator` between them.
pub fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Tells of a failure, unless it is only that nobody reads the output any more.
pub fn exit_status(result: Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    if error.chain().filter_map(|cause| cause.downcast_ref()).any(is_closed_pipe) {
        return ExitCode::SUCCESS;
    }
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        _ = usage.print();
        return if usage.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
    }
    if !error.is::<Reported>() {
        advise(format_args!("logboom: {error:#}"));
    }
    ExitCode::FAILURE
}
