//! Crashes, silence and partitions: who is fenced, who leads, and how soon.

use futures::FutureExt;
use logboom_raft::cluster::{Outcome, Request};
use logboom_raft::{NodeId, Tuning, Unavailable, Version};
use logboom_storage::TopicId;
use uuid::Uuid;

use crate::cluster::{Cluster, TOPIC, address, create_topic, ms};

#[test]
fn a_killed_node_is_fenced_without_waiting_for_any_timeout() {
    for (seed, count) in (0..12).zip([3, 5].into_iter().cycle()) {
        let mut cluster = Cluster::running(seed, count, Tuning::default());
        for kill_the_leader in [false, true, true] {
            cluster.run_for(ms(300 + seed * 20));
            let leader = cluster.leader();
            let victim = if kill_the_leader { leader } else { cluster.others(leader)[0] };
            let others = cluster.others(victim);
            cluster.kill(victim);
            let took = cluster.run_until("the fence", |it| others.iter().all(|&other| it.is_fenced(other, victim)));
            assert!(took < ms(200), "seed {seed}: fencing {victim} under leader {leader} took {took:?}");
            assert!(others.iter().all(|&other| !cluster.is_fenced(other, other)));
            cluster.start(victim);
            cluster.settle();
        }
    }
}

#[test]
fn a_voter_whose_log_is_behind_does_not_delay_the_failover() {
    let mut cluster = Cluster::running(1, 3, Tuning::default());
    assert_eq!(cluster.leader(), 1);
    cluster.run_for(ms(300));
    cluster.cut(1, 2);
    cluster.commit_many(1, 3);
    cluster.heal();
    cluster.kill(1);
    assert!(cluster.run_until("the fence", |cluster| cluster.is_fenced(2, 1)) < ms(250));
    assert_eq!(cluster.leader(), 3);
}

#[test]
fn a_silent_node_is_fenced_after_about_a_second_and_unfenced_when_it_is_back() {
    for (seed, silence_the_leader) in (0..6).zip([false, true].into_iter().cycle()) {
        let mut cluster = Cluster::running(seed, 3, Tuning::default());
        cluster.run_for(ms(500 + seed * 40));
        let leader = cluster.leader();
        let victim = if silence_the_leader { leader } else { cluster.others(leader)[0] };
        let witness = cluster.others(victim)[0];
        let epoch = cluster.image(witness).brokers[&NodeId(victim)].epoch;
        cluster.isolate(victim);
        let took = cluster.run_until("the fence", |cluster| cluster.is_fenced(witness, victim));
        assert!((ms(700)..ms(1800)).contains(&took), "seed {seed}: took {took:?}");
        let noticed = took + cluster.run_until("it notices", |cluster| !cluster.has_controller(victim));
        assert!(noticed <= took.max(ms(1000)) + ms(50), "seed {seed}: it noticed after {noticed:?}");
        assert!(cluster.has_controller(witness));

        let (term, version) = (cluster.describe(witness).term, cluster.image(witness).version);
        cluster.run_for(ms(3000));
        cluster.heal();
        cluster.run_until("the unfence", |cluster| !cluster.is_fenced(witness, victim));
        cluster.settle();
        assert_eq!(cluster.image(victim).brokers[&NodeId(victim)].epoch, epoch);
        // Its return caused no election, and it had nobody else fenced.
        assert_eq!((cluster.describe(victim).term, cluster.image(victim).version), (term, Version(version.0 + 1)));
    }
}

#[test]
fn a_broker_that_stops_heartbeating_is_fenced_and_stays_so() {
    let mut cluster = Cluster::running(2, 3, Tuning::default());
    cluster.quorum(2).heartbeat_as(None);
    cluster.run_until("the fence", |cluster| cluster.is_fenced(1, 2));
    cluster.run_for(ms(2000));
    assert!(cluster.is_fenced(1, 2));
}

#[test]
fn an_outage_of_the_whole_network_fences_nobody() {
    for seed in 0..4 {
        let mut cluster = Cluster::running(seed, 3, Tuning::default());
        let version = cluster.image(1).version;
        (1..=3).for_each(|host| cluster.isolate(host));
        cluster.run_for(ms(4000 + seed * 450));
        cluster.heal();
        cluster.run_for(ms(6000));
        assert!((1..=3).all(|host| cluster.has_controller(host) && cluster.image(host).version == version), "{seed}");
    }
}

#[test]
fn slow_disks_cause_no_election_and_no_fence() {
    let mut cluster = Cluster::running(3, 3, Tuning::default());
    let (term, version) = (cluster.describe(1).term, cluster.image(1).version);
    (1..=3).for_each(|host| cluster.on(host, || cluster.disk(host).stall(ms(1800))));
    cluster.commit_many(2, 3);
    cluster.run_for(ms(1000));
    assert_eq!((cluster.describe(1).term, cluster.image(1).version), (term, version));
}

#[test]
fn one_voter_that_finds_the_leaders_port_closed_deposes_nobody() {
    let mut cluster = Cluster::running(4, 3, Tuning::default());
    let before = cluster.describe(3);
    cluster.wires.lock().refusing.insert((address(2), address(before.leader.0)));
    cluster.run_for(ms(3000));
    assert_eq!(cluster.describe(3).term, before.term);
}

