//! A group's offsets inside a transaction.

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::protocol::StrBytes;

use super::*;

/// A group that reads one partition, and the member of it on whose behalf offsets are committed.
#[derive(Clone)]
pub(super) struct Group {
    connection: Connection,
    id: GroupId,
    input: Partition,
    member: StrBytes,
    generation: i32,
}

impl Group {
    /// It is named after the topic.
    pub async fn reading(cluster: &Cluster, input: &Partition) -> Group {
        let id: GroupId = text(&input.name.topic);
        let connection = crate::groups::coordinator(cluster, &id).await;
        Group { connection, id, input: input.clone(), member: StrBytes::new(), generation: -1 }
    }

    /// Joins alone with new metadata, which begins a generation, and leaves the rebalance unfinished.
    async fn join(&mut self) {
        let protocol = JoinGroupRequestProtocol::default().with_name(text("any"));
        let request = JoinGroupRequest::default()
            .with_group_id(self.id.clone())
            .with_member_id(self.member.clone())
            .with_session_timeout_ms(120_000)
            .with_rebalance_timeout_ms(120_000)
            .with_protocol_type(text("test"))
            .with_protocols(vec![protocol.with_metadata(self.generation.to_string().into())]);
        let joined = self.connection.send_at(3, &request).await.unwrap();
        assert_eq!(error(joined.error_code), None);
        (self.member, self.generation) = (joined.member_id, joined.generation_id);
    }

    pub async fn fetch(&self, require_stable: bool) -> Result<i64, ResponseError> {
        let TopicPartition { topic, index } = &self.input.name;
        let topic = OffsetFetchRequestTopic::default().with_name(text(topic)).with_partition_indexes(vec![*index]);
        let request = OffsetFetchRequest::default().with_group_id(self.id.clone()).with_topics(Some(vec![topic]));
        let reply = self.connection.send_at(7, &request.with_require_stable(require_stable)).await.unwrap();
        error(reply.error_code).map_or(Ok(()), Err)?;
        let fetched = &reply.topics[0].partitions[0];
        error(fetched.error_code).map_or(Ok(fetched.committed_offset), Err)
    }

    async fn stable_offset(&self) -> i64 {
        eventually("the offset is stable", async || self.fetch(true).await.ok()).await
    }
}

impl Producer {
    async fn add_group(&self, version: i16, group: &Group) -> Option<ResponseError> {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.transactional_id.clone())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(group.id.clone());
        error(retry(&self.connection, version, &request, |reply| reply.error_code).await.error_code)
    }

    /// Sends nothing but the offset.
    async fn send_offset(&self, version: i16, group: &Group, offset: i64) -> Option<ResponseError> {
        let offset = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default().with_name(text(&group.input.name.topic));
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.transactional_id.clone())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(group.id.clone())
            .with_member_id(group.member.clone())
            .with_generation_id_or_member_epoch(group.generation)
            .with_topics(vec![topic.with_topic_id(group.input.topic_id).with_partitions(vec![offset])]);
        let code = |reply: &TxnOffsetCommitResponse| reply.topics[0].partitions[0].error_code;
        error(code(&retry(&group.connection, version, &request, code).await))
    }

    /// Commits as a client does.
    pub(super) async fn commit_offset(&self, group: &Group, offset: i64) -> Option<ResponseError> {
        if self.protocol == Older {
            assert_eq!(self.add_group(3, group).await, None);
        }
        self.send_offset(if self.protocol == Older { 3 } else { 5 }, group, offset).await
    }
}

#[tokio::test]
async fn offsets_are_unstable_until_their_transaction_ends_at_every_version() {
    let cluster = Cluster::lone().await;
    let group = Group::reading(&cluster, &topic(&cluster, Older, "").await).await;
    let mut producer = Producer::start(&cluster, Older).await;
    let mut stable = -1;
    for version in 0..=6 {
        producer.protocol = if version < 5 { Older } else { Kip890 };
        for (commit, offset) in [(ABORT, 1000), (COMMIT, version.into())] {
            if producer.protocol == Older {
                assert_eq!(producer.add_group(version, &group).await, None);
            }
            assert_eq!(producer.send_offset(version, &group, offset).await, None, "v{version}");
            assert_eq!((group.fetch(true).await, group.fetch(false).await), (Err(UnstableOffsetCommit), Ok(stable)));
            assert_eq!(producer.end(commit).await, None);
            stable = if commit { offset } else { stable };
            assert_eq!(group.stable_offset().await, stable);
        }
    }
}

