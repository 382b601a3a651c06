//! The `logboom` command.

mod cli;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing_subscriber::EnvFilter;

/// Batches are allocated on one thread and freed on another, which the system allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A replacement for Apache Kafka in one binary.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Dev(cli::dev::Dev),
    Serve(cli::serve::Serve),
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    // The quorum tells its own story, in fewer words than openraft does.
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info,openraft=off"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).log_internal_errors(false);
    logs.with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal()).init();

    let result = match command {
        Command::Dev(dev) => dev.run(),
        Command::Serve(serve) => serve.run(),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("logboom: {error:#}");
            ExitCode::FAILURE
        }
    }
}
