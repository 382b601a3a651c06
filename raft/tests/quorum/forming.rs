//! Forming a cluster, joining one, and the reasons not to start.

use logboom_raft::cluster::{ConfigScope, Configs};
use logboom_raft::{ClusterId, NodeId, Seeds, StartError, Tuning};
use rand::Rng;
use rand::seq::SliceRandom;
use uuid::Uuid;

use crate::cluster::{Cluster, TOPIC, address, ms, voters};

fn ids(members: &[logboom_raft::MemberStatus]) -> Vec<i32> {
    members.iter().map(|member| member.node.0).collect()
}

#[test]
fn voters_form_one_cluster_in_any_order_and_write_nothing_until_all_are_there() {
    for (seed, count) in (0..16).zip([1, 2, 3, 5].into_iter().cycle()) {
        let mut cluster = Cluster::new(seed, count, Tuning::default());
        let mut order: Vec<i32> = (1..=count).collect();
        order.shuffle(&mut cluster.random);
        for &host in &order {
            let pause = ms(cluster.random.random_range(0..400));
            cluster.run_for(pause);
            assert!(order.iter().all(|&host| cluster.disk(host).written_bytes() == 0));
            cluster.start(host);
        }
        let took = cluster.run_until("a controller", |cluster| order.iter().all(|&host| cluster.has_controller(host)));
        // Each operation of the simulated disk takes a step or more, so this is mostly a count of them.
        assert!(took < ms(350), "seed {seed}: forming waited for a timer, and took {took:?}");
        cluster.settle();
        assert!(order.iter().all(|&host| cluster.quorum(host).cluster_id() == cluster.quorum(1).cluster_id()));
        assert_eq!(ids(&cluster.describe(count).voters), Vec::from_iter(1..=count));
    }
}

#[test]
fn a_power_cut_at_any_point_of_forming_strands_nothing() {
    for (count, victim) in [(1, 1), (3, 1), (3, 2)] {
        for operations in 0..70 {
            let mut cluster = Cluster::new(operations, count, Tuning::default());
            cluster.disk(victim).freeze_after(operations);
            (1..=count).for_each(|host| cluster.start(host));
            cluster.run_until("the disk freezes", |it| it.disk(victim).is_frozen() || it.is_registered(victim));
            cluster.run_for(ms(operations % 5 * 10));
            let told = cluster.started(victim).map(|quorum| quorum.unwrap().cluster_id());
            cluster.power_cut(victim);
            cluster.config(victim).cluster_id = told;
            cluster.start(victim);
            cluster.settle();
            assert!((1..=count).all(|host| cluster.quorum(host).cluster_id() == cluster.quorum(1).cluster_id()));
        }
    }
}

#[test]
fn a_lone_node_needs_no_address_and_keeps_its_cluster_across_a_restart() {
    let mut cluster = Cluster::new(1, 0, Tuning::default());
    cluster.add(1, Seeds::Alone).config.address = None;
    cluster.config(1).defaults = Configs::from([("num.partitions".into(), "3".into())]);
    cluster.start(1);
    cluster.settle();
    let id = cluster.quorum(1).cluster_id();
    assert_eq!(cluster.image(1).configs(ConfigScope::ControllerDefaults), Some(&cluster.machines[&1].config.defaults));

    cluster.power_cut(1);
    cluster.config(1).defaults.clear();
    cluster.start(1);
    assert!(cluster.run_until("a controller", |cluster| cluster.has_controller(1)) < ms(350));
    cluster.settle();
    assert_eq!(cluster.quorum(1).cluster_id(), id);
    assert!(cluster.image(1).configs(ConfigScope::ControllerDefaults).is_none_or(Configs::is_empty));
    assert_eq!(cluster.wires.lock().calls, 0);
}

#[test]
fn the_only_bootstrap_server_founds_a_cluster_and_others_join_it() {
    let mut cluster = Cluster::new(2, 0, Tuning::default());
    for host in [2, 1] {
        cluster.add(host, Seeds::Bootstrap(vec![address(1)]));
        cluster.start(host);
        cluster.run_for(ms(300));
    }
    cluster.settle();
    let status = cluster.describe(2);
    assert_eq!((ids(&status.voters), ids(&status.observers)), (vec![1], vec![2]));
}

