//! The task that talks to the coordinator: joins, heartbeats and commits, one at a time.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::Request;
use tokio::time::{Instant, sleep};

use super::ConsumerError;
use super::commits::Pending;
use super::membership::{Call, Farewell};
use super::state::{Shared, State, doze};
use crate::{Client, Error, Topics};

/// A round may last as long as `max.poll.interval.ms`. This is the time that its reply has on top of that.
const ROUND_GRACE: Duration = Duration::from_secs(5);

enum Work {
    Call(Box<Call>),
    Commit(Pending),
}

pub(super) async fn run(shared: Arc<Shared>) {
    let task = GroupTask { client: shared.client.separate(), shared: &shared };
    let mut failures = 0_u32;
    loop {
        let (work, wake_at) = {
            let mut state = shared.state.lock();
            (next_work(&mut state), state.membership.next_wake())
        };
        shared.wake_caller.notify_waiters();
        let outcome = match work {
            Some(Work::Call(call)) => task.call(*call).await,
            Some(Work::Commit(commits)) => task.commit(commits).await,
            None => {
                doze(&shared.wake_group_task, wake_at).await;
                continue;
            }
        };
        failures = if outcome.is_ok() { 0 } else { failures.saturating_add(1) };
        if let Err(error) = outcome {
            tracing::debug!(%error, "looking for the coordinator again");
            task.client.doubt_routes();
            sleep(task.client.backoff(failures)).await;
        }
    }
}

/// Commits take turns with calls, so that neither starves.
fn next_work(state: &mut State) -> Option<Work> {
    let now = Instant::now();
    let is_calls_turn = state.committing && state.membership.has_call(now) && !state.membership.has_let_go();
    let must_wait = is_calls_turn || state.membership.is_mid_round();
    let commits = state.commits.take_if(|_| !must_wait);
    state.committing = commits.is_some();
    commits.map(Work::Commit).or_else(|| state.membership.next_call(now).map(Box::new).map(Work::Call))
}

/// Makes one attempt.
pub(super) async fn leave(client: &Client, farewell: &Farewell) -> Result<(), Error> {
    let code = match farewell {
        Farewell::Classic(request) => {
            client.ask(&client.coordinator(&request.group_id).await?, request).await?.error_code
        }
        Farewell::Consumer(request) => {
            client.ask(&client.coordinator(&request.group_id).await?, request).await?.error_code
        }
    };
    Error::check(code, None)
}

struct GroupTask<'a> {
    shared: &'a Shared,
    client: Client,
}

impl GroupTask<'_> {
    async fn call(&self, call: Call) -> Result<(), Error> {
        let (config, state) = (&self.shared.config, &self.shared.state);
        let round = (config.max_poll_interval + ROUND_GRACE).max(config.client.request_timeout);
        match call {
            Call::Join(request) => {
                let reply = self.ask(&request, round).await;
                state.lock().membership.on_join(reply)
            }
            Call::Survey(topics) => {
                let surveyed = self.client.refresh(Topics::Existing(&topics)).await;
                let mut state = state.lock();
                // The fetch task keeps watch from here on.
                state.interests += 1;
                let outcome = state.membership.assign(surveyed.as_deref().map_err(Error::clone));
                drop(state);
                self.shared.wake_fetch_task.notify_one();
                outcome
            }
            Call::Sync(request) => {
                let reply = self.ask(&request, round).await;
                state.lock().membership.on_sync(reply, Instant::now())
            }
            Call::Heartbeat(request) => {
                let reply = self.ask(&request, self.patience()).await;
                let outcome = reply.and_then(|reply| Error::check(reply.error_code, None));
                state.lock().membership.on_heartbeat(outcome, Instant::now())
            }
            Call::ConsumerHeartbeat(request) => {
                let reply = self.ask(&request, self.patience()).await;
                let (metadata, mut state) = (self.client.metadata(), state.lock());
                let outcome = state.membership.on_consumer_heartbeat(reply, &metadata, Instant::now());
                if state.membership.lacks_names() {
                    state.interests += 1;
                    self.shared.wake_fetch_task.notify_one();
                }
                outcome
            }
            Call::Leave(farewell) => leave(&self.client, &farewell).await,
        }
    }

    async fn commit(&self, commits: Pending) -> Result<(), Error> {
        let (shared, state) = (self.shared, &self.shared.state);
        let member = shared.group().and_then(|group| match state.lock() {
            state if Some(commits.since) < state.commits_void_before => Err(ConsumerError::NotAMember.into()),
            state => state.committer(group),
        });
        let outcome = match member {
            Ok(member) => self.client.try_commit(&member, &commits.offsets, self.patience()).await,
            Err(error) => Err(error),
        };
        let Err(error) = outcome else {
            let interceptors = state.lock().interceptors.clone();
            interceptors.iter().for_each(|interceptor| interceptor.on_commit(&commits.offsets));
            commits.settle(Ok(()));
            return Ok(());
        };
        error.code().into_iter().for_each(|code| state.lock().membership.on_commit_refused(code));
        // A heartbeat goes next, and brings the new epoch or the news that the member is out.
        let is_stale = error.code() == Some(ResponseError::StaleMemberEpoch) && state.lock().subscribes();
        // Java does not wait for a topic to appear either.
        let may_pass = is_stale || error.is_retriable() && error.code() != Some(ResponseError::UnknownTopicOrPartition);
        if may_pass && commits.since.elapsed() < shared.config.client.default_api_timeout {
            let mut state = state.lock();
            state.commits = Some(commits.followed_by(state.commits.take()));
            return Err(error);
        }
        commits.settle(Err(match error.code() {
            Some(ResponseError::UnknownMemberId | ResponseError::IllegalGeneration) => ConsumerError::NotAMember.into(),
            _ => error.clone(),
        }));
        if may_pass { Err(error) } else { Ok(()) }
    }

    /// For a member's requests. If the coordinator has gone silent, half the session is left for finding the next.
    fn patience(&self) -> Duration {
        self.shared.config.client.request_timeout.min(self.shared.config.session_timeout / 2)
    }

    async fn ask<R: Request>(&self, request: &R, within: Duration) -> Result<R::Response, Error> {
        let coordinator = self.client.coordinator(self.shared.group()?).await?;
        self.client.ask_within(&coordinator, request, within).await
    }
}
