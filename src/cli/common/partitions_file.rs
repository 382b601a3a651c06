//! The JSON file in which `delete-records` and `leader-election` are given partitions.
//!
//! As in Kafka, fields that a tool has no use for are ignored, so a reassignment's file also serves an election.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use logboom_client::TopicPartition;
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// One item of the file's list.
pub trait Entry: DeserializeOwned {
    /// Shown beside an error.
    const EXAMPLE: &str;

    fn partition(&self) -> TopicPartition;
}

#[derive(Deserialize)]
#[serde(expecting = "an object that has \"partitions\"")]
struct File<E> {
    version: Option<i32>,
    partitions: Vec<E>,
}

pub fn read<E: Entry>(path: &Path) -> Result<BTreeMap<TopicPartition, E>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    parse(&bytes).with_context(|| path.display().to_string())
}

fn parse<E: Entry>(bytes: &[u8]) -> Result<BTreeMap<TopicPartition, E>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!is_malformed, "this is not UTF-8; save the file as that");
    let file: File<E> = serde_json::from_str(&text).map_err(|cause| {
        let verdict = if cause.is_data() { "" } else { "this is not plain JSON: " };
        anyhow!("{verdict}{cause}; write it as {{\"partitions\": [{}, ...]}}", E::EXAMPLE)
    })?;
    ensure!(file.version.is_none_or(|version| version == 1), "\"version\" must be 1, or be left out");
    let mut entries = BTreeMap::new();
    for entry in file.partitions {
        let partition = entry.partition();
        ensure!(entries.insert(partition.clone(), entry).is_none(), "{partition} is listed twice; keep one entry");
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Deserialize)]
    struct Index {
        partition: i32,
    }

    impl Entry for Index {
        const EXAMPLE: &str = "EXAMPLE";

        fn partition(&self) -> TopicPartition {
            TopicPartition::new("t", self.partition)
        }
    }

    #[test]
    fn an_editor_changes_nothing() {
        let clean = "{\n\"version\": 1,\n\"partitions\": [\n{\"partition\": 7, \"replicas\": [1]}\n]\n}";
        let marked = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        let spaced = format!("\n \n{}\n\n", clean.replace('\n', "\n\n\t"));
        let from_powershell: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [clean.as_bytes(), marked.as_bytes(), spaced.as_bytes(), &from_powershell] {
            assert_eq!(parse(bytes).unwrap(), [(TopicPartition::new("t", 7), Index { partition: 7 })].into());
        }
    }

    #[test]
    fn names_the_cause_and_the_way_out() {
        let shape = "write it as {\"partitions\": [EXAMPLE, ...]}";
        for (bytes, cause, way_out) in [
            (&b""[..], "EOF", shape),
            (b"// ours\n{\"partitions\": []}", "not plain JSON: expected value at line 1", shape),
            (b"{}", "missing field `partitions`", shape),
            (b"{\"partitions\": [\r\n{\"partition\": 1},\r\n]}", "trailing comma at line 3", shape),
            (b"{\"partitions\": [{\"partition\": \"1\"}]}", "string \"1\"", shape),
            (b"{\"partitions\": [{\"partition\": 1, \"partition\": 2}]}", "duplicate field", shape),
            (b"{\"partitions\": []}\n{\"partitions\": []}", "trailing characters at line 2", shape),
            (b"{\"partitions\": [{\"partition\": 1}, {\"partition\": 1}]}", "t-1 is listed twice", "keep one"),
            (b"{\"partitions\": [], \"version\": 2}", "\"version\"", "must be 1"),
            (b"{\"caf\xe9\": 1}", "not UTF-8", "save the file"),
        ] {
            let said = parse::<Index>(bytes).unwrap_err().to_string();
            assert!(said.contains(cause) && said.contains(way_out), "{said}");
        }
    }
}
