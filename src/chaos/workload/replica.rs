//! The final read through each replica, which is taken from its files once its node has stopped.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::records;
use crate::chaos::history::{Demand, Fact, FinalRead, History, Partition};

impl History {
    /// The partitions and nodes that [`History::add_replica`] has to be called for.
    pub fn replicas_to_read(&self) -> Vec<(Partition, i32)> {
        let copies =
            |read: &FinalRead| Vec::from_iter(read.replicas.iter().map(|&node| (read.partition.clone(), node)));
        self.final_reads.iter().flat_map(copies).collect()
    }

    /// Adds what the segments among a replica's files hold. They are keyed by file name, and others are passed over.
    pub fn add_replica(&mut self, partition: &Partition, node: i32, files: BTreeMap<String, Bytes>) {
        let at = self.final_reads.iter().map(|read| read.at).max().unwrap_or_default();
        let base_offset = |name: &str| name.rsplit('/').next()?.strip_suffix(".log")?.parse::<i64>().ok();
        let mut read = FinalRead { replica: Some(node), ..FinalRead::new(partition.clone(), at, Vec::new()) };
        read.log_start = files.keys().find_map(|name| base_offset(name)).unwrap_or(0);
        for (name, segment) in files.into_iter().filter(|(name, _)| base_offset(name).is_some()) {
            *read.bytes.get_or_insert(0) += segment.len() as u64;
            // A batch at a time, since decoded records are far larger than their digests.
            for batch in records::batches(segment) {
                match records::decode(batch) {
                    Ok(batch) => read.records.extend(records::delivered(batch, Vec::new()).iter().map(records::digest)),
                    Err(error) => {
                        let detail = format!("{partition} on node {node}: {name}: {error}");
                        self.facts.push(Fact { at, about: Demand::Readable, holds: false, detail });
                        break;
                    }
                }
            }
        }
        self.final_reads.push(read);
    }
}

#[cfg(test)]
mod tests {
    use super::records::{Record, Sequence};
    use super::*;

    fn sent() -> Record {
        Record { key: Some("7".into()), ..records::record(1000, "value") }
    }

    fn read(segment: Bytes) -> History {
        let files = [("00000000000000000000.index", Bytes::from("other")), ("00000000000000000000.log", segment)];
        let mut history = History::default();
        history.add_replica(&"t-0".parse().unwrap(), 2, files.map(|(name, bytes)| (name.to_owned(), bytes)).into());
        history
    }

    #[test]
    fn a_record_reads_as_it_was_sent_only_if_nothing_in_it_changed() {
        let held = |record| read(records::encode(vec![record], Sequence::NONE).unwrap()).final_reads.remove(0).records;
        assert_eq!(held(sent()), [records::digest(&sent())]);
        let headers = [(logboom_client::text("added"), None)].into();
        for changed in
            [Record { value: None, ..sent() }, Record { timestamp: 1001, ..sent() }, Record { headers, ..sent() }]
        {
            assert_ne!(held(changed), held(sent()));
        }
    }

    #[test]
    fn a_rotten_segment_is_a_fact_that_fails() {
        let mut segment = records::encode(vec![sent()], Sequence::NONE).unwrap().to_vec();
        *segment.last_mut().unwrap() ^= 1;
        assert!(matches!(read(segment.into()).facts[..], [Fact { about: Demand::Readable, holds: false, .. }]));
    }
}
