use ResponseError::*;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// `a` has `t0 t1` and `b` has `t2 t3`, at epoch 3.
fn pair(a: &str, b: &str) -> World {
    let mut world = World::new();
    assert_eq!(world.join(a, "t"), "2 [t0 t1 t2 t3]");
    assert_eq!(world.join(b, "t"), "3 []");
    assert_eq!(world.beat(a, 2), "2 [t0 t1]");
    assert_eq!(world.report(a, 2, "t0 t1"), "3");
    assert_eq!(world.beat(b, 3), "3 [t2 t3]");
    assert_eq!(world.state(), "Stable");
    world
}

#[test]
fn a_partition_moves_only_once_its_holder_has_given_it_up() {
    let mut world = World::new();
    world.join("a", "t");
    world.join("b", "t");
    assert_eq!(world.beat("a", 2), "2 [t0 t1]");
    assert_eq!(world.report("a", 2, "t0 t1 t2"), "2");
    world.fail_over();
    assert_eq!([world.beat("a", 2), world.beat("b", 3), world.state()], ["2", "3", "Reconciling"]);
    assert_eq!(world.report("a", 2, "t0 t1"), "3");
    assert_eq!(world.beat("b", 3), "3 [t2 t3]");
    assert_eq!([world.beat("a", -1), world.state()], ["-1", "Assigning"]);
    assert_eq!(world.beat("b", 3), "4 [t0 t1 t2 t3]");
}

#[test]
fn a_reply_waits_for_its_own_members_changes_and_a_failed_write_is_made_again() {
    let mut world = pair("a", "b");
    let mut joined = world.send(&full("c", 0, "u", PartitionSet::default()));
    world.end_write(false, Err(CoordinatorNotAvailable));
    let mut repeated = world.send(&bare("c", 4));
    assert!(
        world.writes.is_empty() && (&mut joined).now_or_never().is_none() && (&mut repeated).now_or_never().is_none()
    );
    world.wait(SECOND);
    assert_eq!((world.finish(joined).unwrap().epoch, world.finish(repeated).unwrap().epoch), (4, 4));
    world.fail_over();
    assert_eq!(world.beat("c", 4), "4");

    let lost = world.send(&bare("a", 3));
    assert!(world.send(&bare("c", 4)).now_or_never().is_some_and(|reply| reply.is_ok()));
    world.fail_over();
    assert_eq!(lost.now_or_never(), Some(Err(NotCoordinator)));
}

#[test]
fn only_what_changes_is_written() {
    let mut world = pair("a", "b");
    world.set_topic('u', Some(1));
    drop((world.send(&bare("a", 3)), world.send(&full("b", 3, "t", partitions("t2 t3")))));
    assert!(world.writes.is_empty());
    drop(world.send(&Heartbeat { rack: Some("east"), ..bare("a", 3) }));
    let Some(CoordinationRecord::ConsumerGroupChanged { facts, .. }) = world.writes.front() else { panic!() };
    assert!(matches!(facts[..], [Fact::Member(..)]));
}

#[test]
fn the_previous_epoch_is_good_only_for_a_member_that_missed_a_reply() {
    let mut world = pair("a", "b");
    assert_eq!(world.ask(full("a", 2, "t", partitions("t0 t1"))), "3 [t0 t1]");
    for refused in [world.beat("a", 2), world.report("a", 2, "t0 t2"), world.report("a", 1, ""), world.beat("a", 4)] {
        assert_eq!(refused, "FencedMemberEpoch");
    }
    assert_eq!([world.beat("c", 3), world.beat("c", -1)], ["UnknownMemberId"; 2]);
    assert_eq!(world.join("a", "t"), "3 [t0 t1]");
}

#[test]
fn an_older_epoch_commits_only_in_partitions_held_ever_since() {
    let mut world = pair("a", "b");
    assert_eq!(world.commit("a", 2, &partitions("t0 t1")), Ok(()));
    assert_eq!(world.commit("a", 2, &partitions("t0 t2")), Err(StaleMemberEpoch));
    world.beat("b", -1);
    assert_eq!(world.beat("a", 3), "4 [t0 t1 t2 t3]");
    world.fail_over();
    let verdicts =
        [1, 2, 3, 4, 5].map(|epoch| ["t0", "t2"].map(|it| world.commit("a", epoch, &partitions(it)).is_ok()));
    assert_eq!(verdicts, [[false, false], [true, false], [true, false], [true, true], [false, false]]);
    assert_eq!(world.commit("b", 3, &partitions("t2")), Err(UnknownMemberId));
    assert_eq!(world.commit("", -1, &partitions("t2")), Err(UnknownMemberId));
}

#[test]
fn a_silent_member_is_removed_when_its_session_ends() {
    let mut world = pair("a", "b");
    world.wait(SESSION - SECOND);
    assert_eq!(world.beat("a", 3), "3");
    world.wait(SECOND);
    assert_eq!([world.beat("a", 3), world.beat("b", 3)], ["4 [t0 t1 t2 t3]", "UnknownMemberId"]);
    world.wait(SESSION);
    world.store();
    assert!(world.group.is_idle());
}

