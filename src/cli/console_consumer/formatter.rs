//! Kafka's message formatters, and one of our own for `--output json`.

use std::io::Write;

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use logboom_client::config::boolean;
use logboom_client::consumer::Record;
use logboom_client::nearest;
use serde::Serialize;

use super::deserializer::Deserializer;
use super::group_records;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Columns,
    Json,
    Nothing,
    Offsets,
    Groups,
}

const CLASSES: &[(&str, Kind)] = &[
    ("DefaultMessageFormatter", Kind::Columns),
    ("LoggingMessageFormatter", Kind::Columns),
    ("NoOpMessageFormatter", Kind::Nothing),
    ("OffsetsMessageFormatter", Kind::Offsets),
    ("GroupMetadataMessageFormatter", Kind::Groups),
];

/// In the order in which they are printed.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Column {
    Timestamp,
    Partition,
    Offset,
    Delivery,
    Epoch,
    Headers,
    Key,
    Value,
}

type Setting = (&'static str, fn(&mut Formatter, &str) -> Result<()>);

const SETTINGS: &[Setting] = &[
    ("print.timestamp", |f, text| f.show(Column::Timestamp, text)),
    ("print.partition", |f, text| f.show(Column::Partition, text)),
    ("print.offset", |f, text| f.show(Column::Offset, text)),
    ("print.delivery", |f, text| f.show(Column::Delivery, text)),
    ("print.epoch", |f, text| f.show(Column::Epoch, text)),
    ("print.headers", |f, text| f.show(Column::Headers, text)),
    ("print.key", |f, text| f.show(Column::Key, text)),
    ("print.value", |f, text| f.show(Column::Value, text)),
    ("key.separator", |f, text| replace(&mut f.column_separator, text)),
    ("line.separator", |f, text| replace(&mut f.line_separator, text)),
    ("headers.separator", |f, text| replace(&mut f.headers_separator, text)),
    ("null.literal", |f, text| replace(&mut f.null, text)),
    ("key.deserializer", |f, text| text.parse().map(|it| f.keys = it)),
    ("value.deserializer", |f, text| text.parse().map(|it| f.values = it)),
    ("headers.deserializer", |f, text| text.parse().map(|it| f.headers = it)),
    // As Kafka's help spells it.
    ("header.deserializer", |f, text| text.parse().map(|it| f.headers = it)),
];

fn replace(setting: &mut String, text: &str) -> Result<()> {
    text.clone_into(setting);
    Ok(())
}

pub struct Formatter {
    kind: Kind,
    columns: Vec<Column>,
    column_separator: String,
    line_separator: String,
    headers_separator: String,
    null: String,
    keys: Deserializer,
    values: Deserializer,
    headers: Deserializer,
    /// Whether `--output json` was given.
    json: bool,
}

impl Formatter {
    pub fn new(class: &str, settings: &[(String, String)], json: bool) -> Result<Formatter> {
        let kind = class_named(class, CLASSES)?;
        let mut formatter = Formatter {
            kind: if json && kind == Kind::Columns { Kind::Json } else { kind },
            columns: vec![Column::Value],
            column_separator: "\t".to_owned(),
            line_separator: "\n".to_owned(),
            headers_separator: ",".to_owned(),
            null: "null".to_owned(),
            keys: Deserializer::default(),
            values: Deserializer::default(),
            headers: Deserializer::default(),
            json,
        };
        for (name, text) in settings {
            if let Some((_, apply)) = SETTINGS.iter().find(|setting| setting.0 == name) {
                apply(&mut formatter, text).with_context(|| format!("{name} cannot be {text:?}"))?;
                continue;
            }
            // Kafka hands any other setting on, to classes that do not exist here.
            match nearest(name, SETTINGS.iter().map(|setting| setting.0)).filter(|_| !name.contains(".deserializer.")) {
                Some(meant) => {
                    tracing::warn!("ignoring {name:?}, which is not a formatter setting; did you mean {meant}?")
                }
                None => tracing::warn!("ignoring {name:?}, which is not a formatter setting"),
            }
        }
        Ok(formatter)
    }

    fn show(&mut self, column: Column, text: &str) -> Result<()> {
        self.columns.retain(|&shown| shown != column);
        self.columns.extend(boolean(text.trim()).map_err(anyhow::Error::msg)?.then_some(column));
        self.columns.sort();
        Ok(())
    }

    pub fn write(&self, record: &Record, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        match self.kind {
            Kind::Columns => return self.write_columns(record, out),
            Kind::Nothing => {}
            Kind::Json => self.write_json(record, out)?,
            Kind::Offsets => group_records::write_offset(record, out)?,
            Kind::Groups => group_records::write_group(record, out)?,
        }
        // Kafka's own JSON has nothing between one record and the next.
        if self.json && out.len() > start {
            out.push(b'\n');
        }
        Ok(())
    }

    fn write_columns(&self, record: &Record, out: &mut Vec<u8>) -> Result<()> {
        for (done, column) in (1..).zip(&self.columns) {
            match column {
                Column::Timestamp => write!(out, "{:?}:{}", record.timestamp_type, record.timestamp)?,
                Column::Partition => write!(out, "Partition:{}", record.partition.index)?,
                Column::Offset => write!(out, "Offset:{}", record.offset)?,
                Column::Delivery => write!(out, "Delivery:NOT_PRESENT")?,
                // Kafka's tool drops the epoch before it formats a record. The JSON has it.
                Column::Epoch => write!(out, "Epoch:NOT_PRESENT")?,
                Column::Headers => self.write_headers(record, out)?,
                Column::Key => self.write_field(self.keys, &record.key, out)?,
                Column::Value => self.write_field(self.values, &record.value, out)?,
            }
            let separator = if done < self.columns.len() { &self.column_separator } else { &self.line_separator };
            out.extend_from_slice(separator.as_bytes());
        }
        Ok(())
    }

    fn write_headers(&self, record: &Record, out: &mut Vec<u8>) -> Result<()> {
        if record.headers.is_empty() {
            out.extend_from_slice(b"NO_HEADERS");
        }
        for (index, header) in record.headers.iter().enumerate() {
            if index > 0 {
                out.extend_from_slice(self.headers_separator.as_bytes());
            }
            out.extend_from_slice(&header.key);
            out.push(b':');
            self.write_field(self.headers, &header.value, out)?;
        }
        Ok(())
    }

    fn write_field(&self, deserializer: Deserializer, field: &Option<Bytes>, out: &mut Vec<u8>) -> Result<()> {
        match field {
            Some(bytes) => deserializer.write(bytes, out),
            None => Deserializer::Verbatim.write(self.null.as_bytes(), out),
        }
    }

    fn write_json(&self, record: &Record, out: &mut Vec<u8>) -> Result<()> {
        let headers = record.headers.iter().map(|header| {
            let key = String::from_utf8_lossy(&header.key).into_owned();
            Ok(JsonHeader { key, value: JsonField::of(self.headers, &header.value)? })
        });
        let json = JsonRecord {
            topic: &record.partition.topic,
            partition: record.partition.index,
            offset: record.offset,
            leader_epoch: record.leader_epoch,
            timestamp: record.timestamp,
            headers: headers.collect::<Result<_>>()?,
            key: JsonField::of(self.keys, &record.key)?,
            value: JsonField::of(self.values, &record.value)?,
        };
        Ok(serde_json::to_writer(out, &json)?)
    }
}

#[derive(Serialize)]
struct JsonRecord<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    leader_epoch: Option<i32>,
    timestamp: i64,
    headers: Vec<JsonHeader>,
    key: Option<JsonField>,
    value: Option<JsonField>,
}

