//! DescribeLogDirs.

use kafka_protocol::messages::DescribeLogDirsRequest;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use logboom_client::text;

use crate::harness::*;
use crate::versions::at_each_version;

#[tokio::test]
async fn each_replica_is_listed_with_its_size() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic.partitions(2)).await;
    let (connection, written) = (&partition.connection, bulky(1000));
    partition.write(written.clone()).await;
    at_each_version(connection, &DescribeLogDirsRequest::default().with_topics(None), |version, reply| {
        let [dir] = &reply.results[..] else { panic!("{reply:?}") };
        assert!(dir.error_code == 0 && dir.log_dir.starts_with('/'));
        assert!(version < 4 || (1..=dir.total_bytes).contains(&dir.usable_bytes), "{dir:?}");
        let topic = dir.topics.iter().find(|topic| *topic.name == *partition.name.topic).unwrap();
        let mut sizes = Vec::from_iter(topic.partitions.iter().map(|it| (it.partition_index, it.partition_size)));
        sizes.sort();
        assert_eq!(sizes, [(0, written.len() as i64), (1, 0)]);
    })
    .await;

    let some = DescribableLogDirTopic::default().with_topic(text(&partition.name.topic)).with_partitions(vec![1, 7]);
    for (topics, expected) in [(vec![some], &[1][..]), (vec![], &[])] {
        let reply = connection.send(&DescribeLogDirsRequest::default().with_topics(Some(topics))).await.unwrap();
        let listed = reply.results[0].topics.iter().flat_map(|topic| &topic.partitions);
        assert_eq!(Vec::from_iter(listed.map(|it| it.partition_index)), expected);
    }
}
