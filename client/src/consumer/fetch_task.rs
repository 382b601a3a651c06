//! The task that runs the errands of [`Positions`](super::positions::Positions), and keeps metadata fresh.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use futures::future::{join, join_all};
use futures::stream::FuturesUnordered;
use kafka_protocol::messages::OffsetForLeaderEpochRequest;
use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::OffsetReset;
use super::fetched::{Cursor, Fetched};
use super::positions::{Answer, Errand, Question};
use super::session::{Session, Wanted};
use super::state::{Interest, Shared, doze};
use crate::metadata::by_topic;
use crate::offsets::NOT_A_REPLICA;
use crate::{Client, Error, Position, TopicPartition, Topics, known, text};

type Answers = Result<BTreeMap<TopicPartition, Result<Answer, Error>>, Error>;

pub(super) struct FetchTask {
    shared: Arc<Shared>,
    /// For Fetch alone.
    client: Client,
    sessions: Mutex<BTreeMap<i32, Session>>,
    wake_refresher: Notify,
}

impl FetchTask {
    pub fn new(shared: Arc<Shared>) -> FetchTask {
        FetchTask {
            client: shared.client.separate(),
            shared,
            sessions: Mutex::default(),
            wake_refresher: Notify::new(),
        }
    }

    pub async fn run(self: Arc<Self>) {
        join(self.run_errands(), self.keep_metadata_fresh()).await;
    }

    /// Frees the sessions, over connections that no fetch is holding up. Whatever fails, the broker frees in time.
    pub async fn close_sessions(&self) {
        let (client, sessions) = (&self.shared.client, std::mem::take(&mut *self.sessions.lock()));
        let farewells = sessions.iter().filter_map(|(&broker, session)| Some((broker, session.farewell()?)));
        join_all(
            farewells.map(|(broker, request)| async move { client.ask(&client.broker(broker).await?, &request).await }),
        )
        .await;
    }

    async fn run_errands(&self) {
        let (mut errands, mut interests) = (FuturesUnordered::new(), 0);
        loop {
            let (planned, retry_at, wants_metadata) = {
                let state = &mut *self.shared.state.lock();
                let planned = state.positions.plan(Instant::now());
                let has_changed = std::mem::replace(&mut interests, state.interests) != state.interests;
                (planned, state.positions.next_retry(), state.positions.wants_metadata() || has_changed)
            };
            if wants_metadata {
                self.wake_refresher.notify_one();
            }
            errands.extend(planned.into_iter().map(|(errand, questions)| self.run_errand(errand, questions)));
            tokio::select! {
                biased;
                Some(()) = errands.next() => {}
                () = doze(&self.shared.wake_fetch_task, retry_at) => {}
            }
        }
    }

    async fn run_errand(&self, errand: Errand, questions: Vec<Question>) {
        let answers = match errand {
            Errand::Committed => self.committed(&questions).await,
            Errand::Reset(broker) => self.reset(broker, &questions).await,
            Errand::Verify(broker) => self.verify(broker, &questions).await,
            Errand::Fetch(broker) => self.fetch(broker, &questions).await,
        };
        if answers.is_err() {
            self.client.doubt_routes();
        }
        let mut state = self.shared.state.lock();
        state.positions.on_answers(errand, questions, answers, Instant::now());
        drop(state);
        self.shared.wake_caller.notify_waiters();
    }

    async fn committed(&self, questions: &[Question]) -> Answers {
        let partitions: Vec<_> = questions.iter().map(|question| TopicPartition::clone(&question.partition)).collect();
        let committed = match &self.shared.config.group_id {
            Some(group) => self.shared.client.try_committed(group, Some(&partitions)).await?,
            None => BTreeMap::new(),
        };
        let answers = partitions.into_iter().map(|partition| {
            let cursor = committed.get(&partition).map(|it| Cursor { offset: it.offset, epoch: it.leader_epoch });
            (partition, Ok(Answer::Committed(cursor)))
        });
        Ok(answers.collect())
    }

    async fn reset(&self, broker: i32, questions: &[Question]) -> Answers {
        let now = self.client.env().clock.unix_millis();
        let queries = questions.iter().map(|question| {
            let position = match question.reset {
                OffsetReset::Earliest => Position::Earliest,
                OffsetReset::Latest => Position::Latest,
                OffsetReset::ByDuration(ago) => Position::Time((now as u128).saturating_sub(ago.as_millis()) as i64),
            };
            (TopicPartition::clone(&question.partition), question.route.leader_epoch, position)
        });
        let queries: Vec<_> = queries.collect();
        let found = self.shared.client.list_offsets_at(broker, &queries, self.shared.config.isolation).await?;
        let answers =
            found.into_iter().map(|(it, found)| (it, found.map(|found| Answer::Reset(found.map(|it| it.offset)))));
        Ok(answers.collect())
    }

