//! Finds headers, key and value in a line, as Kafka's `LineMessageReader` does, but without decoding it as text.

use std::borrow::Cow;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use logboom_client::config::boolean;
use logboom_client::{Header, ProducerRecord, nearest};
use memchr::memmem::Finder;
use regex::bytes::Regex;

use super::failures::Shown;

const DEFAULTS: [(&str, Option<&str>); 8] = [
    ("parse.key", Some("false")),
    ("parse.headers", Some("false")),
    ("ignore.error", Some("false")),
    ("key.separator", Some("\t")),
    ("headers.delimiter", Some("\t")),
    ("headers.separator", Some(",")),
    ("headers.key.separator", Some(":")),
    ("null.marker", None),
];

pub struct Format {
    /// `None` if lines have no such part.
    key_separator: Option<Finder<'static>>,
    headers: Option<HeadersFormat>,
    null_marker: Option<String>,
    ignore_error: bool,
}

struct HeadersFormat {
    delimiter: Finder<'static>,
    separator: Regex,
    key_separator: Finder<'static>,
}

impl Format {
    /// Later properties win.
    pub fn new<'a>(properties: impl Iterator<Item = &'a (String, String)>) -> Result<Format> {
        let mut values = DEFAULTS;
        for (name, value) in properties {
            match values.iter_mut().find(|(known, _)| known == name) {
                Some(entry) => entry.1 = Some(value),
                // Kafka ignores it in silence, so scripts that work there may well have one.
                None => match nearest(name, DEFAULTS.map(|(known, _)| known)) {
                    Some(near) => tracing::warn!("ignoring the reader property {name:?}; did you mean {near}?"),
                    None => tracing::warn!("ignoring the reader property {name:?}"),
                },
            }
        }
        let [parse_key, parse_headers, ignore_error, key, delimiter, between, within, null] = values;
        let clashes = [(delimiter, between), (delimiter, within), (between, within)];
        for (one, other) in clashes.into_iter().chain([key, delimiter, between, within].map(|mark| (null, mark))) {
            ensure!(one.1 != other.1, "{} and {} must differ", one.0, other.0);
        }
        let is_on = |(name, value): (&str, Option<&str>)| {
            boolean(value.unwrap_or_default().trim()).map_err(|cause| anyhow!("{name} is wrong: {cause}"))
        };
        let finder = |(_, mark): (&str, Option<&str>)| Finder::new(mark.unwrap_or_default()).into_owned();
        let headers = || {
            let separator = Regex::new(between.1.unwrap_or_default()).context("headers.separator is a pattern")?;
            anyhow::Ok(HeadersFormat { delimiter: finder(delimiter), separator, key_separator: finder(within) })
        };
        Ok(Format {
            key_separator: is_on(parse_key)?.then(|| finder(key)),
            headers: is_on(parse_headers)?.then(headers).transpose()?,
            null_marker: null.1.map(str::to_owned),
            ignore_error: is_on(ignore_error)?,
        })
    }

    #[inline]
    pub fn parse<'a>(&self, topic: &'a str, mut line: &'a [u8]) -> Result<ProducerRecord<'a>> {
        let mut record = ProducerRecord::to(topic);
        if let Some(format) = &self.headers
            && let Some(headers) = self.cut(&mut line, &format.delimiter, "headers.delimiter")?
            && self.unless_null(headers).is_some()
        {
            let pairs = split_as_java(&format.separator, headers).into_iter();
            record.headers = pairs.map(|pair| self.header(pair, format)).collect::<Result<_>>()?;
        }
        if let Some(separator) = &self.key_separator {
            let key = self.cut(&mut line, separator, "key.separator")?;
            record.key = key.and_then(|key| self.unless_null(key)).map(Cow::Borrowed);
        }
        record.value = self.unless_null(line).map(Cow::Borrowed);
        Ok(record)
    }

    fn header(&self, mut pair: &[u8], format: &HeadersFormat) -> Result<Header> {
        let Some(key) = self.cut(&mut pair, &format.key_separator, "headers.key.separator")? else {
            return Ok(Header { key: Bytes::copy_from_slice(pair), value: None });
        };
        let key = self.unless_null(key).context("a header's key cannot be null")?;
        Ok(Header { key: Bytes::copy_from_slice(key), value: self.unless_null(pair).map(Bytes::copy_from_slice) })
    }

    /// Takes what lies before the first `mark` off `text`.
    fn cut<'a>(&self, text: &mut &'a [u8], mark: &Finder<'_>, name: &str) -> Result<Option<&'a [u8]>> {
        match mark.find(text) {
            Some(at) => Ok(Some(&std::mem::replace(text, &text[at + mark.needle().len()..])[..at])),
            None if self.ignore_error => Ok(None),
            None => bail!("{} has no {name} ({})", Shown(Some(text)), Shown(Some(mark.needle()))),
        }
    }

    fn unless_null<'a>(&self, field: &'a [u8]) -> Option<&'a [u8]> {
        Some(field).filter(|_| self.null_marker.as_ref().is_none_or(|marker| marker.as_bytes() != field))
    }
}

/// Java drops the empty pieces at the end.
pub fn split_as_java<'a>(separator: &Regex, text: &'a [u8]) -> Vec<&'a [u8]> {
    let mut pieces: Vec<_> = separator.split(text).collect();
    while pieces.pop_if(|last| last.is_empty() && !text.is_empty()).is_some() {}
    pieces
}
