//! The role that uses one topic name again and again.
//!
//! It writes, reads and deletes by topic id, so a delayed request cannot touch a later incarnation. A commit knows only
//! the name, and the checker allows for that.

use std::time::Duration;

use kafka_protocol::ResponseError::UnknownTopicId;
use kafka_protocol::messages::DeleteTopicsRequest;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use logboom_client::{Acks, Error, Member, NewTopic};
use uuid::Uuid;

use super::actor::Actor;
use super::calls::{BROKER_TIMEOUT_MS, create, leader_of, only, produce};
use super::records::{self, Sequence};
use crate::chaos::history::Op;

/// The longest that an incarnation is left alone before it is deleted.
const LIFETIME: Duration = Duration::from_millis(1500);

impl Actor {
    pub async fn recreate(&self) -> Result<(), Error> {
        let (mut actor, mut deleted) = (self.clone(), Vec::new());
        loop {
            let id = actor.create_anew(&deleted).await?;
            self.notebook.lock().partitions.insert(self.target.clone(), actor.partition.clone());
            actor
                .visit(id)
                .await
                .or_else(|error| if self.expects(&error.clone().into()) { Ok(()) } else { Err(error) })?;
            self.succeeded();
            self.rest_up_to(LIFETIME).await;
            // The last incarnation stays, for the final reads.
            if !self.goes_on() {
                return Ok(());
            }
            actor.delete(id).await?;
            deleted.push(id);
            actor.partition.incarnation += 1;
        }
    }

    async fn create_anew(&self, deleted: &[Uuid]) -> Result<Uuid, Error> {
        let attempt = || async {
            create(&self.client, NewTopic::new(&self.target.topic).partitions(self.target.index + 1)).await?;
            let id = self.hasty.describe_topic(&self.target.topic).await?.topic_id;
            // The broker that was asked may be behind.
            if deleted.contains(&id) { Err(UnknownTopicId.into()) } else { Ok(id) }
        };
        self.client.retrying(attempt).await
    }

    async fn visit(&self, id: Uuid) -> Result<(), Error> {
        let member = Member::outside(&*self.name);
        self.fetch_offset(&self.client, &member.group).await?;
        self.client.retrying(|| self.write_by_id(id)).await?;
        self.peek(id).await?;
        while !self.try_commit(&member).await? {}
        self.fetch_offset(&self.client, &member.group).await
    }

    /// Makes one attempt, with a new record.
    async fn write_by_id(&self, id: Uuid) -> Result<(), Error> {
        let leader = leader_of(&self.client, &self.target, Some(id)).await?;
        let batch = vec![self.new_record(8)];
        let call = self.begin_produce(&batch, Acks::All, false);
        let written = produce(&self.client, &leader, &self.target, records::encode(batch, Sequence::NONE)?).await;
        match &written {
            Ok(offset) => self.end_ok(call, Some(*offset)),
            Err(error) => self.end_with_error(call, error, false),
        }
        written.map(drop)
    }

    async fn delete(&self, id: Uuid) -> Result<(), Error> {
        let (topic, incarnation) = (self.partition.topic.clone(), self.partition.incarnation);
        let call = self.begin(Op::DeleteTopic { topic, incarnation });
        let by_id = DeleteTopicState::default().with_name(None).with_topic_id(id);
        let request = DeleteTopicsRequest::default().with_topics(vec![by_id]).with_timeout_ms(BROKER_TIMEOUT_MS);
        let attempt = || async {
            let code = only(self.client.ask_any(&request).await?.responses)?.error_code;
            // An earlier attempt, whose reply was lost, did the work.
            if code == UnknownTopicId.code() { Ok(()) } else { Error::check(code, None) }
        };
        self.client.retrying(attempt).await?;
        self.end_ok(call, None);
        Ok(())
    }
}
