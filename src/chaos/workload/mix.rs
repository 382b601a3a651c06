//! The load that the simulator and `logboom chaos` share. Its names keep out of the way of a user's own.

use logboom_client::consumer::{Assignor, GroupProtocol};
use logboom_client::{Acks, Isolation, NewTopic, TopicPartition};

use super::{Role, Workload};
use crate::chaos::history::Topic;

/// Written in transactions.
const LEDGER: &str = "logboom-chaos-ledger";
/// An exactly-once copy of the ledger.
const COPIES: &str = "logboom-chaos-copies";
/// Compacted, and written both in transactions and outside them.
const KEYED: &str = "logboom-chaos-keyed";

const READERS: &str = "logboom-chaos-readers";
const COPIERS: &str = "logboom-chaos-copiers";
const BEATING: &str = "logboom-chaos-beating";
/// Those that use KIP-848's protocol, whose timers are the broker's to set.
pub const CONSUMER_GROUPS: [&str; 3] = [READERS, COPIERS, BEATING];

/// The topics that [`Workload::add_transactions_and_compaction`] needs.
pub fn mixed_topics() -> [NewTopic; 3] {
    let eager = [
        ("cleanup.policy", "compact"),
        ("min.cleanable.dirty.ratio", "0.01"),
        ("min.compaction.lag.ms", "0"),
        ("max.compaction.lag.ms", "1000"),
        // Less than many an outage lasts.
        ("delete.retention.ms", "500"),
    ];
    let keyed = eager.into_iter().fold(NewTopic::new(KEYED), |topic, (name, value)| topic.config(name, value));
    [NewTopic::new(LEDGER).partitions(2), NewTopic::new(COPIES).partitions(1), keyed.partitions(1)]
}

impl Workload {
    /// Starts clients of every role that needs only a plain topic.
    pub fn add_mix(&mut self, topic: &str, partitions: i32, max_value_bytes: u32) {
        let produce = Role::Produce { acks: Acks::All, max_value_bytes };
        let assignor = if self.env.random.next() { Assignor::Range } else { Assignor::CooperativeSticky };
        let consume = Role::Consume { group: READERS, assignor, migrates: true };
        for index in 0..partitions {
            let acks = if index % 2 == 0 { Acks::Leader } else { Acks::All };
            let plain = Role::ProducePlain { acks, max_value_bytes };
            let tail = Role::Tail(Isolation::ReadUncommitted);
            for role in [produce.clone(), plain, tail, Role::Reread, Role::ListEndAt, consume.clone()] {
                self.add(&TopicPartition::new(topic, index), role);
            }
        }
        let (joined, assigned) = ("logboom-chaos-joined", "logboom-chaos-assigned");
        for role in [
            Role::ListEnd,
            Role::TailAt,
            Role::Zombie { group: joined, protocol: GroupProtocol::Classic },
            Role::FetchOffset { group: joined },
            Role::Zombie { group: BEATING, protocol: GroupProtocol::Consumer },
            Role::Commit { group: assigned, joins: false },
            Role::FetchOffsetAt { group: assigned },
        ] {
            self.add(&TopicPartition::new(topic, 0), role);
        }
    }

    /// Call it once the [`mixed_topics`] exist.
    pub fn add_transactions_and_compaction(&mut self) {
        self.declare(Topic { compacted: true, ..Topic::new(KEYED) });
        let (copies, keyed) = (TopicPartition::new(COPIES, 0), TopicPartition::new(KEYED, 0));
        let ledger = [0, 1].map(|index| TopicPartition::new(LEDGER, index));
        for (own, other) in [(&ledger[0], &ledger[1]), (&ledger[1], &ledger[0])] {
            let group = "logboom-chaos-transacted";
            self.add(own, Role::Transact { also: vec![other.clone(), keyed.clone()], group });
            self.add(own, Role::Copy { group: COPIERS, to: copies.clone() });
            self.add(own, Role::FetchOffset { group });
        }
        self.add(&ledger[0], Role::ListEnd);
        self.add(&ledger[1], Role::Reread);
        for role in [Role::Overwrite, Role::Tail(Isolation::ReadCommitted), Role::Reread] {
            self.add(&keyed, role);
        }
    }
}
