use logboom_client::consumer::{Assignor, GroupProtocol};
use logboom_client::{Acks, Isolation, TopicPartition};

/// What one client does with its partition, over and over.
#[derive(Clone, Debug)]
pub enum Role {
    /// Sends batches of values up to this long, several at a time. It is idempotent if `acks` allows that.
    Produce { acks: Acks, max_value_bytes: u32 },
    /// Likewise without idempotence or retries, and now and then with a timestamp that gets its batch refused.
    ProducePlain { acks: Acks, max_value_bytes: u32 },
    /// Writes the keys of a compacted topic again and again, and deletes some.
    Overwrite,
    /// Writes here and to some of the other partitions, and commits an offset, in one transaction. Most are committed.
    /// Others are aborted, outlive their timeout, or go on after a new producer has taken over.
    Transact { also: Vec<TopicPartition>, group: &'static str },
    /// Copies the partition's whole topic exactly once, as a member of a group.
    Copy { group: &'static str, to: TopicPartition },
    /// Reads each record as it arrives.
    Tail(Isolation),
    /// Likewise from each node, whether it leads or follows.
    TailAt,
    /// Reads old records again, which a broker has to take from its disk.
    Reread,
    /// Reads as a member of a group, which subscribes to the partition's whole topic and commits automatically. One
    /// that migrates leaves now and then, and returns under either group protocol.
    Consume { group: &'static str, assignor: Assignor, migrates: bool },
    /// Asks for the end offset.
    ListEnd,
    /// Asks each node for the end offset, whether it leads or not.
    ListEndAt,
    /// Commits an offset for a group that it has joined, or from outside it. A group has one committer.
    Commit { group: &'static str, joins: bool },
    /// Plays two members, which pass the partition back and forth, miss rebalances, and commit as if they had not.
    Zombie { group: &'static str, protocol: GroupProtocol },
    /// Fetches a group's committed offset.
    FetchOffset { group: &'static str },
    /// Asks each node for a group's committed offset, whether it coordinates the group or not.
    FetchOffsetAt { group: &'static str },
    /// Creates the partition's topic, looks for what the last one left behind, writes, commits, and deletes it.
    Recreate,
    /// Deletes all but the last few records, and asks for the preferred leader.
    Prune,
}

impl Role {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Role::Produce { .. } => "producer",
            Role::ProducePlain { .. } => "plain-producer",
            Role::Overwrite => "overwriter",
            Role::Transact { .. } => "transactor",
            Role::Copy { .. } => "copier",
            Role::Tail(_) | Role::TailAt => "tail",
            Role::Reread => "rereader",
            Role::Consume { .. } => "consumer",
            Role::ListEnd | Role::ListEndAt => "end-lister",
            Role::Commit { .. } => "committer",
            Role::Zombie { .. } => "member",
            Role::FetchOffset { .. } | Role::FetchOffsetAt { .. } => "offset-fetcher",
            Role::Recreate => "recreator",
            Role::Prune => "pruner",
        }
    }

    /// Whether it talks to one node only, and so need never succeed.
    pub(super) fn is_aimed(&self) -> bool {
        matches!(self, Role::TailAt | Role::ListEndAt | Role::FetchOffsetAt { .. })
    }
}
