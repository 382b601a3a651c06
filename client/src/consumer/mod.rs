//! Reading topics, alone or as a member of a group.
//!
//! ```no_run
//! # use std::time::Duration;
//! # use logboom_client::{Config, Consumer, ConsumerConfig, Error};
//! # async fn read() -> Result<(), Error> {
//! let mut config = ConsumerConfig::default();
//! config.set("bootstrap.servers", "localhost:9092")?;
//! config.set("group.id", "billing")?;
//! let mut consumer = Consumer::new(config)?;
//! consumer.subscribe(["orders"])?;
//! for record in consumer.poll(Duration::from_secs(10)).await? {
//!     println!("{} at {}: {:?}", record.partition, record.offset, record.value);
//! }
//! consumer.close().await
//! # }
//! ```
//!
//! The rules are two state machines, which do no I/O: `positions` knows where each partition has been read to, and
//! `membership` knows which partitions the group has given this consumer. `fetch_task` and `group_task` carry their
//! requests, so fetching and heartbeats go on while the caller works.
//!
//! In a group, only the caller's own calls change what it owns or has consumed, and an automatic commit covers only what earlier
//! polls returned. So a program that deals with one poll's records before the next sees each record at least once.

mod assignor;
mod commits;
mod config;
mod error;
mod fetch_task;
mod fetched;
mod group_task;
mod hooks;
mod membership;
mod navigation;
mod positions;
pub mod protocol;
mod record;
mod session;
mod state;

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use regex::Regex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};

pub use assignor::Assignor;
pub use commits::Commit;
pub use config::{ConsumerConfig, GroupProtocol, OffsetReset};
pub use error::ConsumerError;
pub use hooks::{ConsumerInterceptor, Rebalance, RebalanceListener};
pub use record::{Record, TimestampType};

use crate::env::Env;
use crate::{Client, Committed, Error, Member, TopicPartition};
use error::misuse;
use fetch_task::FetchTask;
use state::{Interest, Shared};

/// How long a consumer that is done waits for requests whose failure the brokers would make good in time.
const FAREWELL: Duration = Duration::from_secs(2);

pub type Offsets = BTreeMap<TopicPartition, Committed>;

/// End it with [`Consumer::close`]. One that is only dropped commits nothing more, and its group waits for its session
/// to run out.
pub struct Consumer {
    shared: Arc<Shared>,
    fetch_task: Arc<FetchTask>,
    fetching: JoinHandle<()>,
    talking_to_group: JoinHandle<()>,
    listener: Option<Arc<dyn RebalanceListener>>,
    auto_commit_at: Option<Instant>,
}

impl Consumer {
    /// Needs a tokio runtime. Connects to nothing until it has something to read.
    pub fn new(config: ConsumerConfig) -> Result<Consumer, Error> {
        Consumer::with_env(config, Env::real())
    }

    pub fn with_env(config: ConsumerConfig, env: Env) -> Result<Consumer, Error> {
        config.check()?;
        let config = config.clamped();
        let commits = config.enable_auto_commit && config.group_id.is_some();
        let auto_commit_at = commits.then(|| Instant::now() + config.auto_commit_interval);
        let client = Client::with_env(config.client.clone(), env);
        let shared = Arc::new(Shared::new(config, client));
        let fetch_task = Arc::new(FetchTask::new(shared.clone()));
        let fetching = tokio::spawn(fetch_task.clone().run());
        let talking_to_group = tokio::spawn(group_task::run(shared.clone()));
        Ok(Consumer { shared, fetch_task, fetching, talking_to_group, listener: None, auto_commit_at })
    }

    pub fn client(&self) -> &Client {
        &self.shared.client
    }

    pub fn set_listener(&mut self, listener: impl RebalanceListener + 'static) {
        self.listener = Some(Arc::new(listener));
    }

    pub fn add_interceptor(&mut self, interceptor: impl ConsumerInterceptor + 'static) {
        self.shared.state.lock().interceptors.push(Arc::new(interceptor));
    }

    /// Replaces the subscription. The consumer joins its group at the next poll.
    pub fn subscribe(&mut self, topics: impl IntoIterator<Item = impl Into<String>>) -> Result<(), Error> {
        let topics: BTreeSet<String> = topics.into_iter().map(Into::into).collect();
        if topics.is_empty() || topics.iter().any(|topic| topic.trim().is_empty()) {
            return Err(misuse("a subscription needs at least one topic, and each topic a name"));
        }
        self.subscribe_to(Interest::Topics(topics))
    }

