//! The CSV that `--export` writes and `--from-file` reads.
//!
//! A line is `GROUP,TOPIC,PARTITION,OFFSET`. The group is left out when the command names just one.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use csv::ReaderBuilder;
use logboom_client::TopicPartition;

/// By group.
pub type Offsets = BTreeMap<String, BTreeMap<TopicPartition, i64>>;

/// Kafka's CSV writer quotes a longer field without looking into it.
const LONGEST_UNQUOTED: usize = 24;

pub fn line(group: Option<&str>, topic: &str, partition: i32, offset: i64) -> String {
    let field = |text: &str| match text.len() > LONGEST_UNQUOTED || text.contains(|c| c <= ',') {
        true => format!("\"{}\",", text.replace('"', "\"\"")),
        false => format!("{text},"),
    };
    format!("{}{}{partition},{offset}", group.map(field).unwrap_or_default(), field(topic))
}

/// `groups` are those named with `--group`.
pub fn read(path: &Path, groups: &[String]) -> Result<Offsets> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    parse(&text, groups).map_err(|error| anyhow::anyhow!("{}: {error:#}", path.display()))
}

fn parse(text: &str, groups: &[String]) -> Result<Offsets> {
    let mut offsets = Offsets::new();
    let mut reader = ReaderBuilder::new().has_headers(false).flexible(true).from_reader(text.as_bytes());
    for record in reader.records() {
        let record = record?;
        let mut add = || {
            let mut fields: Vec<&str> = record.iter().collect();
            // A spreadsheet pads its rows with empty cells.
            while fields.pop_if(|last| last.trim().is_empty()).is_some() {}
            let (group, topic, partition, offset) = match (&fields[..], groups) {
                ([], _) => return Ok(()),
                (&[group, topic, partition, offset], _) => (group, topic, partition, offset),
                (&[topic, partition, offset], [group]) => (group.as_str(), topic, partition, offset),
                ([_, _, _], _) => bail!("it names no group, so give exactly one --group"),
                _ => bail!("write it as TOPIC,PARTITION,OFFSET or GROUP,TOPIC,PARTITION,OFFSET, with commas"),
            };
            let index = partition.trim().parse().ok().with_context(|| format!("{partition:?} is not a partition"))?;
            let offset = offset
                .trim()
                .parse()
                .ok()
                .filter(|&at| at >= 0)
                .with_context(|| format!("{offset:?} is not an offset"))?;
            let partition = TopicPartition::new(topic.trim(), index);
            let earlier = offsets.entry(group.to_owned()).or_default().insert(partition.clone(), offset);
            ensure!(
                earlier.is_none_or(|earlier| earlier == offset),
                "an earlier line has another offset for {partition}"
            );
            Ok(())
        };
        add()
            .with_context(|| format!("line {}", line_at(text, record.position().map_or(0, |at| at.byte() as usize))))?;
    }
    ensure!(!offsets.is_empty(), "it holds no offsets");
    Ok(offsets)
}

/// The reader takes a record to begin where the last one ended, which may be some line breaks earlier.
fn line_at(text: &str, start: usize) -> usize {
    let breaks_before = text.bytes().enumerate().take_while(|&(at, byte)| at < start || b"\r\n".contains(&byte));
    breaks_before.filter(|&(_, byte)| byte == b'\n').count() + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_g(text: &str) -> Result<Offsets, String> {
        parse(text, &["g".into()]).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn reads_what_it_writes() {
        for group in ["g", "a,b", "say \"hi\"", " two\nlines ", "größer"] {
            let expected = Offsets::from([(group.into(), [(TopicPartition::new("t", 1), 5)].into())]);
            assert_eq!(parse(&line(Some(group), "t", 1, 5), &[]).unwrap(), expected);
        }
    }

    #[test]
    fn a_spreadsheet_or_an_editor_changes_nothing() {
        let clean = of_g("t,0,5\nt,1,6\n");
        for text in
            ["\u{feff}t,0,5,\r\n,,,\r\nt,1,6,", "\nt, 0, 5 \n  \n\"t\",\"1\",\"6\"\n\n", "t,0,5\rg,t,1,6\rt,0,5"]
        {
            assert_eq!(of_g(text), clean, "{text:?}");
        }
    }

    #[test]
    fn names_the_line_at_fault() {
        assert_eq!(of_g("t,0,5\r\n\r\nt,x,5\r\n"), Err("line 3: \"x\" is not a partition".into()));
        assert_eq!(of_g("t,0,-1"), Err("line 1: \"-1\" is not an offset".into()));
        assert_eq!(of_g("t,0,1\nt,0,2"), Err("line 2: an earlier line has another offset for t-0".into()));
        assert_eq!(of_g("\n"), Err("it holds no offsets".into()));
    }
}
