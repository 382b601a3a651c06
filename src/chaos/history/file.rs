//! A history on disk: one JSON object a line, so that clients can append and their files can be joined.

use std::borrow::Cow;
use std::io::{self, BufRead, BufWriter, Read, Write};

use serde::{Deserialize, Serialize};

use super::{Acks, Call, Fact, FinalRead, History, Op, Record, Topic};

/// Room for a final read of some 40 million records.
const MAX_LINE_BYTES: u64 = 1 << 30;
/// Far beyond any real log, and low enough that adding a count cannot overflow.
const MAX_OFFSET: i64 = 1 << 62;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line<'a> {
    Topic(Cow<'a, Topic>),
    Call(Cow<'a, Call>),
    FinalRead(Cow<'a, FinalRead>),
    Fact(Cow<'a, Fact>),
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("line {line}: {problem}")]
    Line { line: u64, problem: String },
}

impl History {
    pub fn read(mut input: impl BufRead) -> Result<History, ReadError> {
        let (mut history, mut text) = (History::default(), Vec::new());
        for line in 1.. {
            text.clear();
            if input.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut text)? == 0 {
                break;
            }
            history.add_line(&text).map_err(|problem| ReadError::Line { line, problem })?;
        }
        Ok(history)
    }

    pub fn write(&self, output: impl Write) -> io::Result<()> {
        let lines = (self.topics.iter().map(Cow::Borrowed).map(Line::Topic))
            .chain(self.calls.iter().map(Cow::Borrowed).map(Line::Call))
            .chain(self.final_reads.iter().map(Cow::Borrowed).map(Line::FinalRead))
            .chain(self.facts.iter().map(Cow::Borrowed).map(Line::Fact));
        let mut output = BufWriter::new(output);
        for line in lines {
            serde_json::to_writer(&mut output, &line)?;
            output.write_all(b"\n")?;
        }
        output.flush()
    }

    fn add_line(&mut self, text: &[u8]) -> Result<(), String> {
        if text.len() as u64 > MAX_LINE_BYTES {
            return Err(format!("longer than {MAX_LINE_BYTES} bytes; write one JSON object a line"));
        }
        let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text).trim_ascii_end();
        if text.is_empty() {
            return Ok(());
        }
        match serde_json::from_slice(text).map_err(describe)? {
            Line::Topic(topic) => self.topics.push(topic.into_owned()),
            Line::Call(call) => {
                validate(&call)?;
                self.calls.push(call.into_owned());
            }
            Line::FinalRead(read) => {
                validate_offsets(offsets(&read.records).chain([read.log_start]))?;
                self.final_reads.push(read.into_owned());
            }
            Line::Fact(fact) => self.facts.push(fact.into_owned()),
        }
        Ok(())
    }
}

/// The parser sees one line at a time, so its own line number is always 1.
fn describe(error: serde_json::Error) -> String {
    error.to_string().replace(" at line 1 column ", " at column ").replace(char::is_control, "?")
}

/// Refuses what no client can have seen, so that a mistake in recording is not blamed on the cluster.
fn validate(call: &Call) -> Result<(), String> {
    if call.end < call.start {
        return Err(format!("the call ends at {}, before its start at {}", call.end, call.start));
    }
    match &call.op {
        Op::Produce(sent) if call.is_ok() && sent.acks != Acks::None && sent.offset.is_none() => {
            Err("a produce that is ok needs its `offset`, unless `acks` is \"0\"".to_owned())
        }
        Op::Produce(sent) if call.is_ok() && sent.acks != Acks::None => validate_offsets(sent.offset),
        Op::Poll(poll) => validate_offsets(offsets(&poll.records).chain(poll.from)),
        Op::Seek { offset, .. } | Op::FetchOffset { offset, .. } if call.is_ok() => validate_offsets(*offset),
        _ => Ok(()),
    }
}

fn offsets(records: &[Record]) -> impl Iterator<Item = i64> {
    records.iter().map(|record| record.offset)
}

fn validate_offsets(offsets: impl IntoIterator<Item = i64>) -> Result<(), String> {
    let wrong = offsets.into_iter().find(|offset| !(0..=MAX_OFFSET).contains(offset));
    wrong.map_or(Ok(()), |offset| Err(format!("{offset} is not an offset; leave out one that is not known")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FACT: &str = r#"{"fact":{"at":1,"about":"in_sync","holds":true}}"#;

    fn refusal(line: &str) -> String {
        History::read(format!("{FACT}\n\n{line}\n").as_bytes()).unwrap_err().to_string()
    }

    fn call(times: &str, op: &str) -> String {
        format!(r#"{{"call":{{"client":"c",{times},"result":"ok","op":{op}}}}}"#)
    }

    #[test]
    fn takes_what_other_systems_write() {
        let text = format!("\u{feff}{FACT}\r\n\r\n  \n\u{feff}{FACT}");
        assert_eq!(History::read(text.as_bytes()).unwrap().facts.len(), 2);
    }

    #[test]
    fn refuses_a_bad_line_by_its_number() {
        let at = r#""start":1,"end":2"#;
        for (line, problem) in [
            (FACT[..20].to_owned(), "EOF while parsing"),
            (FACT.replace("holds", "hold"), "unknown field `hold`"),
            (call(at, r#"{"sleep":{}}"#), "unknown variant `sleep`"),
            (call(at, r#"{"seek":{"partition":"t"}}"#), "\"t\" is not a partition"),
            (call(r#""start":2,"end":1"#, r#"{"seek":{"partition":"t-0"}}"#), "before its start"),
            (call(at, r#"{"produce":{"partition":"t-0","values":[1],"idempotent":true}}"#), "needs its `offset`"),
            (call(at, r#"{"poll":{"partition":"t-0","records":[[-1,1]]}}"#), "-1 is not an offset"),
        ] {
            let refusal = refusal(&line);
            assert!(refusal.starts_with("line 3: ") && refusal.contains(problem), "{refusal}");
        }
    }

    #[test]
    fn the_manual_s_example_passes() {
        let manual = include_str!("../../../docs/checker.md");
        let example: Vec<_> = manual.lines().filter(|line| line.starts_with("    {\"")).collect();
        assert!(crate::chaos::check(&History::read(example.join("\n").as_bytes()).unwrap()).passed());
    }
}
