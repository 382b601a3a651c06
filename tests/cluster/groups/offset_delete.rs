use ResponseError::*;
use kafka_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use logboom_client::NewTopic;

use super::consumer::Consumer;
use super::*;

impl Member {
    /// The answer for one partition, or else for the group.
    async fn delete_offset(&self, topic: &str, index: i32) -> Result<Option<ResponseError>, ResponseError> {
        let partition = OffsetDeleteRequestPartition::default().with_partition_index(index);
        let topic = OffsetDeleteRequestTopic::default().with_name(text(topic)).with_partitions(vec![partition]);
        let request = OffsetDeleteRequest::default().with_group_id(self.group.clone()).with_topics(vec![topic]);
        let reply = self.send(&request).await;
        error(reply.error_code).map_or_else(|| Ok(error(reply.topics[0].partitions[0].error_code)), Err)
    }
}

#[tokio::test]
async fn only_offsets_that_no_member_subscribes_to_are_deleted() {
    let cluster = Cluster::lone().await;
    let read = cluster.topic(|topic| topic).await;
    let other = cluster.create(NewTopic::new(&format!("{}-other", test_name()))).await;
    let tool = Member::of(&cluster, "").await;
    assert_eq!(tool.delete_offset(&read.name.topic, 0).await, Err(GroupIdNotFound));
    assert_eq!(Member { group: text(""), ..tool.clone() }.delete_offset("t", 0).await, Err(InvalidGroupId));
    assert_eq!([tool.commit(&read, 1).await, tool.commit(&other, 2).await], [None; 2]);
    let mut consumer = Consumer::of(&tool, "id", &read).await;
    consumer.beat_until_it_has(1).await;

    assert_eq!(tool.delete_offset(&read.name.topic, 0).await, Ok(Some(GroupSubscribedToTopic)));
    assert_eq!(tool.delete_offset(&read.name.topic, 1).await, Ok(Some(UnknownTopicOrPartition)));
    assert_eq!(tool.delete_offset("absent", 0).await, Ok(Some(UnknownTopicOrPartition)));
    assert_eq!(tool.delete_offset(&other.name.topic, 0).await, Ok(None));
    assert_eq!([tool.committed(&cluster, &read).await, tool.committed(&cluster, &other).await], [Some(1), None]);
    consumer.depart(-1).await;
    assert_eq!(tool.delete_offset(&read.name.topic, 0).await, Ok(None));
    assert_eq!(tool.committed(&cluster, &read).await, None);
}

#[tokio::test]
async fn a_group_outlives_its_last_offset_and_only_consumers_lose_any_while_they_run() {
    let cluster = Cluster::lone().await;
    let partition = cluster.topic(|topic| topic).await;
    let (name, mut member) = (&partition.name.topic, Member { version: 3, ..Member::of(&cluster, "").await });
    assert_eq!(member.commit(&partition, 1).await, None);
    assert_eq!([member.delete_offset(name, 0).await, member.delete_offset(name, 0).await], [Ok(None); 2]);
    member.settle().await;
    assert_eq!(member.delete_offset(name, 0).await, Ok(None));

    let worker = Member { version: 3, ..Member::of(&cluster, "workers").await };
    assert_eq!(worker.send(&worker.join_request().with_protocol_type(text("connect"))).await.error_code, 0);
    assert_eq!(worker.delete_offset(name, 0).await, Err(NonEmptyGroup));
}
