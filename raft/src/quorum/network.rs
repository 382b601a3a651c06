//! Raft's own messages: openraft's network traits on the sending side, and what the receiving side adds to them.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{self, BoxFuture};
use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse, VoteRequest,
    VoteResponse,
};
use openraft::{LogIdOptionExt, RaftNetworkFactory, alias};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::node::Node;
use super::peers::{Peers, within_call_timeout};
use super::state::State;
use super::store::snapshot::{self, Restorer};
use super::types::{Endpoint, LogId, Member, Types, Vote, entry_size};
use super::wire::{AppendRejection, Message, Refusal, SnapshotChunk};
use super::{Tuning, store};

/// Appends sent to one follower ahead of their answers. So news of a commit never waits for a follower's sync.
const APPENDS_IN_FLIGHT: usize = 16;
/// In sequence: the candidate's, its voters', and each again once it has won.
const VOTE_SAVES_PER_ELECTION: u32 = 4;
/// A longer save says more about one stall than about the disk.
const SLOWEST_VOTE_SAVE: Duration = Duration::from_secs(2);

type Appended = Result<Option<LogId>, AppendRejection>;

#[derive(Clone)]
pub struct Network {
    pub peers: Arc<Peers>,
    pub log: store::Reader,
    pub tuning: Tuning,
}

/// The way to one member. It sets its own timeouts: openraft's follow the heartbeat interval, too short for a sync.
pub struct Link {
    network: Network,
    target: Member,
    endpoint: Endpoint,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, target: Member, endpoint: &Endpoint) -> Link {
        Link { network: self.clone(), target, endpoint: endpoint.clone() }
    }
}

impl Network {
    /// On disks so slow that an election outlasts the election timeout, each campaign would cut the last one short, for
    /// ever. So after saving a vote a node allows time, by its own disk's measure, for that election to end, and for
    /// one more by each voter whose turn comes first.
    fn may_campaign(&self) -> bool {
        let Some(save) = self.log.last_vote_save() else { return true };
        let election_time = (save.end - save.start).min(SLOWEST_VOTE_SAVE) * VOTE_SAVES_PER_ELECTION;
        let has_ended = self.peers.controller_heard.lock().is_some_and(|heard| heard >= save.end);
        has_ended || save.end.elapsed() >= election_time * (1 + self.peers.turn(None))
    }
}

impl Link {
    fn ask<T: DeserializeOwned>(
        &self,
        bytes: usize,
        message: Message,
    ) -> impl Future<Output = Result<T, Unreachable<Types>>> + use<T> {
        let peers = &self.network.peers;
        let asked = peers.send(&peers.address(self.target, Some(&self.endpoint)), Some(self.target), message);
        within_call_timeout(bytes, asked).map(|answer| answer.map_err(|error| Unreachable::new(&error)))
    }

    async fn send_snapshot(&self, vote: Vote, state: State) -> Result<SnapshotResponse<Types>, Unreachable<Types>> {
        let mut installed = None;
        let mut sent_bytes = 0;
        for (number, bytes) in (0..).zip(snapshot::chunks(&state, self.network.tuning.chunk_bytes)) {
            // The answer to the last chunk waits until all of them are on disk.
            sent_bytes += bytes.len();
            let chunk = SnapshotChunk { vote, last: state.applied, number, bytes: bytes.into() };
            installed = self.ask(sent_bytes, Message::Snapshot(chunk)).await?;
        }
        installed.ok_or_else(|| Unreachable::from_string("the follower did not see the snapshot end"))
    }
}

impl NetStreamAppend<Types> for Link {
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let asked = requests.map(|request| {
            // Only a failure makes Raft plan anew, and find that this member needs a snapshot.
            if request.entries.is_empty() && self.network.log.take_miss(request.prev_log_id.next_index()) {
                return future::err(Unreachable::from_string("a repair has purged its next entry")).left_future();
            }
            let bytes = request.entries.iter().map(entry_size).sum();
            let has_quorum = self.network.peers.has_quorum(self.network.tuning.election_timeout);
            self.ask::<Appended>(bytes, Message::Append { request, has_quorum }).right_future()
        });
        let answers = asked.buffered(APPENDS_IN_FLIGHT).map(|answer| Ok(answer?.map_err(Into::into)));
        future::ok(answers.boxed()).boxed()
    }
}

impl NetVote<Types> for Link {
    async fn vote(&mut self, rpc: VoteRequest<Types>, _: RPCOption) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.ask(0, Message::Vote(rpc)).await?)
    }

    async fn pre_vote(
        &mut self,
        rpc: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        if !self.network.may_campaign() {
            return Err(Unreachable::from_string("the last election may still be under way").into());
        }
        Ok(self.ask(0, Message::PreVote(rpc)).await?)
    }
}

impl NetTransferLeader<Types> for Link {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        Ok(self.ask(0, Message::TransferLeader(request)).await?)
    }
}

impl NetSnapshot<Types> for Link {
    type SnapshotData = State;

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: alias::SnapshotOf<Types, State>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            response = self.send_snapshot(vote, snapshot.snapshot) => Ok(response?),
        }
    }
}

impl NetBackoff<Types> for Link {
    fn backoff(&self) -> Option<Backoff> {
        None
    }
}

pub async fn append(node: &Node, request: AppendEntriesRequest<Types>, has_quorum: bool) -> Result<Appended, Refusal> {
    let appended = node.raft.append_entries(request).await.map_err(|_| Refusal::Stopped)?.map_err(Into::into);
    if has_quorum && !matches!(appended, Err(AppendRejection::HigherVote(_))) {
        *node.peers.controller_heard.lock() = Some(Instant::now());
    }
    Ok(appended)
}

/// The snapshot that is arriving, if one is.
#[derive(Default)]
pub struct Download {
    /// The sender's vote, the snapshot's last entry, and the number of the next chunk.
    expected: Option<(Vote, Option<LogId>, u64)>,
    restorer: Restorer,
}

impl Download {
    /// Returns the state when it is whole. A refusal makes the leader start over.
    fn take(&mut self, chunk: &SnapshotChunk) -> Result<Option<State>, Refusal> {
        if chunk.number == 0 {
            *self = Download::default();
        } else if self.expected != Some((chunk.vote, chunk.last, chunk.number)) {
            return Err(Refusal::Busy);
        }
        self.expected = None;
        let state = self.restorer.feed(&chunk.bytes).map_err(|_| Refusal::Malformed)?;
        self.expected = state.is_none().then_some((chunk.vote, chunk.last, chunk.number + 1));
        Ok(state)
    }
}

pub async fn receive_chunk(node: &Node, chunk: SnapshotChunk) -> Result<Option<SnapshotResponse<Types>>, Refusal> {
    let Some(state) = node.download.lock().take(&chunk)? else { return Ok(None) };
    let response = node.raft.install_full_snapshot(chunk.vote, snapshot::wrap(state)).await;
    response.map(Some).map_err(|_| Refusal::Stopped)
}
