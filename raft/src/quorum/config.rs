//! What a node is told before it starts.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use openraft::SnapshotPolicy;

use super::types::Endpoint;
use crate::{ClusterId, NodeId};

#[derive(Clone, Debug)]
pub struct QuorumConfig {
    pub node: NodeId,
    /// Where other nodes dial this one. `None` for a lone node with no peer port.
    pub address: Option<String>,
    pub seeds: Seeds,
    /// False for a node that is only a broker.
    pub may_vote: bool,
    /// The cluster that the data directory belongs to. With one, a node that has lost its store never founds another.
    pub cluster_id: Option<ClusterId>,
    /// The data directory has been part of a cluster, even if it can no longer say which.
    pub has_data: bool,
    /// The id that an operator has chosen. The node founds or joins no cluster with another.
    pub chosen_cluster_id: Option<ClusterId>,
    /// The store's directory.
    pub dir: PathBuf,
    /// The settings that apply to the whole cluster while this node is the active controller.
    pub defaults: BTreeMap<String, String>,
    /// Seeds every id and timeout that the quorum draws.
    pub seed: u64,
    pub tuning: Tuning,
}

/// Where to look for the cluster. Once it exists, its log says who the members are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Seeds {
    /// The nodes that form the cluster, and their addresses. A node that is not listed joins it.
    Voters(BTreeMap<NodeId, String>),
    /// Addresses of a cluster to join. A node that finds only itself named founds one.
    Bootstrap(Vec<String>),
    Alone,
}

#[derive(Clone, Debug)]
pub struct Tuning {
    /// How often each voter hears from each node.
    pub heartbeat_interval: Duration,
    /// A broker that is silent for this long is fenced.
    pub silence_timeout: Duration,
    /// About how long a Raft leader may be silent before a voter campaigns.
    pub election_timeout: Duration,
    /// A snapshot is taken when the log since the last one outgrows both this and that snapshot.
    pub snapshot_bytes: u64,
    /// Snapshots are stored and sent in chunks of about this size.
    pub chunk_bytes: usize,
    /// Entries kept behind a snapshot, for nodes that lag a little.
    pub kept_entries: u64,
    pub segment_bytes: u64,
    /// How much of the log's end is kept in memory.
    pub cache_bytes: usize,
    /// The pause between steps of the scrub. Each checks the small files, and a chunk of the snapshot and of the log.
    pub scrub_interval: Duration,
}

impl Default for Tuning {
    fn default() -> Tuning {
        Tuning {
            heartbeat_interval: Duration::from_millis(250),
            silence_timeout: Duration::from_secs(1),
            election_timeout: Duration::from_secs(1),
            snapshot_bytes: 64 << 20,
            chunk_bytes: 256 << 10,
            kept_entries: 5_000,
            segment_bytes: 16 << 20,
            cache_bytes: 2 << 20,
            scrub_interval: Duration::from_secs(10),
        }
    }
}

impl QuorumConfig {
    pub(super) fn endpoint(&self) -> Endpoint {
        Endpoint { address: self.address.clone().unwrap_or_default(), may_vote: self.may_vote }
    }

    /// The seeds' addresses, without this node's own.
    pub(super) fn peer_addresses(&self) -> impl Iterator<Item = &String> {
        let all: Vec<&String> = match &self.seeds {
            Seeds::Voters(voters) => voters.values().collect(),
            Seeds::Bootstrap(addresses) => addresses.iter().collect(),
            Seeds::Alone => Vec::new(),
        };
        all.into_iter().filter(|&address| Some(address) != self.address.as_ref())
    }
}

impl Tuning {
    pub(super) fn raft_config(&self) -> Result<openraft::Config, openraft::ConfigError> {
        let percent = |share: u64| self.election_timeout.as_millis() as u64 * share / 100;
        // A follower first waits out its leader's lease, which is the maximum, and then a timeout between the two.
        let (shortest, longest) = (percent(35), percent(60));
        let config = openraft::Config {
            election_timeout_min: shortest,
            election_timeout_max: longest,
            heartbeat_interval: percent(20),
            heartbeat_min_interval: Some(percent(10)),
            // A voter that was cut off must not depose a healthy leader when it returns.
            enable_pre_vote: Some(true),
            // A leader without a quorum falls silent, so that the followers it still reaches may vote for another.
            quorum_loss_probe_interval: Some(2 * longest),
            // A disk that ignores syncs loses entries unnoticed. Resending them beats stopping the leader.
            allow_log_reversion: Some(true),
            // openraft counts entries. We count bytes, and trigger snapshots ourselves.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: self.kept_entries,
            max_payload_entries: 2_000,
            backoff: Some("20ms 40ms ...500ms".into()),
            ..openraft::Config::default()
        };
        config.validate()
    }
}
