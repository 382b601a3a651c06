//! DescribeLogDirs: how full this broker's disk is, and how much of that each replica takes.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::describe_log_dirs_response::*;
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};

use super::{Context, text};

pub async fn handle(context: &Context, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    let broker = &context.broker;
    let wanted: Option<BTreeSet<(&str, i32)>> = request.topics.as_ref().map(|topics| {
        topics.iter().flat_map(|it| it.partitions.iter().map(|&index| (it.topic.as_str(), index))).collect()
    });
    let mut sizes: BTreeMap<String, BTreeMap<i32, u64>> = BTreeMap::new();
    for replica in broker.replicas.all() {
        replica.log(|log| {
            if wanted.as_ref().is_none_or(|wanted| wanted.contains(&(log.topic(), log.id().index))) {
                sizes.entry(log.topic().to_owned()).or_default().insert(log.id().index, log.size_bytes());
            }
        });
    }
    let topics = sizes.into_iter().map(|(name, sizes)| {
        let partitions = sizes.into_iter().map(|(index, size)| {
            DescribeLogDirsPartition::default().with_partition_index(index).with_partition_size(size as i64)
        });
        DescribeLogDirsTopic::default().with_name(text(name)).with_partitions(partitions.collect())
    });

    let path = std::path::absolute(&broker.config.data_dir).unwrap_or_else(|_| broker.config.data_dir.clone());
    let mut dir = DescribeLogDirsResult::default().with_log_dir(text(path.display())).with_topics(topics.collect());
    if let Some(usage) = broker.replicas.space.usage() {
        (dir.total_bytes, dir.usable_bytes) = (usage.total_bytes as i64, usage.free_bytes as i64);
    }
    DescribeLogDirsResponse::default().with_results(vec![dir])
}
