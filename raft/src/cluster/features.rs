//! Kafka's feature levels (KIP-584), from which clients and tools learn which protocols to speak.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use derive_more::Display;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Feature {
    /// Tools read the broker's release from it.
    #[display("metadata.version")]
    Metadata,
    #[display("eligible.leader.replicas.version")]
    EligibleLeaders,
    /// At 1, consumers may use the group protocol of KIP-848.
    #[display("group.version")]
    Group,
    /// At 2, producers use the transaction protocol of KIP-890.
    #[display("transaction.version")]
    Transaction,
}

impl Feature {
    pub const ALL: [Feature; 4] = [Feature::Metadata, Feature::EligibleLeaders, Feature::Group, Feature::Transaction];

    pub fn named(name: &str) -> Option<Feature> {
        Feature::ALL.into_iter().find(|feature| feature.to_string() == name)
    }

    /// The levels that a cluster can run at. A new cluster has the highest.
    pub fn supported(self) -> RangeInclusive<i16> {
        match self {
            // Kafka 4.4-IV2.
            Feature::Metadata => 33..=33,
            Feature::EligibleLeaders => 1..=1,
            Feature::Group => 0..=1,
            Feature::Transaction => 0..=2,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Features {
    /// Counts the changes, so that a client can tell which of two brokers' answers is the newer.
    pub epoch: i64,
    /// The levels that an operator has set.
    pub chosen: BTreeMap<Feature, i16>,
}

impl Features {
    pub fn level(&self, feature: Feature) -> i16 {
        self.chosen.get(&feature).copied().unwrap_or(*feature.supported().end())
    }
}
