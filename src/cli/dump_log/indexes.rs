//! The entries of `.index` and `.timeindex` files, each checked against the segment beside it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use logboom_storage::Timestamp;
use logboom_storage::inspect::{self, Entry, OffsetEntry, TimeEntry};

use super::line::Printer;
use super::{DumpLog, LogFile, base_offset, last_offset};

impl DumpLog {
    pub(super) fn dump_offset_index(&self, path: &Path, printer: &mut Printer) -> Result<()> {
        let (mut log, entries) = (LogFile::open(path)?, self.read_index::<OffsetEntry>(path)?);
        if entries.is_empty() {
            return printer.note("entries", 0, format_args!("{} is empty.", path.display()));
        }
        if self.index_sanity_check {
            return passed(path, printer);
        }
        let mut mismatches = Vec::new();
        for OffsetEntry { last, position } in entries {
            let batch = log.batch_at(position)?;
            let found = last_offset(&batch.with_context(|| format!("its entry for offset {last} is beyond the log"))?);
            if found != last {
                mismatches.push(format!("  Index offset: {last}, log offset: {found}"));
            }
            if !self.verify_index_only {
                printer.line("", vec![("offset", last.0.into()), ("position", position.into())], &[])?;
            }
        }
        report(printer, format!("Mismatches in :{}", path.display()), mismatches)
    }

    pub(super) fn dump_time_index(&self, path: &Path, printer: &mut Printer) -> Result<()> {
        let (mut log, entries) = (LogFile::open(path)?, self.read_index::<TimeEntry>(path)?);
        if self.index_sanity_check {
            let times = |entry: Option<&TimeEntry>| entry.map(|entry| entry.timestamp);
            ensure!(times(entries.first()) <= times(entries.last()), "its last timestamp is before its first");
            return passed(path, printer);
        }
        let (mut mismatches, mut disorder, mut missing) = (Vec::new(), Vec::new(), Vec::new());
        let (mut previous, mut position) = (TimeEntry::NONE, 0);
        for entry @ TimeEntry { timestamp, last } in entries {
            if last < previous.last {
                position = 0;
            }
            let batch = loop {
                match log.batch_at(position)? {
                    Some(batch) if last_offset(&batch) < last => position += batch.size() as u64,
                    other => break other,
                }
            };
            match batch.map(|batch| (last_offset(&batch), batch.max_timestamp())) {
                Some((found, newest)) if found == last => {
                    let with = |other: &str, its: Timestamp| format!("  Index timestamp: {timestamp}, {other}: {its}");
                    mismatches.extend((newest != timestamp).then(|| with("log timestamp", newest)));
                    let before = previous.timestamp;
                    disorder.extend((before >= timestamp).then(|| with("Previously indexed timestamp", before)));
                }
                other => {
                    let found = other.map_or(-1, |(found, _)| found.0);
                    missing.push(format!("Indexed offset: {last}, found log offset: {found}"));
                }
            }
            if !self.verify_index_only {
                printer.line("", vec![("timestamp", timestamp.0.into()), ("offset", last.0.into())], &[])?;
            }
            previous = entry;
        }
        report(printer, format!("Found timestamp mismatch in :{}", path.display()), mismatches)?;
        report(printer, format!("Found out of order timestamp in :{}", path.display()), disorder)?;
        report(printer, "The following indexed offsets are not found in the log.".into(), missing)
    }

    fn read_index<E: Entry>(&self, path: &Path) -> Result<Vec<E>> {
        let bytes = std::fs::read(path)?.into();
        let entries = inspect::entries(base_offset(path)?, &bytes).collect();
        ensure!(!self.index_sanity_check || (bytes.len() as u64).is_multiple_of(E::BYTES), "it ends within an entry");
        Ok(entries)
    }
}

fn passed(path: &Path, printer: &mut Printer) -> Result<()> {
    printer.note("isSane", true, format_args!("{} passed sanity check.", path.display()))
}

fn report(printer: &mut Printer, heading: String, faults: Vec<String>) -> Result<()> {
    if faults.is_empty() { Ok(()) } else { printer.complain(format_args!("{heading}\n{}", faults.join("\n"))) }
}