#[derive(Serialize)]
struct JsonHeader {
    key: String,
    value: Option<JsonField>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum JsonField {
    Text(String),
    Binary { base64: String },
}

impl JsonField {
    fn of(deserializer: Deserializer, field: &Option<Bytes>) -> Result<Option<JsonField>> {
        let (Some(bytes), mut printed) = (field, Vec::new()) else { return Ok(None) };
        deserializer.write(bytes, &mut printed)?;
        let binary =
            |error: std::string::FromUtf8Error| JsonField::Binary { base64: STANDARD.encode(error.as_bytes()) };
        Ok(Some(String::from_utf8(printed).map_or_else(binary, JsonField::Text)))
    }
}

/// Finds one of Kafka's classes. They have moved from one of its packages to another over the years.
pub fn class_named<T: Copy>(name: &str, classes: &[(&str, T)]) -> Result<T> {
    let name = name.trim();
    let (package, class) = name.rsplit_once(['.', '$']).unwrap_or(("kafka.", name));
    let is_kafkas = ["kafka.", "org.apache.kafka."].iter().any(|root| package.starts_with(root));
    if let Some(&(_, found)) = classes.iter().find(|(known, _)| is_kafkas && *known == class) {
        return Ok(found);
    }
    let names: Vec<_> = classes.iter().map(|(known, _)| *known).collect();
    match nearest(class, names.iter().copied()).filter(|_| is_kafkas) {
        Some(meant) => bail!("{name:?} is not built in; did you mean {meant}?"),
        None => bail!("{name:?} is not built in, and Java classes cannot be loaded; use one of {}", names.join(", ")),
    }
}
