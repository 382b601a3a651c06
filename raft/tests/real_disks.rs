//! What the simulator cannot show: the quorum on real files and threads, called from outside any runtime.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::executor::block_on;
use futures::future::{BoxFuture, try_join_all};
use logboom_raft::cluster::{Outcome, Request};
use logboom_raft::{CallError, Host, Inbox, NodeId, Quorum, QuorumConfig, Seeds, Tuning};
use logboom_storage::Timestamp;
use logboom_storage::disk::RealDisk;
use tokio::runtime::{Builder, Runtime};

/// Calls go straight to the inbox of that address.
struct Inboxes(BTreeMap<String, Inbox>);

impl Host for Inboxes {
    fn call(&self, address: &str, request: Bytes) -> BoxFuture<'static, Result<Bytes, CallError>> {
        self.0[address].handle(request).map(Ok).boxed()
    }

    fn now(&self) -> Timestamp {
        Timestamp(0)
    }
}

fn start_three(runtime: &Runtime, dir: &Path) -> Vec<Quorum> {
    let voters: BTreeMap<_, _> = (1..=3).map(|id| (NodeId(id), format!("node{id}"))).collect();
    let host = Arc::new(Inboxes(voters.values().map(|address| (address.clone(), Inbox::default())).collect()));
    let starts = voters.iter().map(|(&node, address)| {
        let config = QuorumConfig {
            node,
            address: Some(address.clone()),
            seeds: Seeds::Voters(voters.clone()),
            may_vote: true,
            cluster_id: None,
            has_data: false,
            chosen_cluster_id: None,
            dir: dir.join(address),
            defaults: BTreeMap::new(),
            seed: 0,
            tuning: Tuning { snapshot_bytes: 2_000, kept_entries: 2, ..Tuning::default() },
        };
        runtime.spawn(Quorum::start(config, host.clone(), Arc::new(RealDisk), host.0[address].clone()))
    });
    block_on(try_join_all(starts)).unwrap().into_iter().map(Result::unwrap).collect()
}

#[test]
fn a_quorum_remembers_across_restarts() {
    let dir = tempfile::tempdir().unwrap();
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_time().build().unwrap();
    let mut next_id = 0;
    for _ in 0..3 {
        let quorums = start_three(&runtime, dir.path());
        for quorum in quorums.iter().cycle().take(30) {
            // On a busy machine a request may be retried, and a block of ids skipped.
            let reply = block_on(quorum.submit(Request::AllocateProducerIds)).unwrap();
            let Ok(Outcome::ProducerIds(ids)) = reply else { panic!("{reply:?}") };
            assert!(ids.start >= next_id);
            next_id = ids.end;
        }
        block_on(quorums[1].read_barrier()).unwrap();
        quorums.iter().for_each(|quorum| block_on(quorum.stop()));
    }
}
