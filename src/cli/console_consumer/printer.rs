//! Getting records onto standard output, and knowing which got there.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use logboom_client::consumer::Record;
use rustix::fs::FileType;

use super::formatter::Formatter;
use crate::cli::common::{OutputArgs, Progress, Stdout, key_value, read_properties};

#[derive(clap::Args)]
#[command(next_help_heading = "Output", about = None, long_about = None)]
pub struct FormatArgs {
    /// The class name of one of Kafka's formatters, with or without its package
    #[arg(long, value_name = "CLASS", default_value = "DefaultMessageFormatter")]
    formatter: String,
    /// print.timestamp, print.partition, print.offset, print.epoch, print.headers, print.key or print.value, as true or
    /// false; key.separator, line.separator, headers.separator or null.literal; key.deserializer, value.deserializer or
    /// headers.deserializer
    #[arg(long, value_name = "KEY=VALUE", alias = "property", value_parser = key_value)]
    formatter_property: Vec<(String, String)>,
    /// A properties file of the same settings, which the flags win over
    #[arg(long, value_name = "FILE")]
    formatter_config: Option<PathBuf>,
    /// The class name of one of Kafka's deserializers, for keys
    #[arg(long, value_name = "CLASS")]
    key_deserializer: Option<String>,
    /// The same, for values
    #[arg(long, value_name = "CLASS")]
    value_deserializer: Option<String>,
    /// Go on past a record that cannot be formatted
    #[arg(long)]
    skip_message_on_error: bool,
    #[command(flatten)]
    output: OutputArgs,
}

/// Writes each poll's records with one system call, and counts those that got through.
pub struct Printer {
    formatter: Formatter,
    skips_errors: bool,
    wanted: u64,
    printed: u64,
    text: Vec<u8>,
    /// Where each record ends in `text`.
    ends: Vec<usize>,
    progress: Option<Progress>,
}

impl Printer {
    pub fn new(args: &FormatArgs, wanted: Option<u64>) -> Result<Printer> {
        let FormatArgs {
            formatter, formatter_property, formatter_config, key_deserializer, value_deserializer, ..
        } = args;
        let mut settings = formatter_config.as_deref().map(read_properties).transpose()?.unwrap_or_default();
        for (name, class) in [("key.deserializer", key_deserializer), ("value.deserializer", value_deserializer)] {
            settings
                .extend(class.iter().filter(|class| !class.is_empty()).map(|class| (name.to_owned(), class.clone())));
        }
        settings.extend(formatter_property.iter().cloned());
        // A terminal or a pipe may end up on the screen that a bar would be drawn on.
        let to_file = stdout_is(FileType::RegularFile);
        Ok(Printer {
            formatter: Formatter::new(formatter, &settings, args.output.is_json())?,
            skips_errors: args.skip_message_on_error,
            wanted: wanted.unwrap_or(u64::MAX),
            printed: 0,
            text: Vec::new(),
            ends: Vec::new(),
            progress: to_file.then(|| Progress::new("records", wanted)),
        })
    }

    /// Returns how many of the records are done with, and what stopped the rest unless they were not wanted.
    pub fn print(&mut self, records: &[Record]) -> (usize, Result<()>) {
        let formatted = self.format(records);
        let mut unwritten = &self.text[..];
        let written = write_out(&mut unwritten).map_err(Into::into);
        let count = self.ends.partition_point(|&end| end <= self.text.len() - unwritten.len());
        self.printed += count as u64;
        self.progress.iter().for_each(|progress| progress.advance(count as u64));
        (count, written.and(formatted))
    }

    fn format(&mut self, records: &[Record]) -> Result<()> {
        self.text.clear();
        self.ends.clear();
        for (record, _) in records.iter().zip(self.printed..self.wanted) {
            if let Err(error) = self.formatter.write(record, &mut self.text) {
                self.text.truncate(self.ends.last().copied().unwrap_or(0));
                let error = error.context(format!("cannot print offset {} of {}", record.offset, record.partition));
                ensure!(self.skips_errors, "{error:#}; --skip-message-on-error goes on past such records");
                _ = writeln!(io::stderr(), "logboom: {error:#}; skipping it");
            }
            self.ends.push(self.text.len());
        }
        Ok(())
    }

    pub fn wants_more(&self) -> bool {
        self.printed < self.wanted
    }

    /// Takes the progress bar away, and returns the count.
    pub fn finish(self) -> u64 {
        self.printed
    }
}

/// Like `write_all`, but after an error `bytes` is what was not written.
fn write_out(bytes: &mut &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match Stdout.write(bytes) {
            Ok(count) => *bytes = &bytes[count..],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

pub fn stdout_is(kind: FileType) -> bool {
    rustix::fs::fstat(io::stdout()).is_ok_and(|found| FileType::from_raw_mode(found.st_mode) == kind)
}