#[tokio::test]
async fn offsets_are_visible_as_soon_as_the_commit_is_answered() {
    let cluster = Cluster::start(3, &[]).await;
    for protocol in [Older, Kip890] {
        let partition = topic(&cluster, protocol, "").await;
        let (group, mut producer) =
            (Group::reading(&cluster, &partition).await, Producer::start(&cluster, protocol).await);
        for offset in 0..10 {
            producer.write(&partition, "a").await;
            assert_eq!((producer.commit_offset(&group, offset).await, producer.end(COMMIT).await), (None, None));
            assert_eq!(group.fetch(true).await, Ok(offset));
        }
    }
}

#[tokio::test]
async fn a_member_that_a_rebalance_has_passed_by_cannot_commit_in_a_transaction() {
    let cluster = Cluster::lone_with(&["group.initial.rebalance.delay.ms=0"]).await;
    for protocol in [Older, Kip890] {
        let mut group = Group::reading(&cluster, &topic(&cluster, protocol, "").await).await;
        let mut producer = Producer::start(&cluster, protocol).await;
        let of_no_group = Group { member: text("stranger"), generation: 1, ..group.clone() };
        assert_eq!(producer.commit_offset(&of_no_group, 1).await, Some(IllegalGeneration));
        let anonymous = group.clone();
        group.join().await;
        assert_eq!(producer.commit_offset(&anonymous, 5).await, None);
        assert_eq!(producer.commit_offset(&group, 10).await, None);
        let zombie = group.clone();
        group.join().await;

        // Whoever reads the partition now waits for the transaction, which can add nothing more.
        assert_eq!(group.fetch(true).await, Err(UnstableOffsetCommit));
        assert_eq!(producer.commit_offset(&zombie, 20).await, Some(IllegalGeneration));
        assert_eq!(producer.commit_offset(&of_no_group, 20).await, Some(UnknownMemberId));
        assert_eq!((producer.end(COMMIT).await, group.stable_offset().await), (None, 10));
    }
}

#[tokio::test]
async fn a_member_of_a_consumer_group_is_fenced_by_its_epoch() {
    let cluster = Cluster::lone().await;
    let group = Group::reading(&cluster, &topic(&cluster, Kip890, "").await).await;
    let producer = Producer::start(&cluster, Kip890).await;
    let unknown = Group { member: text("member"), generation: 1, ..group.clone() };
    assert_eq!(producer.send_offset(6, &unknown, 1).await, Some(GroupIdNotFound));
    let join = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(group.id.clone())
        .with_member_id(unknown.member.clone())
        .with_rebalance_timeout_ms(120_000)
        .with_subscribed_topic_names(Some(vec![text(&group.input.name.topic)]))
        .with_topic_partitions(Some(Vec::new()));
    let member = Group { generation: group.connection.send(&join).await.unwrap().member_epoch, ..unknown };
    let astray = Group { generation: member.generation + 10, ..member.clone() };
    assert_eq!(producer.send_offset(5, &astray, 1).await, Some(IllegalGeneration));
    assert_eq!(producer.send_offset(6, &astray, 1).await, Some(StaleMemberEpoch));
    assert_eq!(producer.send_offset(6, &member, 1).await, None);
}

#[tokio::test]
async fn late_or_fenced_offsets_are_refused_and_leave_nothing_pending() {
    let cluster = Cluster::lone().await;
    for (protocol, version, refusal) in [(Older, 3, InvalidTxnState), (Kip890, 5, InvalidProducerEpoch)] {
        let group = Group::reading(&cluster, &topic(&cluster, protocol, "").await).await;
        let mut producer = Producer::start(&cluster, protocol).await;
        let late = producer.clone();
        assert_eq!((producer.commit_offset(&group, 1).await, producer.end(COMMIT).await), (None, None));
        producer.reaches("CompleteCommit").await;
        assert_eq!(late.send_offset(version, &group, 2).await, Some(refusal));

        assert_eq!(producer.commit_offset(&group, 3).await, None);
        Producer::start(&cluster, protocol).await;
        assert_eq!(producer.send_offset(version, &group, 4).await, Some(InvalidProducerEpoch));
        assert_eq!(group.stable_offset().await, 1);
    }
}
