//! `logboom dump-log`
//!
//! As in Kafka, a batch or an index entry that is wrong is reported, and leaves the exit status at 0. Only a file that
//! cannot be read to its end fails the command.

mod decoder;
mod indexes;
mod line;
mod segment;

use std::fs::File;
use std::io::{BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use decoder::Decoder;
use line::Printer;
use logboom_storage::{Batch, Offset, inspect};

use super::common::{OutputArgs, Stdout};

/// Print the batches, records or index entries in segment files.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  logboom dump-log --print-data-log --files data/orders-0/00000000000000000000.log")]
pub struct DumpLog {
    /// .log, .index and .timeindex files, with commas between them
    #[arg(long, value_name = "FILE", required = true, value_delimiter = ',')]
    files: Vec<PathBuf>,
    /// Print a line for each record
    #[arg(long)]
    deep_iteration: bool,
    /// Print each record with its key and value. Naming a decoder does so too
    #[arg(long)]
    print_data_log: bool,
    /// Print only the key and value of each record
    #[arg(long)]
    skip_record_metadata: bool,
    /// Read no further into each .log file than this
    #[arg(long, value_name = "BYTES")]
    max_bytes: Option<u64>,
    /// Check each index entry against its segment, and print only those that are wrong
    #[arg(long)]
    verify_index_only: bool,
    /// Check only the size and order of an index
    #[arg(long)]
    index_sanity_check: bool,
    /// Kafka's StringDecoder, DefaultDecoder, IntegerDecoder or LongDecoder [default: StringDecoder]
    #[arg(long, value_name = "CLASS", num_args = 0..=1, default_missing_value = "StringDecoder")]
    key_decoder_class: Option<Decoder>,
    /// The same, for values
    #[arg(long, value_name = "CLASS", num_args = 0..=1, default_missing_value = "StringDecoder")]
    value_decoder_class: Option<Decoder>,
    /// Read values as entries of Logboom's metadata log, in __cluster_metadata-0
    #[arg(long)]
    cluster_metadata_decoder: bool,
    /// Batches of any size are read.
    #[arg(long, hide = true)]
    max_message_size: Option<u64>,
    #[arg(long, hide = true)]
    offsets_decoder: bool,
    #[arg(long, hide = true, aliases = ["remote-log-metadata-decoder", "share-group-state-decoder"])]
    transaction_log_decoder: bool,
    #[command(flatten)]
    output: OutputArgs,
}

impl DumpLog {
    pub fn run(self) -> Result<()> {
        if self.offsets_decoder {
            bail!("offsets are kept in the metadata log; dump __cluster_metadata-0 with --cluster-metadata-decoder");
        }
        if self.transaction_log_decoder {
            bail!(
                "transactions are in the metadata log, and there are no share groups or remote logs; use --cluster-metadata-decoder"
            );
        }
        let mut printer = Printer { out: BufWriter::new(Stdout), is_json: self.output.is_json() };
        for path in &self.files {
            let dumped = self.dump(path, &mut printer);
            printer.out.flush()?;
            dumped.with_context(|| format!("cannot dump {}", path.display()))?;
        }
        Ok(())
    }

    fn dump(&self, path: &Path, printer: &mut Printer) -> Result<()> {
        printer.note("file", path.to_string_lossy(), format_args!("Dumping {}", path.display()))?;
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("log") => self.dump_segment(path, printer),
            Some("index") => self.dump_offset_index(path, printer),
            Some("timeindex") => self.dump_time_index(path, printer),
            _ => printer.complain(format_args!("Ignoring unknown file {}", path.display())),
        }
    }
}

fn base_offset(path: &Path) -> Result<Offset> {
    let digits = path.file_name().and_then(|name| name.to_str()?.split('.').next());
    let base = digits.and_then(|digits| digits.parse().ok()).filter(|base| (0..i64::MAX / 2).contains(base));
    base.map(Offset).context("its name must be its first offset, as in 00000000000000000000.log")
}

/// A `.log` file, up to the size that it had when it was opened.
struct LogFile {
    file: BufReader<File>,
    size: u64,
}

impl LogFile {
    /// `path` may also be that of one of its indexes.
    fn open(path: &Path) -> Result<LogFile> {
        let path = path.with_extension("log");
        let file = File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        Ok(LogFile { size: file.metadata()?.len(), file: BufReader::with_capacity(64 << 10, file) })
    }

    fn batch_at(&mut self, position: u64) -> Result<Option<Batch>> {
        Ok(inspect::batch_at(&mut self.file, position, self.size)?)
    }
}

fn last_offset(batch: &Batch) -> Offset {
    batch.end_offset() + -1
}
