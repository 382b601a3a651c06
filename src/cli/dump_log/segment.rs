//! The batches and records of a `.log` file.

use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Context, Result};
use logboom_storage::{Batch, Offset, Record};
use serde_json::Value;

use super::decoder::Decoder;
use super::line::{Fields, Printer};
use super::{DumpLog, LogFile, base_offset, last_offset};
use crate::cli::common::Progress;

impl DumpLog {
    pub(super) fn dump_segment(&self, path: &Path, printer: &mut Printer) -> Result<()> {
        let base = base_offset(path)?;
        printer.note("startOffset", base.0, format_args!("Log starting offset: {base}"))?;
        let mut log = LogFile::open(path)?;
        log.size = log.size.min(self.max_bytes.unwrap_or(u64::MAX));
        // On a terminal the dump is its own sign of progress.
        let progress = (!io::stdout().is_terminal()).then(|| Progress::new("bytes", Some(log.size)));

        let (mut position, mut previous) = (0, None::<Offset>);
        let mut gaps = false;
        while let Some(batch) = log.batch_at(position)? {
            printer.line("", batch_fields(&batch, position), &[])?;
            if self.deep_iteration || self.decoders().is_some() {
                let records = batch.open().with_context(|| format!("at position {position}"))?;
                for record in records.iter() {
                    self.dump_record(&batch, record, printer)
                        .with_context(|| format!("at offset {}", record.offset))?;
                    let before = previous.replace(record.offset);
                    if let Some(before) = before.filter(|before| before.0.wrapping_add(1) != record.offset.0) {
                        if !std::mem::replace(&mut gaps, true) {
                            printer.complain(format_args!("Non-consecutive offsets in {}", path.display()))?;
                        }
                        printer.complain(format_args!("  {before} is followed by {}", record.offset))?;
                    }
                }
            }
            position += batch.size() as u64;
            progress.iter().for_each(|progress| progress.advance(batch.size() as u64));
        }
        let (left, name) = (log.size - position, path.file_name().unwrap_or_default().display());
        if left > 0 && self.max_bytes.is_none() {
            printer.note("invalidBytes", left, format_args!("Found {left} invalid bytes at the end of {name}"))?;
        }
        Ok(())
    }

    /// For keys and for values, if they are to be printed.
    fn decoders(&self) -> Option<(Decoder, Decoder)> {
        let key = self.key_decoder_class;
        let value = self.cluster_metadata_decoder.then_some(Decoder::Metadata).or(self.value_decoder_class);
        (self.print_data_log || key.or(value).is_some()).then(|| (key.unwrap_or_default(), value.unwrap_or_default()))
    }

    fn dump_record(&self, batch: &Batch, record: Record, printer: &mut Printer) -> Result<()> {
        let fields = if self.skip_record_metadata { Fields::new() } else { record_fields(batch, record) };
        let Some((for_keys, for_values)) = self.decoders().filter(|_| !batch.is_control()) else {
            return printer.line("| ", fields, &[]);
        };
        let key = record.key.map(|key| for_keys.decode(key)).transpose()?;
        let value = record.value.map(|value| for_values.decode(value)).transpose()?;
        let contents = [("key", key.as_deref()), ("payload", value.as_deref())];
        printer.line("| ", fields, &Vec::from_iter(contents.into_iter().filter_map(|(name, it)| Some((name, it?)))))
    }
}

fn batch_fields(batch: &Batch, position: u64) -> Fields {
    let horizon = batch.delete_horizon().map_or("OptionalLong.empty".into(), |at| format!("OptionalLong[{at}]"));
    vec![
        ("baseOffset", batch.base_offset().0.into()),
        ("lastOffset", last_offset(batch).0.into()),
        ("count", batch.record_count().into()),
        ("baseSequence", batch.base_sequence().into()),
        ("lastSequence", sequence(batch, last_offset(batch)).into()),
        ("producerId", batch.producer_id().unwrap_or(-1).into()),
        ("producerEpoch", batch.producer_epoch().into()),
        ("partitionLeaderEpoch", batch.leader_epoch().0.into()),
        ("isTransactional", batch.is_transactional().into()),
        ("isControl", batch.is_control().into()),
        ("deleteHorizonMs", horizon.into()),
        ("position", position.into()),
        (clock(batch), batch.max_timestamp().0.into()),
        ("size", batch.size().into()),
        ("magic", batch.magic().into()),
        ("compresscodec", format!("{:?}", batch.compression()).to_lowercase().into()),
        ("crc", batch.crc().into()),
        ("isvalid", (batch.crc() == batch.actual_crc()).into()),
    ]
}

fn record_fields(batch: &Batch, record: Record) -> Fields {
    let size = |bytes: Option<&[u8]>| bytes.map_or(-1, |bytes| bytes.len() as i64).into();
    let mut fields = vec![
        ("offset", record.offset.0.into()),
        (clock(batch), record.timestamp.0.into()),
        ("keySize", size(record.key)),
        ("valueSize", size(record.value)),
        ("sequence", sequence(batch, record.offset).into()),
        ("headerKeys", Value::from_iter(record.headers.iter().map(|(key, _)| String::from_utf8_lossy(key)))),
    ];
    // A marker's key and value each begin with two bytes of version.
    if let (true, Some(&[_, _, 0, commits @ (0 | 1)]), Some(&[_, _, a, b, c, d, ..])) =
        (batch.is_control(), record.key, record.value)
    {
        fields.push(("endTxnMarker", if commits == 1 { "COMMIT" } else { "ABORT" }.into()));
        fields.push(("coordinatorEpoch", i32::from_be_bytes([a, b, c, d]).into()));
    }
    fields
}

fn clock(batch: &Batch) -> &'static str {
    if batch.log_append_time().is_some() { "LogAppendTime" } else { "CreateTime" }
}

/// Sequences wrap from `i32::MAX` to 0. A batch without them has -1.
fn sequence(batch: &Batch, offset: Offset) -> i32 {
    match batch.base_sequence() {
        -1 => -1,
        base => base.wrapping_add(offset.0.wrapping_sub(batch.base_offset().0) as i32) & i32::MAX,
    }
}