#[test]
fn heartbeats_do_not_keep_a_member_that_will_not_give_partitions_up() {
    let mut world = World::new();
    world.ask(Heartbeat { rebalance_timeout: Some(10 * SECOND), ..full("a", 0, "t", PartitionSet::default()) });
    world.join("b", "t");
    world.wait(20 * SECOND);
    assert_eq!(world.beat("a", 2), "2 [t0 t1]");
    world.wait(9 * SECOND);
    assert_eq!(world.beat("a", 2), "2");
    world.wait(SECOND);
    assert_eq!([world.beat("a", 2), world.beat("b", 3)], ["UnknownMemberId", "4 [t0 t1 t2 t3]"]);
}

#[test]
fn a_static_member_restarts_unnoticed_but_never_runs_twice() {
    let mut world = pair("a@one", "b");
    world.config.consumer.max_size = 2;
    assert_eq!([world.join("c@one", "t"), world.join("c", "t")], ["UnreleasedInstanceId", "GroupMaxSizeReached"]);
    assert_eq!(world.join("a@one", "t"), "3 [t0 t1]");
    assert_eq!([world.beat("a@one", -2), world.beat("b", 3)], ["-2", "3"]);
    world.fail_over();
    assert_eq!([world.join("c@one", "t"), world.beat("b", 3)], ["3 [t0 t1]", "3"]);
    assert_eq!([world.beat("a@one", 3), world.beat("a@one", -2)], ["FencedInstanceId"; 2]);
    assert_eq!(world.commit("a@one", 3, &partitions("t0")), Err(UnknownMemberId));

    world.beat("c@one", -2);
    world.wait(SESSION - SECOND);
    world.beat("b", 3);
    world.wait(SECOND);
    assert_eq!(world.beat("b", 3), "4 [t0 t1 t2 t3]");
}

#[test]
fn a_pattern_follows_topics_that_come_grow_and_go_even_during_a_failover() {
    let mut world = World::new();
    let join = |pattern| Heartbeat { pattern: Some(pattern), ..full("a", 0, "t", PartitionSet::default()) };
    assert_eq!([world.ask(join("[u-")), world.state()], ["InvalidRegularExpression", "classic Empty"]);
    assert_eq!(world.ask(join("[u-w]")), "2 [t0 t1 t2 t3]");
    world.set_topic('x', Some(1));
    assert_eq!(world.beat("a", 2), "2");
    world.set_topic('u', Some(1));
    assert_eq!(world.beat("a", 2), "3 [t0 t1 t2 t3 u0]");
    world.set_topic('u', Some(2));
    world.fail_over();
    assert_eq!(world.beat("a", 3), "4 [t0 t1 t2 t3 u0 u1]");
    world.set_topic('t', None);
    assert_eq!([world.beat("a", 4), world.report("a", 4, "u0 u1")], ["4 [u0 u1]", "5"]);
    assert_eq!(world.ask(Heartbeat { pattern: Some(""), ..bare("a", 5) }), "5 []");
}

#[test]
fn members_that_come_together_share_one_assignment_but_unsubscribing_does_not_wait() {
    let mut world = World::new();
    world.config.consumer_timers.assignment_interval = SECOND;
    world.join("a", "t");
    assert_eq!([world.join("b", "t"), world.join("c", "t"), world.state()], ["2 []", "2 []", "Assigning"]);
    assert_eq!(world.ask(full("a", 2, "", partitions("t0 t1 t2 t3"))), "2 []");
    assert_eq!(world.report("a", 2, ""), "2");
    world.wait(SECOND);
    assert_eq!([world.beat("b", 2), world.beat("c", 2)], ["5 [t0 t2]", "5 [t1 t3]"]);
    assert_eq!(world.commit("a", 2, &partitions("t0")), Err(ResponseError::StaleMemberEpoch));
}

#[test]
fn the_assignor_is_the_one_that_most_members_ask_for() {
    let mut world = World::new();
    world.join("b", "t");
    world.ask(Heartbeat { assignor: Some("range"), ..full("a", 0, "t", PartitionSet::default()) });
    assert_eq!([world.beat("b", 2), world.report("b", 2, "t2 t3")], ["2 [t2 t3]", "3"]);
    assert_eq!(world.ask(Heartbeat { assignor: Some("uniform"), ..bare("b", 3) }), "4");
}

/// Members that all keep the configured interval need at least one, to hear that they must give partitions up.
#[test]
fn a_hundred_members_settle_within_a_third_of_the_interval_and_then_slow_down_to_it() {
    let mut world = World::new();
    world.config.consumer_timers.assignment_interval = SECOND;
    world.set_topic('t', Some(1000));
    let (start, interval) = (world.now, world.config.consumer_timers.heartbeat_interval);
    // When each is next to heartbeat, its name, its epoch and what it reads.
    let mut members = Vec::from_iter((0..100).map(|n| (start + n * SECOND / 500, n.to_string(), 0, partitions(""))));
    let (mut settled, mut last_interval) = (None, Duration::ZERO);
    while world.now < start + 6 * interval {
        let (due, name, epoch, owned) = members.iter_mut().min_by_key(|member| member.0).unwrap();
        world.wait(*due - world.now);
        let reply = world.send(&full(name, *epoch, "t", owned.clone()));
        let standing = world.finish(reply).unwrap();
        let assignment = standing.assignment.unwrap();
        *due += if assignment == *owned { standing.interval } else { Duration::ZERO };
        (*epoch, *owned, last_interval) = (standing.epoch, assignment, standing.interval);
        if settled.is_none() && members.iter().all(|member| member.3.partitions().count() == 10) {
            settled = Some(world.now - start);
        }
    }
    assert!(settled.unwrap() <= interval / 3, "{settled:?}");
    assert_eq!(last_interval, interval);
}
