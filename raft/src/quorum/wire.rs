//! What nodes say to each other. Every answer is an encoded `Result<T, Refusal>`, with the `T` that its request names.

use std::collections::BTreeMap;

use bytes::Bytes;
use logboom_storage::{Timestamp, codec};
use openraft::raft::{AppendEntriesRequest, AppendError, ConflictHint, TransferLeaderRequest, VoteRequest};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::types::{Endpoint, Founders, LogId, Member, SlotWrite, Types, Vote};
use crate::cluster::Request;
use crate::{ClusterId, NodeId, Version};

#[derive(Serialize, Deserialize)]
pub enum Packet {
    /// The one thing that strangers may say. Answer: [`Status`]. With `news`, the sender's has just changed.
    Hello {
        status: Status,
        news: bool,
    },
    Letter(Letter),
}

#[derive(Serialize, Deserialize)]
pub struct Letter {
    pub cluster: ClusterId,
    pub from: Member,
    /// Raft's messages always name a member, so that a wiped node cannot answer as its old self.
    pub to: Option<Member>,
    pub message: Message,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Message {
    /// Answer: `Result<Option<LogId>, AppendRejection>`. `has_quorum` says whether a majority still answers the leader.
    Append { request: AppendEntriesRequest<Types>, has_quorum: bool },
    /// Answer: `VoteResponse`.
    Vote(VoteRequest<Types>),
    /// Answer: `VoteResponse`.
    PreVote(VoteRequest<Types>),
    /// Answer: `TransferLeaderResponse`.
    TransferLeader(TransferLeaderRequest<Types>),
    /// Answer: `Option<SnapshotResponse>`, which is there after the last chunk.
    Snapshot(SnapshotChunk),
    /// Answer: `Heartbeat`, at once or, if `park`, when the next one is due.
    Poll { park: bool },
    /// Answer: `()`, once the broker's clients see this version.
    AwaitServed(Version),
    /// To the leader, like all that follow. Answer: `()`.
    Join(Endpoint),
    /// Answer: `(Reply, Version)`.
    Submit(Request),
    /// Answer: `bool`, whether the writes came in turn.
    Propose(Vec<SlotWrite>),
    /// Answer: `u64`, the index to wait for.
    ReadIndex,
    /// Answer: `QuorumStatus`.
    Describe,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SnapshotChunk {
    pub vote: Vote,
    pub last: Option<LogId>,
    /// Counts from 0.
    pub number: u64,
    pub bytes: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("it could not read the message")]
    Malformed,
    #[error("it is still starting")]
    Starting,
    #[error("it has stopped")]
    Stopped,
    #[error("it is another member, or of another cluster")]
    Stranger,
    #[error("it does not lead a quorum")]
    NotLeader,
    #[error("it is busy")]
    Busy,
    #[error("a node with this id is alive at {0:?}")]
    AliveAt(String),
}

pub fn answer<T: Serialize>(result: Result<T, Refusal>) -> Bytes {
    codec::encode(&result).into()
}

pub fn refuse(refusal: Refusal) -> Bytes {
    answer::<()>(Err(refusal))
}

/// How a node introduces itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub process: Process,
    pub stage: Stage,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub node: NodeId,
    pub endpoint: Endpoint,
    pub started: Timestamp,
    /// Tells a node that has dialed itself from one that has found its double.
    pub nonce: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// It would form a new cluster with these voters. It is `ready` once the id of its empty store is on disk.
    Forming { voters: BTreeMap<NodeId, String>, ready: Option<Uuid> },
    /// It has no store, and will only join a cluster that exists.
    Joining,
    /// It has a store and is checking that it may start, or is writing the store with which it enters the cluster.
    Opening(ClusterId),
    Running {
        cluster: ClusterId,
        store: Uuid,
        founders: Option<Founders>,
        members: BTreeMap<Member, String>,
        leader: Option<Member>,
    },
}

impl Status {
    pub fn cluster(&self) -> Option<ClusterId> {
        match self.stage {
            Stage::Opening(cluster) | Stage::Running { cluster, .. } => Some(cluster),
            Stage::Forming { .. } | Stage::Joining => None,
        }
    }

    pub fn founders(&self) -> Option<&Founders> {
        if let Stage::Running { founders, .. } = &self.stage { founders.as_ref() } else { None }
    }

    /// The members that it knows of, and their addresses.
    pub fn members(&self) -> impl Iterator<Item = (&Member, &String)> {
        let members = if let Stage::Running { members, .. } = &self.stage { Some(members) } else { None };
        members.into_iter().flatten()
    }
}

/// openraft's [`AppendError`], which has no encoding of its own.
#[derive(Serialize, Deserialize)]
pub enum AppendRejection {
    Conflict { log_id: LogId, hint: Option<Vec<LogId>> },
    HigherVote(Vote),
}

impl From<AppendError<Types>> for AppendRejection {
    fn from(error: AppendError<Types>) -> AppendRejection {
        match error {
            AppendError::Conflict { log_id, hint } => Self::Conflict { log_id, hint: hint.map(|hint| hint.log_ids) },
            AppendError::HigherVote(vote) => Self::HigherVote(vote),
        }
    }
}

impl From<AppendRejection> for AppendError<Types> {
    fn from(rejection: AppendRejection) -> AppendError<Types> {
        match rejection {
            AppendRejection::Conflict { log_id, hint } => Self::Conflict { log_id, hint: hint.map(ConflictHint::new) },
            AppendRejection::HigherVote(vote) => Self::HigherVote(vote),
        }
    }
}
