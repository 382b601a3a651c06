use ResponseError::*;

use super::*;

impl World {
    /// Joins and syncs as a classic member. If it leads, it assigns `led` to itself.
    fn rejoin(&mut self, name: &str, owned: &str, led: ConsumerProtocolAssignment) -> Result<String, ResponseError> {
        let reply = self.send_join(classic_join(name, Admission::Direct, "t", &partitions(owned)));
        let generation = self.finish(reply)?.generation;
        let reply = self.send_sync(name, generation, &[(identity(name).member_id.into(), versioned(&led))]);
        let assignment = embedded::read_assignment(&self.finish(reply)?.assignment, &self.catalog);
        Ok(format!("{generation} [{}]", show(&assignment.unwrap_or_default())))
    }

    fn follow(&mut self, name: &str, owned: &str) -> String {
        self.rejoin(name, owned, Default::default()).unwrap()
    }

    fn classic_beat(&mut self, name: &str, generation: i32) -> Result<(), ResponseError> {
        self.event(|group, context| group.heartbeat(context, identity(name), generation))
    }
}

/// A classic group in which `name` has all of `t`.
fn classic(name: &str) -> World {
    let mut world = World::new();
    assert_eq!(world.rejoin(name, "", classic_assignment(&partitions("t0 t1 t2 t3"))).unwrap(), "1 [t0 t1 t2 t3]");
    world
}

#[test]
fn a_live_group_moves_to_the_consumer_protocol_and_back_and_fences_nobody() {
    let mut world = classic("old");
    assert_eq!(world.join("new", "t"), "2 []");
    world.fail_over();
    assert_eq!(world.classic_beat("old", 1), Err(RebalanceInProgress));
    assert_eq!(world.follow("old", "t0 t1 t2 t3"), "1 [t0 t1]");
    assert_eq!((world.beat("new", 2), world.commit("old", 1, &partitions("t3"))), ("2".into(), Ok(())));
    assert_eq!(world.follow("old", "t0 t1"), "2 [t0 t1]");
    assert_eq!(world.commit("old", 1, &partitions("t3")), Err(IllegalGeneration));
    assert_eq!([world.beat("new", 2), world.state()], ["2 [t2 t3]", "Stable"]);
    assert_eq!((world.classic_beat("old", 2), world.classic_beat("new", 2)), (Ok(()), Err(UnknownMemberId)));

    assert_eq!([world.beat("new", -1), world.state()], ["-1", "classic PreparingRebalance"]);
    world.fail_over();
    assert_eq!(
        (world.classic_beat("old", 2), world.commit("old", 2, &partitions("t0"))),
        (Err(RebalanceInProgress), Ok(()))
    );
    assert_eq!(world.rejoin("old", "t0 t1", classic_assignment(&partitions("t3"))).unwrap(), "3 [t3]");
    world.fail_over();
    assert_eq!([world.state(), world.beat("new", 2)], ["classic Stable", "GroupIdNotFound"]);
}

#[test]
fn a_static_member_changes_protocol_by_restarting_and_keeps_its_partitions() {
    let mut world = classic("old@one");
    assert_eq!([world.join("new@one", "t"), world.state()], ["1 [t0 t1 t2 t3]", "Stable"]);
    assert_eq!(world.classic_beat("old@one", 1), Err(FencedInstanceId));
}

#[test]
fn an_upgrade_assigns_the_partitions_that_the_classic_leader_had_not_noticed() {
    let mut world = World::new();
    world.rejoin("old@one", "", classic_assignment(&partitions("t0 t1"))).unwrap();
    assert_eq!(world.join("new@one", "t"), "2 [t0 t1 t2 t3]");
}

#[test]
fn what_a_cooperative_member_still_reads_is_not_given_away_by_an_upgrade() {
    let mut world = classic("old");
    assert_eq!(world.rejoin("old", "t0 t1 t2 t3", classic_assignment(&partitions("t0 t1"))).unwrap(), "2 [t0 t1]");
    assert_eq!(world.join("new", "t"), "3 []");
    assert_eq!(world.follow("old", "t0 t1"), "3 [t0 t1]");
    assert_eq!(world.beat("new", 3), "3 [t2 t3]");
}

#[test]
fn an_upgrade_in_mid_rebalance_assigns_afresh_even_if_no_subscription_is_new() {
    let mut world = World::new();
    drop(world.send_join(classic_join("old@one", Admission::Direct, "t", &partitions(""))));
    assert_eq!([world.state(), world.join("new@one", "t")], ["classic CompletingRebalance", "2 [t0 t1 t2 t3]"]);
}

#[test]
fn a_refused_upgrade_leaves_the_group_as_it_was() {
    let mut forbidden = classic("old");
    forbidden.config.consumer.may_upgrade = false;
    let mut custom = World::new();
    custom.rejoin("old", "", ConsumerProtocolAssignment::default().with_user_data(Some("tasks".into()))).unwrap();
    let mut full = classic("old");
    full.config.consumer.max_size = 1;
    for (mut world, error) in
        [(forbidden, "GroupIdNotFound"), (custom, "GroupIdNotFound"), (full, "GroupMaxSizeReached")]
    {
        assert_eq!([world.join("new", "t"), world.state()], [error, "classic Stable"]);
    }
}

#[test]
fn the_policy_can_keep_a_group_a_consumer_group_until_it_is_empty() {
    let mut world = classic("old");
    world.config.consumer.may_downgrade = false;
    world.join("new", "t");
    assert_eq!([world.beat("new", -1), world.state()], ["-1", "Assigning"]);
    assert_eq!(world.event(|group, context| group.leave(context, &[identity("old")])), [Ok(())]);
    world.store();
    assert_eq!([world.follow("other", ""), world.state()], ["1 []", "classic Stable"]);
}

#[test]
fn a_classic_member_must_be_a_consumer_with_a_strategy_in_common_and_must_rejoin_in_time() {
    let mut world = classic("old");
    world.join("new", "t");
    let flaws: [fn(&mut Join); 4] = [
        |join| join.protocol_type = "connect".into(),
        |join| join.protocols.clear(),
        |join| join.protocols[0].name = "range".into(),
        |join| join.protocols[0].metadata.truncate(7),
    ];
    for flaw in flaws {
        let mut join = classic_join("other", Admission::Direct, "t", &partitions(""));
        flaw(&mut join);
        let reply = world.send_join(join);
        assert_eq!(world.finish(reply).err(), Some(InconsistentGroupProtocol));
    }
    for _ in 0..REBALANCE.as_secs() / 30 {
        assert_eq!((world.classic_beat("old", 1), world.beat("new", 2)), (Err(RebalanceInProgress), "2".into()));
        world.wait(Duration::from_secs(30));
    }
    assert_eq!(world.beat("new", 2), "3 [t0 t1 t2 t3]");
}