    /// Subscribes to every topic whose whole name matches. New ones are found within `metadata.max.age.ms`.
    /// Under `group.protocol=consumer` the coordinator does the matching, and a poll reports a pattern that it refuses.
    pub fn subscribe_matching(&mut self, pattern: &str) -> Result<(), Error> {
        if pattern.is_empty() {
            return Err(misuse("an empty pattern matches no topic"));
        }
        if !self.shared.config.is_classic() && !self.shared.config.standalone {
            return self.subscribe_to(Interest::RemotePattern(pattern.to_owned()));
        }
        let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
        self.subscribe_to(Interest::Pattern(whole.map_err(|error| misuse(error.to_string()))?))
    }

    fn subscribe_to(&mut self, interest: Interest) -> Result<(), Error> {
        let standalone = self.shared.config.standalone;
        if !standalone {
            self.shared.group()?;
        }
        self.shared.change(|state| match state.interest {
            Interest::Assigned => Err(misuse("a consumer cannot both assign and subscribe; unsubscribe first")),
            _ if self.shared.config.is_classic() && self.shared.config.assignors.is_empty() => {
                Err(misuse("partition.assignment.strategy names no assignor"))
            }
            _ => {
                match &interest {
                    // A member lets go of what it no longer wants at the very next poll, without waiting for metadata.
                    Interest::Topics(topics) if state.subscribes() && !standalone => {
                        state.membership.subscribe(topics.clone());
                    }
                    Interest::RemotePattern(pattern) => state.membership.subscribe_matching(pattern.clone()),
                    _ => {}
                }
                state.set_interest(interest);
                Ok(())
            }
        })
    }

    /// Reads exactly these partitions, and joins no group. Those that were assigned before keep their positions.
    pub fn assign(&mut self, partitions: impl IntoIterator<Item = TopicPartition>) -> Result<(), Error> {
        if self.shared.state.lock().subscribes() {
            return Err(misuse("a consumer cannot both subscribe and assign; unsubscribe first"));
        }
        if self.auto_commit_at.is_some() {
            self.commit_async();
        }
        self.shared.change(|state| {
            state.positions.assign(&partitions.into_iter().collect());
            state.set_interest(Interest::Assigned);
        });
        Ok(())
    }

