//! Kafka's `name: value` lines, or the same as JSON objects.

use std::fmt::Arguments;
use std::io::{BufWriter, Write};

use anyhow::Result;
use serde_json::{Map, Value};

use crate::cli::common::{Stdout, advise};

pub type Fields = Vec<(&'static str, Value)>;

pub struct Printer {
    pub out: BufWriter<Stdout>,
    pub is_json: bool,
}

impl Printer {
    /// `contents` follow the fields, and as text their bytes pass through unchanged.
    pub fn line(&mut self, prefix: &str, fields: Fields, contents: &[(&str, &[u8])]) -> Result<()> {
        if self.is_json {
            let contents = contents.iter().map(|&(name, bytes)| (name, String::from_utf8_lossy(bytes).into()));
            let object: Map<_, _> = fields.into_iter().chain(contents).map(|(name, it)| (name.into(), it)).collect();
            return Ok(writeln!(self.out, "{}", Value::Object(object))?);
        }
        let mut gap = prefix;
        for (name, value) in &fields {
            write!(self.out, "{}{name}: {}", std::mem::replace(&mut gap, " "), text(value))?;
        }
        for (name, bytes) in contents {
            write!(self.out, "{}{name}: ", std::mem::replace(&mut gap, " "))?;
            self.out.write_all(bytes)?;
        }
        Ok(writeln!(self.out)?)
    }

    /// A sentence, or in JSON the one fact that it tells.
    pub fn note(&mut self, name: &'static str, fact: impl Into<Value>, sentence: Arguments) -> Result<()> {
        if self.is_json { self.line("", vec![(name, fact.into())], &[]) } else { Ok(writeln!(self.out, "{sentence}")?) }
    }

    /// Goes to standard error, after all that has been printed.
    pub fn complain(&mut self, text: Arguments) -> Result<()> {
        self.out.flush()?;
        advise(text);
        Ok(())
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(text).collect::<Vec<_>>().join(",")),
        other => other.to_string(),
    }
}
