//! Standard output: Kafka's text or JSON, from one value.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use serde::Serialize;

#[derive(clap::Args, Clone, Copy)]
#[command(about = None, long_about = None)]
pub struct OutputArgs {
    /// Print what Kafka's tool prints, or the same facts as JSON
    #[arg(long, value_name = "FORMAT", default_value = "text", global = true, help_heading = "Output")]
    output: Format,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
enum Format {
    Text,
    Json,
}

impl OutputArgs {
    pub fn is_json(self) -> bool {
        self.output == Format::Json
    }

    /// The text ends its own lines. The JSON takes one line.
    pub fn print(self, report: &(impl Display + Serialize)) -> Result<()> {
        let mut out = BufWriter::new(Stdout);
        match self.output {
            Format::Text => write!(out, "{report}")?,
            Format::Json => writeln!(out, "{}", serde_json::to_string(report)?)?,
        }
        Ok(out.flush()?)
    }

    /// Prints a report, then gives the outcome of the work. A closed pipe must not hide that the work failed.
    pub fn conclude(self, report: &(impl Display + Serialize), outcome: Result<()>) -> Result<()> {
        outcome.and(self.print(report))
    }
}

/// Standard output with no buffer, so that what `write` accepts has left the process.
///
/// Use it in place of `println!`, which panics once the reader has gone. An error from here that gets as far as
/// `main` ends the command quietly in that case.
pub struct Stdout;

#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
struct ClosedPipe;

/// Whether [`Stdout`] failed because its reader has gone. A broken socket or another pipe does not count.
pub fn is_closed_pipe(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<ClosedPipe>())
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        rustix::io::write(io::stdout(), bytes).map_err(|errno| match io::Error::from(errno) {
            error if error.kind() == io::ErrorKind::BrokenPipe => io::Error::new(error.kind(), ClosedPipe),
            error => io::Error::new(error.kind(), format!("cannot write to standard output: {error}")),
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