#[test]
fn an_unlisted_node_observes_and_can_do_all_that_a_voter_can() {
    let mut cluster = Cluster::running(3, 3, Tuning::default());
    cluster.add(4, voters(1..=3));
    cluster.add(5, Seeds::Bootstrap(vec![address(3)])).config.may_vote = false;
    [4, 5].into_iter().for_each(|host| cluster.start(host));
    cluster.settle();
    let group = cluster.commit_many(5, 3);
    cluster.run_for(ms(600));
    assert_eq!(cluster.committed(4, &group), Some(3));

    let status = cluster.describe(5);
    assert_eq!((ids(&status.voters), ids(&status.observers)), (vec![1, 2, 3], vec![4, 5]));
    for member in status.voters.iter().chain(&status.observers) {
        assert_eq!((member.log_end, &member.address), (Some(status.high_watermark), &address(member.node.0)));
        assert!(member.last_heard.is_some() && member.last_caught_up == member.last_heard);
    }
}

#[test]
fn a_wiped_voter_returns_as_a_new_member_and_takes_back_its_seat() {
    for wiped in 1..=3 {
        let mut cluster = Cluster::running(wiped as u64, 3, Tuning::default());
        let (id, before) = (cluster.quorum(1).cluster_id(), cluster.describe(1).voters);
        cluster.wipe(wiped);
        cluster.start(wiped);
        cluster.settle();
        cluster.run_for(ms(1000));

        let after = cluster.describe(wiped);
        assert_eq!((ids(&after.voters), after.observers), (vec![1, 2, 3], vec![]));
        assert_ne!(after.voters[wiped as usize - 1].store, before[wiped as usize - 1].store);
        assert_eq!(cluster.quorum(wiped).cluster_id(), id);
        // Its vote counts: the quorum survives the loss of another.
        let other = cluster.others(wiped)[0];
        cluster.kill(other);
        cluster.run_until("the fence", |cluster| cluster.is_fenced(wiped, other));
    }
}

#[test]
fn a_wiped_voter_does_not_help_elect_a_leader_that_lacks_what_it_once_held() {
    let mut cluster = Cluster::running(4, 3, Tuning::default());
    cluster.kill(3);
    cluster.run_until("the fence", |cluster| cluster.is_fenced(1, 3));
    let group = cluster.commit_many(1, 1);
    cluster.wipe(2);
    cluster.kill(1);
    [2, 3].into_iter().for_each(|host| cluster.start(host));
    cluster.run_for(ms(5000));
    assert!(cluster.started(2).is_none() && !cluster.has_controller(3));
    assert!(cluster.files(2).is_empty());

    cluster.start(1);
    cluster.settle();
    assert_eq!(cluster.committed(2, &group), Some(1));
}

#[test]
fn voters_that_all_lost_their_stores_do_not_form_a_cluster_over_the_old_data() {
    let mut cluster = Cluster::new(5, 3, Tuning::default());
    for host in 1..=3 {
        cluster.config(host).cluster_id = Some(ClusterId(Uuid::from_u128(1)));
        cluster.start(host);
    }
    cluster.run_for(ms(2000));
    assert!((1..=3).all(|host| cluster.started(host).is_none() && cluster.files(host).is_empty()));
}

#[test]
fn nodes_are_found_at_new_addresses_even_if_all_move_at_once() {
    let mut cluster = Cluster::running(6, 3, Tuning::default());
    for moved in [vec![(2, 12)], vec![(1, 21), (2, 22), (3, 23)]] {
        moved.iter().for_each(|&(host, _)| cluster.kill(host));
        for &(host, to) in &moved {
            cluster.config(host).address = Some(address(to));
        }
        let listed = (1..=3).map(|host| (NodeId(host), cluster.machines[&host].config.address.clone().unwrap()));
        let listed: Vec<_> = listed.collect();
        for &(host, _) in &moved {
            cluster.config(host).seeds = Seeds::Voters(listed.iter().cloned().collect());
            cluster.start(host);
        }
        cluster.settle();
        cluster.run_for(ms(3000));
        let voters = cluster.describe(1).voters;
        assert_eq!(voters.into_iter().map(|voter| (voter.node, voter.address)).collect::<Vec<_>>(), listed);
        assert!((1..=3).all(|host| !cluster.is_fenced(1, host)) && cluster.image(2).topic(TOPIC).is_some());
    }
}

