//! What the caller and the two tasks share. Each changes it under one short lock, and then wakes the others.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use regex::Regex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::commits::{Commit, Pending};
use super::error::misuse;
use super::membership::Membership;
use super::positions::Positions;
use super::{ConsumerConfig, ConsumerError, ConsumerInterceptor, Offsets};
use crate::{Client, Error, Member, Metadata, TopicPartition};

pub(super) struct Shared {
    pub config: Arc<ConsumerConfig>,
    /// For look-ups. Fetches and the group each have connections of their own, because they wait long.
    pub client: Client,
    pub state: Mutex<State>,
    pub wake_caller: Notify,
    pub wake_fetch_task: Notify,
    pub wake_group_task: Notify,
}

pub(super) struct State {
    pub interest: Interest,
    pub positions: Positions,
    pub membership: Membership,
    pub commits: Option<Pending>,
    /// Whether the group task has a commit out.
    pub committing: bool,
    /// When partitions last went while a commit was still being tried. It could overwrite those of their next owner.
    pub commits_void_before: Option<Instant>,
    pub interceptors: Vec<Arc<dyn ConsumerInterceptor>>,
    /// Counts changes of interest, each of which calls for fresh metadata.
    pub interests: u64,
    /// For the next poll.
    pub failure: Option<Error>,
}

/// How the consumer comes by its partitions.
pub(super) enum Interest {
    Nothing,
    Assigned,
    Topics(BTreeSet<String>),
    Pattern(Regex),
    /// One that the coordinator matches.
    RemotePattern(String),
}

impl Shared {
    pub fn new(config: ConsumerConfig, client: Client) -> Shared {
        let config = Arc::new(config);
        let state = State {
            interest: Interest::Nothing,
            positions: Positions::new(&config, client.env().random.clone()),
            membership: Membership::new(config.clone(), &client.env().random, Instant::now()),
            commits: None,
            committing: false,
            commits_void_before: None,
            interceptors: Vec::new(),
            interests: 0,
            failure: None,
        };
        let [wake_caller, wake_fetch_task, wake_group_task] = Default::default();
        Shared { config, client, state: Mutex::new(state), wake_caller, wake_fetch_task, wake_group_task }
    }

    pub fn group(&self) -> Result<&str, Error> {
        self.config.group_id.as_deref().ok_or_else(|| misuse("subscribing and committing need a group; set group.id"))
    }

    /// For changes that the caller makes.
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.wake_fetch_task.notify_one();
        self.wake_group_task.notify_one();
        result
    }

    pub fn commit(&self, offsets: Offsets) -> Commit {
        if let Err(error) = self.group() {
            return Commit::settled(Err(error));
        }
        let commit = self.state.lock().commit(offsets);
        self.wake_group_task.notify_one();
        commit
    }

    /// Waits until every commit that was made has succeeded or failed, for up to `request.timeout.ms`.
    pub async fn flush_commits(&self) {
        let deadline = Instant::now() + self.config.client.request_timeout;
        loop {
            let woken = self.wake_caller.notified();
            let is_flushed = self.state.lock().has_no_commits();
            if is_flushed || timeout_at(deadline, woken).await.is_err() {
                return;
            }
        }
    }
}

impl State {
    pub fn subscribes(&self) -> bool {
        matches!(self.interest, Interest::Topics(_) | Interest::Pattern(_) | Interest::RemotePattern(_))
    }

    fn commit(&mut self, offsets: Offsets) -> Commit {
        let refusal = match self.subscribes() {
            true if self.membership.has_let_go() => Some(ResponseError::RebalanceInProgress.into()),
            true => self.membership.committer().err(),
            false => None,
        };
        match refusal {
            _ if offsets.is_empty() => Commit::settled(Ok(())),
            Some(refusal) => Commit::settled(Err(refusal)),
            None => self.commits.get_or_insert_with(|| Pending::new(Instant::now())).add(offsets),
        }
    }

    pub fn has_no_commits(&self) -> bool {
        self.commits.is_none() && !self.committing
    }

    pub fn set_interest(&mut self, interest: Interest) {
        self.interest = interest;
        self.interests += 1;
        self.failure = None;
    }

    pub fn committer(&self, group: &str) -> Result<Member, Error> {
        if self.subscribes() { self.membership.committer() } else { Ok(Member::outside(group)) }
    }

    /// The topics to keep metadata of. `None` means all.
    pub fn topics(&self) -> Option<BTreeSet<&String>> {
        let own = match &self.interest {
            Interest::Pattern(_) | Interest::RemotePattern(_) => return None,
            Interest::Topics(topics) => topics.iter().collect(),
            Interest::Nothing | Interest::Assigned => BTreeSet::new(),
        };
        let assigned = self.positions.partitions().map(|partition| &partition.topic);
        Some(own.into_iter().chain(assigned).chain(self.membership.watched()).collect())
    }

    /// The topics that a subscription comes to.
    fn wanted(&self, metadata: &Metadata, config: &ConsumerConfig) -> Option<BTreeSet<String>> {
        match &self.interest {
            Interest::Topics(topics) => Some(topics.clone()),
            Interest::Pattern(pattern) => {
                let visible =
                    metadata.topics.iter().filter(|(_, topic)| !(topic.internal && config.exclude_internal_topics));
                Some(visible.map(|(name, _)| name).filter(|name| pattern.is_match(name)).cloned().collect())
            }
            Interest::Nothing | Interest::Assigned | Interest::RemotePattern(_) => None,
        }
    }

    /// Takes in metadata that was asked for under the present interest. Returns whether a topic is missing from it.
    pub fn on_metadata(&mut self, metadata: &Metadata, config: &ConsumerConfig) -> bool {
        let wanted = self.wanted(metadata, config);
        match wanted.clone() {
            Some(topics) if config.standalone => {
                let found =
                    topics.iter().filter_map(|name| Some((name, metadata.topic(name).ok()?.partitions.len() as i32)));
                let all = found.flat_map(|(name, count)| (0..count).map(move |index| TopicPartition::new(name, index)));
                self.positions.assign(&all.collect());
            }
            Some(topics) => self.membership.subscribe(topics),
            None => {}
        }
        self.membership.on_metadata(metadata);
        self.positions.on_metadata(metadata);
        let topics = self.topics().into_iter().flatten();
        let missing: Vec<_> = topics.filter_map(|topic| Some((topic.clone(), metadata.topic(topic).err()?))).collect();
        let is_own = |topic: &String| wanted.as_ref().is_none_or(|wanted| wanted.contains(topic));
        let hopeless = missing.iter().find(|(topic, cause)| !cause.is_retriable() && is_own(topic));
        if let Some((topic, cause)) = hopeless {
            self.failure =
                Some(ConsumerError::BadTopic { topic: topic.clone(), cause: Box::new(cause.clone()) }.into());
        }
        !missing.is_empty() || self.membership.lacks_names()
    }
}

/// Waits to be woken, or until `deadline` if there is one.
pub(super) async fn doze(wake: &Notify, deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => drop(timeout_at(deadline, wake.notified()).await),
        None => wake.notified().await,
    }
}
