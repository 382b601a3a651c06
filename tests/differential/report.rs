//! What a run compared, and what differed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Write};
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use regex::Regex;
use serde_json::Value;

use crate::deliberate::{Case, DELIBERATE};
use crate::json::rewrite;
use crate::schema::Layout;
use crate::side::Request;

/// Of a reply that was the same on both sides, and of any other message.
const BRIEF_CHARS: usize = 500;
const FULL_CHARS: usize = 3000;

pub struct Step {
    pub request: Request,
    /// A parked request has none yet.
    pub replies: Option<[Value; 2]>,
}

#[derive(Default)]
pub struct Report {
    requests: usize,
    unbuilt: usize,
    /// API keys and versions.
    compared: BTreeSet<(i16, i16)>,
    errors: BTreeSet<(&'static str, i64)>,
    /// How often each row of [`DELIBERATE`] applied.
    explained: BTreeMap<usize, usize>,
    /// By API and field, so that one cause is told once.
    unexplained: BTreeMap<String, Finding>,
}

#[derive(Default)]
struct Finding {
    times: usize,
    /// The shortest story that shows it, and that story's length.
    example: Option<(usize, String)>,
}

impl Report {
    pub fn count(&mut self, request: &Request, reply: &Value) {
        self.requests += 1;
        // A frame that was tampered with says nothing about its version.
        if request.excess == 0 {
            self.compared.insert((Layout::of(&format!("{}Request", request.api), 0).api_key(), request.version));
        }
        rewrite("", &mut reply.clone(), &mut |field, value| {
            let code = value.as_i64().filter(|&code| code != 0 && field.ends_with("ErrorCode"));
            self.errors.extend(code.map(|code| (request.api, code)));
        });
    }

    pub fn note(&mut self, case: &Case, seed: u64, prefix: &str) {
        let steps = case.steps;
        if case.is_unbuilt() {
            self.unbuilt += 1;
            return;
        }
        if let Some(row) = DELIBERATE.iter().position(|row| row.covers(case)) {
            *self.explained.entry(row).or_default() += 1;
            return;
        }
        let path = &case.difference.path;
        let field = if path.ends_with("ErrorCode") { "ErrorCode" } else { "" };
        let [kafka, logboom] = case.difference.values.each_ref().map(|value| show(field, value, BRIEF_CHARS));
        // A config's name is part of the cause. The name of a topic, or the number of a partition, is not.
        let place =
            Regex::new(r"\[([^a-z\]]|story-|[a-z]+#|chosen-|ffff|null)[^\]]*\]|\[\]").unwrap().replace_all(path, "");
        let codes = if field.is_empty() { String::new() } else { format!(": {kafka} against {logboom}") };
        let finding = self.unexplained.entry(format!("{} {place}{codes}", case.request.api)).or_default();
        finding.times += 1;
        if finding.example.as_ref().is_none_or(|(length, _)| steps.len() < *length) {
            let story = case.story;
            let mut text = format!("at {path}, Kafka has {kafka} and Logboom has {logboom}\n");
            writeln!(text, "repeat it with: scripts/differential {seed} {story}").unwrap();
            tell(steps, &mut text).unwrap();
            finding.example = Some((steps.len(), text.replace(prefix, "")));
        }
    }

    pub fn progress(&self) -> String {
        format!("{} requests and {} unexplained differences so far", self.requests, self.unexplained.len())
    }

    pub fn has_differences(&self) -> bool {
        !self.unexplained.is_empty()
    }

    pub fn never_compared(&self, advertised: BTreeMap<i16, RangeInclusive<i16>>) -> Vec<(i16, i16)> {
        let all = advertised.into_iter().flat_map(|(key, versions)| versions.map(move |version| (key, version)));
        all.filter(|version| !self.compared.contains(version)).collect()
    }
}

fn tell(steps: &[Step], out: &mut String) -> fmt::Result {
    for (number, Step { request, replies }) in (1..).zip(steps) {
        let Request { client, api, version, body, excess } = request;
        let excess = if *excess == 0 { String::new() } else { format!(" {excess:+} bytes") };
        writeln!(out, "{number:5} {client}: {api} v{version}{excess} {}", show("", body, FULL_CHARS))?;
        match replies {
            None => writeln!(out, "        (its reply is taken later)")?,
            Some([both, _]) if number < steps.len() => writeln!(out, "        {}", show("", both, BRIEF_CHARS))?,
            Some([kafka, logboom]) => {
                writeln!(out, "        Kafka:   {}", show("", kafka, FULL_CHARS))?;
                writeln!(out, "        Logboom: {}", show("", logboom, FULL_CHARS))?;
            }
        }
    }
    Ok(())
}

/// With errors by name.
fn show(field: &str, value: &Value, most_chars: usize) -> String {
    let mut value = value.clone();
    rewrite(field, &mut value, &mut |field, value| {
        let code = value.as_i64().filter(|_| field.ends_with("ErrorCode"));
        if let Some(error) = code.and_then(|code| ResponseError::try_from_code(code as i16)) {
            *value = format!("{error:?}").into();
        } else if let Some(long) = value.as_str().filter(|text| text.len() > 200) {
            *value = format!("{long:.40}... ({} bytes)", long.len()).into();
        }
    });
    let text = value.to_string();
    if text.len() > most_chars { format!("{text:.most_chars$}...") } else { text }
}

impl Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (title, Finding { times, example }) in &self.unexplained {
            writeln!(out, "== {title} ({times} times)\n{}", example.as_ref().map_or("", |(_, text)| text))?;
        }
        writeln!(out, "Deliberate differences, and how often each showed:")?;
        for (row, deliberate) in DELIBERATE.iter().enumerate() {
            writeln!(out, "{:7} {}", self.explained.get(&row).unwrap_or(&0), deliberate.logboom)?;
        }
        writeln!(out, "Items that only Kafka lists, as they belong to APIs that Logboom lacks: {}", self.unbuilt)?;
        let (requests, versions, errors) = (self.requests, self.compared.len(), self.errors.len());
        writeln!(
            out,
            "Compared {requests} requests at {versions} API versions, with {errors} pairs of API and error."
        )?;
        write!(out, "Unexplained differences: {}", self.unexplained.len())
    }
}