#[test]
fn a_node_with_another_peer_list_stops_and_the_others_keep_waiting() {
    let mut cluster = Cluster::new(7, 3, Tuning::default());
    [1, 3].into_iter().for_each(|host| cluster.start(host));
    cluster.run_for(ms(50));
    cluster.config(2).seeds = voters(1..=2);
    let error = cluster.start_error(2);
    assert!(matches!(error, StartError::PeerListsDisagree { node: NodeId(1), .. }), "{error}");
    assert!(error.to_string().contains("1@host1:9093,2@host2:9093,3@host3:9093"));

    cluster.config(2).seeds = voters(1..=3);
    cluster.start(2);
    cluster.settle();
}

#[test]
fn a_node_id_that_is_alive_elsewhere_is_refused() {
    let mut cluster = Cluster::running(8, 3, Tuning::default());
    cluster.add(4, voters(1..=3));
    cluster.start(4);
    cluster.settle();
    cluster.add(9, Seeds::Bootstrap(vec![address(1)]));
    for taken in [1, 2, 4] {
        cluster.config(9).node = NodeId(taken);
        assert_eq!(cluster.start_error(9), StartError::NodeIdInUse { node: NodeId(taken), address: address(taken) });
    }

    // The controller refuses a double that cannot reach the original.
    cluster.isolate(9);
    for voter in 1..=3 {
        let mut wires = cluster.wires.lock();
        wires.cut.retain(|(from, to)| *from != address(voter) && *to != address(voter));
    }
    cluster.start(9);
    cluster.run_for(ms(3000));
    assert!(cluster.started(9).is_none() && cluster.files(9).is_empty());
}

#[test]
fn a_store_of_another_node_or_cluster_is_refused() {
    let mut cluster = Cluster::running(9, 3, Tuning::default());
    let ours = cluster.quorum(1).cluster_id();
    cluster.add(4, Seeds::Alone);
    cluster.start(4);
    cluster.run_until("a second cluster", |cluster| cluster.is_registered(4));
    let theirs = cluster.quorum(4).cluster_id();
    cluster.stop(4);

    cluster.config(4).seeds = voters(1..=3);
    let other_cluster = StartError::OtherCluster { ours: theirs, theirs: ours, address: address(1) };
    assert_eq!(cluster.start_error(4), other_cluster);
    cluster.config(4).cluster_id = Some(ours);
    assert!(matches!(cluster.start_error(4), StartError::MixedDirectory { found, .. } if found == theirs));
    cluster.config(4).node = NodeId(5);
    assert!(matches!(cluster.start_error(4), StartError::OtherNode { found: NodeId(4), .. }));
    cluster.disk(4).wipe();
    cluster.config(4).cluster_id = Some(theirs);
    assert_eq!(cluster.start_error(4), other_cluster);
}

#[test]
fn a_node_that_could_never_find_a_cluster_says_so() {
    let mut cluster = Cluster::new(10, 1, Tuning::default());
    let listed_at_own_address = |ids: &[i32]| Seeds::Voters(ids.iter().map(|&id| (NodeId(id), address(1))).collect());
    for (seeds, may_vote) in [
        (voters(1..=3), false),
        (Seeds::Alone, false),
        (Seeds::Bootstrap(vec![address(1)]), false),
        (listed_at_own_address(&[2]), true),
        (listed_at_own_address(&[1, 2]), true),
    ] {
        (cluster.config(1).seeds, cluster.config(1).may_vote) = (seeds, may_vote);
        assert!(matches!(cluster.start_error(1), StartError::Config(_)));
    }
}
