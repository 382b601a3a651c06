//! A fetch session with one broker (KIP-227).
//!
//! The broker remembers what was last asked for, so a request lists only what has changed. Whenever the two sides
//! might disagree, the next request lists everything, and that opens a new session.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use uuid::Uuid;

use super::ConsumerConfig;
use crate::client::millis;
use crate::metadata::by_topic;
use crate::{Error, TopicPartition, text};

const NO_SESSION: i32 = 0;
const OPENING: i32 = 0;
const CLOSING: i32 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Wanted {
    pub topic_id: Uuid,
    pub leader_epoch: i32,
    pub offset: i64,
}

pub(super) type Wants = BTreeMap<Arc<TopicPartition>, Wanted>;

#[derive(Default)]
pub(super) struct Session {
    id: i32,
    epoch: i32,
    /// As of the last request.
    wants: Wants,
    full_requests: usize,
}

impl Session {
    pub fn request(&mut self, wants: Wants, rack: Option<&str>, config: &ConsumerConfig) -> FetchRequest {
        let before = std::mem::replace(&mut self.wants, wants);
        let recreated =
            |(partition, was): (_, &Wanted)| self.wants.get(partition).is_some_and(|is| is.topic_id != was.topic_id);
        if before.iter().any(recreated) {
            self.epoch = OPENING;
        }
        let before = if self.epoch == OPENING { Wants::new() } else { before };
        let mut changed: Vec<_> = self.wants.iter().filter(|&(it, wanted)| before.get(it) != Some(wanted)).collect();
        if self.epoch == OPENING {
            // A broker fills its reply in this order. One that keeps no sessions must not starve the last partitions.
            changed.rotate_left(self.full_requests % self.wants.len().max(1));
            self.full_requests += 1;
        }
        let topics = by_topic(changed.into_iter().map(|(partition, wanted)| (&**partition, (partition.index, wanted))));
        let topics = topics.into_iter().map(|(topic, wants)| {
            let partitions = wants.iter().map(|(index, wanted)| {
                FetchPartition::default()
                    .with_partition(*index)
                    .with_current_leader_epoch(wanted.leader_epoch)
                    .with_fetch_offset(wanted.offset)
                    .with_partition_max_bytes(config.max_partition_fetch_bytes)
            });
            let named = FetchTopic::default().with_topic(text(topic)).with_topic_id(wants[0].1.topic_id);
            named.with_partitions(partitions.collect())
        });
        let gone = before.iter().filter(|&(partition, _)| !self.wants.contains_key(partition));
        let gone = by_topic(gone.map(|(partition, was)| (&**partition, (partition.index, was.topic_id))));
        let forgotten = gone.into_iter().map(|(topic, gone)| {
            let named = ForgottenTopic::default().with_topic(text(topic)).with_topic_id(gone[0].1);
            named.with_partitions(gone.iter().map(|&(index, _)| index).collect())
        });
        FetchRequest::default()
            .with_max_wait_ms(millis(config.fetch_max_wait))
            .with_min_bytes(config.fetch_min_bytes)
            .with_max_bytes(config.fetch_max_bytes)
            .with_isolation_level(config.isolation as i8)
            .with_rack_id(text(rack.unwrap_or_default()))
            .with_session_id(self.id)
            .with_session_epoch(self.epoch)
            .with_topics(topics.collect())
            .with_forgotten_topics_data(forgotten.collect())
    }

    /// What the reply says of each partition. A session that was lost is no error: the next request opens another.
    pub fn on_reply(
        &mut self,
        reply: Result<FetchResponse, Error>,
    ) -> Result<Vec<(TopicPartition, PartitionData)>, Error> {
        let epoch = std::mem::replace(&mut self.epoch, OPENING);
        let reply = reply?;
        match ResponseError::try_from_code(reply.error_code) {
            None => self.id = reply.session_id,
            Some(ResponseError::FetchSessionIdNotFound | ResponseError::InvalidFetchSessionEpoch)
                if epoch != OPENING =>
            {
                return Ok(Vec::new());
            }
            Some(code) => return Err(code.into()),
        }
        if self.id != NO_SESSION {
            self.epoch = epoch.checked_add(1).unwrap_or(1);
        }
        // From version 13 on, a reply knows topics by id alone.
        let names: BTreeMap<_, _> =
            self.wants.iter().map(|(it, wanted)| (wanted.topic_id, it.topic.as_str())).collect();
        let mut answers = Vec::new();
        for topic in reply.responses {
            let by_id = names.get(&topic.topic_id).copied().filter(|_| topic.topic.is_empty());
            let name = by_id.unwrap_or(&topic.topic);
            answers.extend(
                topic.partitions.into_iter().map(|data| (TopicPartition::new(name, data.partition_index), data)),
            );
        }
        Ok(answers)
    }

    /// The request that frees the session's place in the broker, if it has one.
    pub fn farewell(&self) -> Option<FetchRequest> {
        (self.id != NO_SESSION).then(|| FetchRequest::default().with_session_id(self.id).with_session_epoch(CLOSING))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asks for these indexes and offsets, and tells what the request says.
    fn ask(session: &mut Session, offsets: &[(i32, i64)]) -> String {
        let wants = offsets.iter().map(|&(index, offset)| {
            (Arc::new(TopicPartition::new("t", index)), Wanted { topic_id: Uuid::max(), leader_epoch: 0, offset })
        });
        let request = session.request(wants.collect(), None, &ConsumerConfig::default());
        let listed: Vec<_> = request.topics.iter().flat_map(|topic| &topic.partitions).map(|it| it.partition).collect();
        let gone: Vec<_> = request.forgotten_topics_data.iter().flat_map(|topic| &topic.partitions).collect();
        format!("session {}.{} +{listed:?} -{gone:?}", request.session_id, request.session_epoch)
    }

    fn in_session(id: i32) -> Result<FetchResponse, Error> {
        Ok(FetchResponse::default().with_session_id(id))
    }

    #[test]
    fn lists_only_what_changed_until_the_session_is_lost() {
        let session = &mut Session::default();
        assert_eq!(ask(session, &[(0, 0), (1, 0), (2, 0)]), "session 0.0 +[0, 1, 2] -[]");
        session.on_reply(in_session(7)).unwrap();
        assert_eq!(ask(session, &[(0, 0), (1, 5)]), "session 7.1 +[1] -[2]");
        session.on_reply(in_session(7)).unwrap();
        assert_eq!(ask(session, &[(0, 0), (1, 5)]), "session 7.2 +[] -[]");
        let lost = FetchResponse::default().with_error_code(ResponseError::FetchSessionIdNotFound.code());
        assert_eq!(session.on_reply(Ok(lost)), Ok(Vec::new()));
        assert_eq!(ask(session, &[(1, 5)]), "session 7.0 +[1] -[]");
    }

    #[test]
    fn without_a_session_each_partition_has_its_turn_at_the_front() {
        let session = &mut Session::default();
        for expected in ["session 0.0 +[0, 1] -[]", "session 0.0 +[1, 0] -[]"] {
            assert_eq!(ask(session, &[(0, 0), (1, 0)]), expected);
            session.on_reply(in_session(NO_SESSION)).unwrap();
        }
        assert_eq!(session.farewell(), None);
    }
}