#[test]
fn a_leader_that_hears_no_answers_is_replaced() {
    let mut cluster = Cluster::running(5, 3, Tuning::default());
    [2, 3].into_iter().for_each(|follower| cluster.cut(follower, 1));
    cluster.run_until("the fence", |cluster| cluster.is_fenced(2, 1));
    assert_ne!(cluster.describe(2).leader, NodeId(1));
}

#[test]
fn a_leader_that_reaches_one_voter_of_five_lets_it_go() {
    let mut cluster = Cluster::running(6, 5, Tuning::default());
    cluster.kill(5);
    for far in [3, 4] {
        cluster.cut(1, far);
        cluster.cut(far, 1);
    }
    assert_eq!(cluster.submit(3, create_topic(TopicId(Uuid::from_u128(8)))), Ok(Ok(Outcome::Done)));
}

#[test]
fn a_deposed_leader_answers_nothing_from_its_stale_state() {
    let mut cluster = Cluster::running(7, 3, Tuning::default());
    cluster.isolate(1);
    let quorum = cluster.quorum(1);
    // A repeated creation yields no records, and the leader's own image would answer it.
    let asked = futures::future::join3(quorum.submit(create_topic(TOPIC)), quorum.read_barrier(), quorum.describe());
    assert_eq!(cluster.wait(asked), (Err(Unavailable), Err(Unavailable), Err(Unavailable)));
}

#[test]
fn a_request_rides_out_a_failover_and_concurrent_ones_share_entries() {
    let mut cluster = Cluster::running(8, 3, Tuning::default());
    let (quorum, version) = (cluster.quorum(3), cluster.image(3).version);
    let requests = futures::future::join_all((0..25).map(|_| quorum.submit(Request::AllocateProducerIds)));
    let mut requests = Box::pin(requests);
    assert!(requests.as_mut().now_or_never().is_none());
    cluster.run_for(ms(3));
    cluster.kill(1);
    let mut firsts: Vec<i64> = (cluster.wait(requests).into_iter())
        .map(|reply| if let Ok(Ok(Outcome::ProducerIds(ids))) = reply { ids.start } else { panic!("{reply:?}") })
        .collect();
    firsts.sort();
    firsts.dedup();
    assert_eq!(firsts.len(), 25);
    assert!(cluster.image(3).version.0 - version.0 < 8);
}

#[test]
fn a_stopping_leader_hands_over_first() {
    let mut cluster = Cluster::running(9, 3, Tuning::default());
    for _ in 0..3 {
        cluster.run_for(ms(300));
        let before = cluster.describe(1);
        let began = cluster.wires.lock().now;
        cluster.stop(before.leader.0);
        assert!(cluster.wires.lock().now.0 - began.0 < 200);
        let after = cluster.describe(cluster.up()[0]);
        assert!(after.leader != before.leader && after.term == before.term + 1);
        cluster.start(before.leader.0);
        cluster.settle();
    }
}

#[test]
fn waiting_until_served_ends_with_the_last_live_broker_or_after_a_second() {
    let mut cluster = Cluster::running(10, 3, Tuning::default());
    let (quorum, next) = (cluster.quorum(2), Version(cluster.image(2).version.0 + 100));
    let mut waiting = Box::pin(quorum.wait_until_served(next));
    for host in 1..=3 {
        assert!(waiting.as_mut().now_or_never().is_none());
        cluster.quorum(host).set_served(next);
        cluster.run_for(ms(10));
    }
    assert!(waiting.now_or_never().is_some());

    let mut never = Box::pin(quorum.wait_until_served(Version(u64::MAX)));
    let took = cluster.run_until("it gives up", |_| never.as_mut().now_or_never().is_some());
    assert!((ms(990)..ms(1050)).contains(&took), "{took:?}");
}

#[test]
fn an_idle_cluster_sends_little_and_writes_nothing() {
    let mut cluster = Cluster::running(11, 3, Tuning::default());
    cluster.run_for(ms(2000));
    let cost = |it: &Cluster| (it.wires.lock().calls, (1..=3).map(|host| it.disk(host).operations()).sum::<u64>());
    let (calls, operations) = cost(&cluster);
    cluster.run_for(ms(5000));
    // Each second: four polls on each of six links, and five Raft heartbeats on each of two.
    assert!(cost(&cluster).0 - calls <= 5 * (24 + 10) + 2);
    assert_eq!(cost(&cluster).1, operations);
}

#[test]
fn an_election_ends_even_if_saving_a_vote_takes_longer_than_an_election_timeout() {
    for (seed, sync_time) in (0..6).zip([150, 400, 900].into_iter().cycle()) {
        let mut cluster = Cluster::running(seed, 5, Tuning::default());
        cluster.kill(1);
        let mut steps = 0;
        // One election takes five or more syncs in a row, and the first few may be cut short.
        cluster.run_up_to(ms(100 * sync_time), "the fence", |cluster| {
            if steps % sync_time == 0 {
                (2..=5).for_each(|host| cluster.on(host, || cluster.disk(host).stall(ms(sync_time - 6))));
            }
            steps += 1;
            cluster.is_fenced(2, 1)
        });
        assert!((2..=5).all(|host| !cluster.is_fenced(2, host)));
    }
}
