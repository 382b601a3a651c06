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
                    Ok(batch) => read.records.extend(batch.iter().map(records::digest)),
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