    async fn verify(&self, broker: i32, questions: &[Question]) -> Answers {
        let partitions = questions.iter().map(|question| {
            let partition = OffsetForLeaderPartition::default()
                .with_partition(question.partition.index)
                .with_current_leader_epoch(question.route.leader_epoch)
                .with_leader_epoch(question.cursor.epoch.unwrap_or(-1));
            (&*question.partition, partition)
        });
        let topics = by_topic(partitions).into_iter().map(|(topic, partitions)| {
            OffsetForLeaderTopic::default().with_topic(text(topic)).with_partitions(partitions)
        });
        let request =
            OffsetForLeaderEpochRequest::default().with_replica_id(NOT_A_REPLICA.into()).with_topics(topics.collect());
        let client = &self.shared.client;
        let reply = client.ask(&client.broker(broker).await?, &request).await?;
        let answers = reply.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|end| {
                let cursor = Cursor { offset: end.end_offset, epoch: known(end.leader_epoch) };
                let answer =
                    Answer::EpochEnd(Some(cursor).filter(|cursor| cursor.offset >= 0 && cursor.epoch.is_some()));
                (
                    TopicPartition::new(topic.topic.as_str(), end.partition),
                    Error::check(end.error_code, None).map(|()| answer),
                )
            })
        });
        Ok(answers.collect())
    }

    async fn fetch(&self, broker: i32, questions: &[Question]) -> Answers {
        let config = &self.shared.config;
        let connection = self.client.broker(broker).await?;
        let wants = questions.iter().map(|Question { partition, route, cursor, .. }| {
            (
                partition.clone(),
                Wanted { topic_id: route.topic_id, leader_epoch: route.leader_epoch, offset: cursor.offset },
            )
        });
        // A leader that is told the rack would only name the same follower again.
        let rack = config.rack.as_deref().filter(|_| !questions.iter().any(|question| question.insists_on_leader));
        let request = self.sessions.lock().entry(broker).or_default().request(wants.collect(), rack, config);
        let reply =
            self.client.ask_within(&connection, &request, config.fetch_max_wait + config.client.request_timeout).await;
        let answers = self.sessions.lock().entry(broker).or_default().on_reply(reply)?.into_iter();
        let answers = answers.map(|(partition, data)| {
            let preferred = known(data.preferred_read_replica.0).filter(|&replica| replica != broker);
            let answer = Fetched::new(data, config.isolation).map(|fetched| match (fetched, preferred) {
                (None, Some(replica)) => Answer::Elsewhere(replica),
                (fetched, _) => Answer::Fetched(fetched),
            });
            (partition, answer)
        });
        Ok(answers.collect())
    }

    /// Refreshes when asked to, when metadata grows old, and for as long as a topic is missing.
    async fn keep_metadata_fresh(&self) {
        let (mut due, mut in_a_row) = (None, 0_u32);
        let mut not_before = Instant::now();
        loop {
            doze(&self.wake_refresher, due).await;
            if Instant::now() < not_before {
                sleep_until(not_before).await;
            }
            let is_complete = self.refresh().await.unwrap_or_else(|error| {
                tracing::debug!(%error, "cannot refresh metadata");
                self.client.doubt_routes();
                if !error.is_retriable() {
                    self.shared.state.lock().failure = Some(error);
                }
                false
            });
            in_a_row = if is_complete { 0 } else { in_a_row.saturating_add(1) };
            let now = Instant::now();
            not_before = now + self.client.backoff(1);
            due = Some(
                now + if is_complete {
                    self.shared.config.client.metadata_max_age
                } else {
                    self.client.backoff(in_a_row)
                },
            );
            self.shared.wake_fetch_task.notify_one();
            self.shared.wake_caller.notify_waiters();
        }
    }

    /// Returns whether every topic was found.
    async fn refresh(&self) -> Result<bool, Error> {
        let (shared, config) = (&self.shared, &self.shared.config);
        let (names, interests) = {
            let state = shared.state.lock();
            if let Interest::Nothing = state.interest {
                return Ok(true);
            }
            (state.topics().map(|topics| topics.into_iter().cloned().collect::<Vec<_>>()), state.interests)
        };
        let topics = match &names {
            None => Topics::All,
            Some(names) if config.allow_auto_create_topics => Topics::Creating(names),
            Some(names) => Topics::Existing(names),
        };
        let metadata = shared.client.refresh(topics).await?;
        let mut state = shared.state.lock();
        Ok(state.interests == interests && !state.on_metadata(&metadata, config))
    }
}