    /// The topics that are subscribed to. Those of a pattern are known once a poll has looked. If the coordinator does
    /// the matching, only those that it has assigned are.
    pub fn subscription(&self) -> BTreeSet<String> {
        let state = self.shared.state.lock();
        let assigned = || state.positions.partitions().map(|partition| partition.topic.clone()).collect();
        match &state.interest {
            Interest::Topics(topics) => topics.clone(),
            Interest::Pattern(_) if self.shared.config.standalone => assigned(),
            Interest::RemotePattern(_) => assigned(),
            _ => state.membership.topics().cloned().collect(),
        }
    }

    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.shared.state.lock().positions.partitions().cloned().collect()
    }

    /// Returns up to `max.poll.records` records as soon as there are any, and none once `wait` has passed. Rebalances
    /// and automatic commits happen in here. Dropping the future loses no records.
    pub async fn poll(&mut self, wait: Duration) -> Result<Vec<Record>, Error> {
        // The tasks may share this thread, and a caller that always finds records would never let them run.
        tokio::task::yield_now().await;
        let (shared, deadline) = (self.shared.clone(), Instant::now().checked_add(wait));
        loop {
            let woken = pin!(shared.wake_caller.notified());
            let now = Instant::now();
            if let Some(change) = self.check_in(now)? {
                self.carry_out(change).await?;
                continue;
            }
            if self.auto_commit_at.is_some_and(|at| at <= now) {
                self.auto_commit_at = Some(now + shared.config.auto_commit_interval);
                self.commit_async();
            }
            let records = self.take()?;
            if !records.is_empty() || deadline.is_some_and(|deadline| deadline <= now) {
                return Ok(records);
            }
            // Waiting here counts as polling, so the membership must hear of it now and then.
            let check_in = now + shared.config.heartbeat_interval.min(shared.config.max_poll_interval / 4);
            let commit = self.auto_commit_at.filter(|_| !shared.config.auto_commit_interval.is_zero());
            let _ = timeout_at([deadline, commit].into_iter().flatten().fold(check_in, Instant::min), woken).await;
        }
    }

    fn check_in(&self, now: Instant) -> Result<Option<Rebalance>, Error> {
        let mut state = self.shared.state.lock();
        if let Interest::Nothing = state.interest {
            return Err(misuse("there is nothing to poll; subscribe or assign first"));
        }
        state.failure.take().map_or(Ok(()), Err)?;
        let change = state.membership.on_poll(now);
        let has_call = state.membership.has_call(now);
        drop(state);
        if has_call {
            self.shared.wake_group_task.notify_one();
        }
        change
    }

    fn take(&self) -> Result<Vec<Record>, Error> {
        let mut state = self.shared.state.lock();
        let (has_started, backlog) = (state.positions.start(), state.positions.backlog());
        let records = state.positions.take(self.shared.config.max_poll_records);
        let (has_room, interceptors) = (state.positions.backlog() < backlog, state.interceptors.clone());
        drop(state);
        if has_started || has_room {
            self.shared.wake_fetch_task.notify_one();
        }
        let mut records = records?;
        if !records.is_empty() {
            interceptors.iter().for_each(|interceptor| interceptor.on_consume(&mut records));
        }
        Ok(records)
    }

    /// If this is cancelled, the membership asks for the same change again.
    async fn carry_out(&self, change: Rebalance) -> Result<(), Error> {
        match &change {
            Rebalance::Assigned(added) => self.shared.change(|state| {
                state.positions.assign(&state.membership.owned().iter().chain(added).cloned().collect());
                state.positions.on_metadata(&self.shared.client.metadata());
            }),
            Rebalance::Revoked(_) if self.auto_commit_at.is_some() => {
                if let Err(error) = self.commit_sync().await {
                    tracing::warn!("cannot commit before giving up partitions, so records may be read again: {error}");
                }
            }
            Rebalance::Revoked(_) | Rebalance::Lost(_) => {}
        }
        let heard = self.tell_listener(&change).await;
        if let Rebalance::Revoked(_) = change {
            self.shared.flush_commits().await;
        }
        self.shared.change(|state| {
            if !state.has_no_commits() && !matches!(change, Rebalance::Assigned(_)) {
                state.commits_void_before = Some(Instant::now());
            }
            state.membership.carried_out(&change);
            state.positions.assign(state.membership.owned());
        });
        heard
    }

    async fn tell_listener(&self, change: &Rebalance) -> Result<(), Error> {
        match &self.listener {
            Some(listener) => listener.on_rebalance(self, change).await,
            None => Ok(()),
        }
    }

    /// Commits all that polls have returned, and waits for the coordinator's answer.
    pub async fn commit_sync(&self) -> Result<(), Error> {
        let patience = self.shared.config.client.default_api_timeout;
        timeout(patience, self.commit_async()).await.map_err(|_| ConsumerError::GaveUp("a commit", patience))?
    }

    /// Starts to commit all that polls have returned.
    pub fn commit_async(&self) -> Commit {
        self.commit_offsets(self.consumed())
    }

    /// The offsets past all that polls have returned, and past the markers and aborted records that they left out.
    pub fn consumed(&self) -> Offsets {
        self.shared.state.lock().positions.consumed()
    }

    /// In whose name a transaction commits this consumer's offsets. Take it after the poll whose records the transaction
    /// covers, and end the transaction before the next.
    pub fn group_metadata(&self) -> Result<Member, Error> {
        self.shared.state.lock().committer(self.shared.group()?)
    }

    /// Starts to commit these offsets. Commits take effect in the order of the calls that made them.
    pub fn commit_offsets(&self, offsets: Offsets) -> Commit {
        self.shared.commit(offsets)
    }

    /// Gives up all partitions and leaves the group, after committing if commits are automatic.
    pub async fn unsubscribe(&mut self) -> Result<(), Error> {
        let parting = self.shared.state.lock().membership.parting();
        let commits = self.auto_commit_at.is_some() && !matches!(parting, Some(Rebalance::Lost(_)));
        let committed = if commits { self.commit_sync().await } else { Ok(()) };
        let heard = match &parting {
            Some(change) => self.tell_listener(change).await,
            None => Ok(()),
        };
        self.shared.flush_commits().await;

        // A join may be holding the task up, and must not go through after the member has left.
        self.talking_to_group.abort();
        let _ = (&mut self.talking_to_group).await;
        let farewell = self.shared.change(|state| {
            parting.iter().for_each(|change| state.membership.carried_out(change));
            state.membership.unsubscribe();
            (state.commits, state.committing) = (None, false);
            state.positions.assign(&BTreeSet::new());
            state.set_interest(Interest::Nothing);
            state.membership.farewell()
        });
        self.talking_to_group = tokio::spawn(group_task::run(self.shared.clone()));
        if let Some(farewell) = farewell {
            let client = self.client();
            let _ = timeout(FAREWELL, client.retrying(|| group_task::leave(client, &farewell))).await;
        }
        committed.and(heard)
    }

    /// [`Consumer::unsubscribe`], and tells the brokers that it will fetch no more.
    pub async fn close(mut self) -> Result<(), Error> {
        let left = self.unsubscribe().await;
        self.fetching.abort();
        let _ = timeout(FAREWELL, self.fetch_task.close_sessions()).await;
        left
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.fetching.abort();
        self.talking_to_group.abort();
    }
}
