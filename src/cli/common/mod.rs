//! What the subcommands share: reading the command line, reaching a cluster, printing, and ending.

mod arguments;
mod connect;
mod output;
mod progress;
mod table;
mod zookeeper;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
pub use arguments::{key_value, parse};
pub use connect::ConnectArgs;
pub use output::{OutputArgs, Stdout, is_closed_pipe};
pub use progress::Progress;
pub use table::Table;

/// Fails a command that has already said why.
#[derive(Debug, thiserror::Error)]
#[error("the command failed")]
pub struct Reported;

/// Runs a tool on this thread alone, which starts sooner than a pool does.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A name lookup that lost the race to another bootstrap address must not hold up the exit.
    runtime.shutdown_background();
    result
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
        _ = writeln!(io::stderr(), "logboom: {error:#}");
    }
    ExitCode::FAILURE
}
