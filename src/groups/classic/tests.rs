//! Each test is a story. After each step, `expect` lists all that the group has said or asked to store.

use std::time::Duration;

use logboom_raft::coordination::MemberProfile;

use super::join::MAX_INVITED;
use super::*;
use crate::groups::GroupConfig;
use crate::groups::tests::lenient_config;

const SESSION: u64 = 10;
const REBALANCE: u64 = 60;
const INITIAL_DELAY: u64 = 3;

/// A member is written `id`, or `id@instance` if it is static.
fn identity(name: &str) -> Identity<'_> {
    let (member_id, instance_id) = name.split_once('@').map_or((name, None), |(id, instance)| (id, Some(instance)));
    Identity { member_id, instance_id }
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

type Parked<T> = Vec<(String, oneshot::Receiver<Result<T, ResponseError>>)>;

struct Story {
    group: Group,
    config: GroupConfig,
    now: Instant,
    /// The session timeout of those who join from now on.
    session: u64,
    joins: Parked<Joined>,
    syncs: Parked<Synced>,
    last_stored: Generation,
}

impl Story {
    fn new() -> Story {
        let config = GroupConfig { initial_rebalance_delay: Duration::from_secs(INITIAL_DELAY), ..lenient_config() };
        let (now, last_stored) = (Instant::now(), Generation::default());
        let group = Group::restore("g".into(), &last_stored, now);
        Story { group, config, now, session: SESSION, joins: Vec::new(), syncs: Vec::new(), last_stored }
    }

    /// Generation 1, led by the first of `members`. Each is assigned its own id in capitals.
    fn stable(members: &[&str]) -> Story {
        let mut story = Story::new();
        members.iter().for_each(|member| story.arrive(member));
        story.wait(INITIAL_DELAY);
        members.iter().for_each(|member| story.sync(member, 1));
        story.transcript();
        story.stored(Ok(()));
        story.transcript();
        assert_eq!(story.group.state(), State::Stable);
        story
    }

    /// Each of `protocols` is written `name`, or `name:metadata`.
    fn join(&mut self, name: &str, admission: Admission, protocols: &[&str]) {
        let Identity { member_id, instance_id } = identity(name);
        let profile = MemberProfile {
            instance_id: instance_id.map(Arc::from),
            client_id: "client".into(),
            client_host: "/host".into(),
            session_timeout: Duration::from_secs(self.session),
            rebalance_timeout: Duration::from_secs(REBALANCE),
        };
        let protocols = protocols.iter().map(|protocol| {
            let (name, metadata) = protocol.split_once(':').unwrap_or((protocol, ""));
            Protocol { name: name.into(), metadata: metadata.to_owned().into() }
        });
        let (member_id, protocol_type) = (member_id.into(), "consumer".into());
        let join = Join { member_id, admission, profile, protocol_type, protocols: protocols.collect() };
        let (reply, answer) = oneshot::channel();
        self.group.join(self.now, &self.config, join, reply);
        self.joins.push((name.into(), answer));
    }

    fn arrive(&mut self, name: &str) {
        self.join(name, Admission::Direct, &["range"]);
    }

    fn rejoin(&mut self, name: &str) {
        self.join(name, Admission::Known, &["range"]);
    }

    fn sync(&mut self, name: &str, generation: i32) {
        let shares: Vec<_> = self.group.members.keys().map(|id| (id.to_string(), id.to_uppercase())).collect();
        let assignments = shares.iter().map(|(id, share)| (id.as_str(), share.as_bytes())).collect();
        let request =
            SyncRequest { from: identity(name), generation, protocol_type: None, protocol: None, assignments };
        let (reply, answer) = oneshot::channel();
        self.group.sync(self.now, request, reply);
        self.syncs.push((name.into(), answer));
    }

    fn heartbeat(&mut self, name: &str, generation: i32) -> Result<(), ResponseError> {
        self.group.heartbeat(self.now, identity(name), generation)
    }

    fn commit(&mut self, name: &str, generation: i32) -> Result<(), ResponseError> {
        self.group.admit_commit(self.now, identity(name), generation)
    }

    fn leave(&mut self, name: &str) -> Result<(), ResponseError> {
        self.group.leave(self.now, &[identity(name)])[0]
    }

    fn stored(&mut self, outcome: Result<(), ResponseError>) {
        self.group.stored(self.now, outcome);
    }

    fn fail_over(&mut self) {
        self.group = Group::restore("g".into(), &self.last_stored, self.now);
    }

    /// Wakes the group only when it asks to be woken.
    fn wait(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        while let Some(deadline) = self.group.next_deadline().filter(|deadline| *deadline <= end) {
            self.group.expire(deadline);
            assert!(self.group.next_deadline().is_none_or(|next| next > deadline), "the group would spin");
        }
        self.now = end;
    }

    /// Waits while one member sends heartbeats, and does nothing else.
    fn wait_beating(&mut self, seconds: u64, name: &str, generation: i32) {
        for _ in 0..seconds {
            assert_ne!(self.heartbeat(name, generation), Err(ResponseError::UnknownMemberId));
            self.wait(1);
        }
    }

    fn transcript(&mut self) -> Vec<String> {
        let mut lines =
            answered(&mut self.joins, |Joined { generation, protocol, leader, members, former_leader, .. }| {
                let mut line = format!("joined {generation} with {protocol} under {leader}");
                if !members.is_empty() {
                    line += &format!(", sees {:?}", members.iter().map(|member| &member.id).collect::<Vec<_>>());
                }
                line += &former_leader.map(|id| format!(", keeps the assignment of {id}")).unwrap_or_default();
                line.replace('"', "")
            });
        lines.extend(answered(&mut self.syncs, |synced| format!("gets {}", text(&synced.assignment))));
        if let Some(generation) = self.group.take_unstored() {
            let members =
                generation.members.iter().map(|member| format!(" {}={}", member.id, text(&member.assignment)));
            lines.push(format!("store {}:{}", generation.number, members.collect::<String>()));
            self.last_stored = generation;
        }
        lines
    }

    #[track_caller]
    fn expect(&mut self, lines: &[&str]) {
        assert_eq!(self.transcript(), lines);
    }
}

fn answered<T>(parked: &mut Parked<T>, show: impl Fn(T) -> String) -> Vec<String> {
    let mut lines = Vec::new();
    parked.retain_mut(|(name, answer)| {
        match answer.try_recv() {
            Ok(Ok(answer)) => lines.push(format!("{name} {}", show(answer))),
            Ok(Err(error)) => lines.push(format!("{name} {error:?}")),
            Err(oneshot::error::TryRecvError::Empty) => return true,
            Err(oneshot::error::TryRecvError::Closed) => panic!("{name} was dropped without an answer"),
        }
        false
    });
    lines
}

#[test]
fn members_that_start_together_rebalance_once_and_hear_nothing_before_it_is_stored() {
    let mut story = Story::new();
    story.join("b", Admission::Invite, &["range"]);
    story.expect(&["b MemberIdRequired"]);
    story.rejoin("b");
    story.wait(2);
    story.arrive("a");
    story.wait(2);
    story.expect(&[]);
    story.wait(1);
    story.expect(&["b joined 1 with range under b, sees [a, b]", "a joined 1 with range under b"]);

    story.sync("a", 1);
    story.expect(&[]);
    story.sync("b", 1);
    story.expect(&["store 1: a=A b=B"]);
    story.stored(Ok(()));
    story.expect(&["a gets A", "b gets B"]);
    assert_eq!(story.heartbeat("a", 1), Ok(()));
}

#[test]
fn a_stream_of_newcomers_cannot_put_the_first_rebalance_off_for_ever() {
    let mut story = Story::new();
    for newcomer in 0..REBALANCE {
        story.expect(&[]);
        story.arrive(&format!("m{newcomer}"));
        story.wait(1);
    }
    assert_eq!(story.transcript().len() as u64, REBALANCE);
}

#[test]
fn a_newcomer_starts_a_rebalance_that_ends_as_soon_as_all_have_joined() {
    let mut story = Story::stable(&["a"]);
    story.arrive("b");
    assert_eq!(story.heartbeat("a", 1), Err(ResponseError::RebalanceInProgress));
    story.sync("a", 1);
    story.expect(&["a RebalanceInProgress"]);
    story.rejoin("a");
    story.expect(&["b joined 2 with range under a", "a joined 2 with range under a, sees [a, b]"]);
}

#[test]
fn commits_are_admitted_until_the_members_have_joined_and_again_once_they_are_assigned() {
    let mut story = Story::new();
    assert_eq!(story.commit("", -1), Ok(()));

    let mut story = Story::stable(&["a"]);
    assert_eq!(story.commit("", -1), Err(ResponseError::UnknownMemberId));
    story.arrive("b");
    assert_eq!(story.commit("a", 1), Ok(()));
    story.rejoin("a");
    assert_eq!(story.commit("a", 1), Err(ResponseError::IllegalGeneration));
    story.sync("a", 2);
    story.transcript();
    assert_eq!(story.commit("a", 2), Err(ResponseError::RebalanceInProgress));
    story.stored(Ok(()));
    assert_eq!(story.commit("a", 2), Ok(()));
}

#[test]
fn a_silent_member_is_expelled_and_stays_fenced_under_the_next_coordinator() {
    let mut story = Story::stable(&["a", "b"]);
    story.wait(SESSION - 1);
    assert_eq!(story.commit("b", 1), Ok(()));
    story.wait(1);
    assert_eq!(story.commit("a", 1), Err(ResponseError::UnknownMemberId));
    story.rejoin("b");
    story.sync("b", 2);
    story.expect(&["b joined 2 with range under b, sees [b]", "store 2: b=B"]);

    story.fail_over();
    story.syncs.clear();
    assert_eq!(story.commit("a", 1), Err(ResponseError::UnknownMemberId));
    story.rejoin("a");
    story.sync("b", 2);
    story.expect(&["a UnknownMemberId", "b gets B"]);
}

#[test]
fn the_next_coordinator_starts_every_session_afresh() {
    let mut story = Story::stable(&["a", "b"]);
    story.wait(SESSION - 1);
    story.fail_over();
    story.wait(SESSION - 1);
    assert_eq!(story.heartbeat("a", 1), Ok(()));
    story.wait(1);
    assert_eq!(story.heartbeat("a", 1), Err(ResponseError::RebalanceInProgress));
}

#[test]
fn heartbeats_do_not_save_a_member_that_fails_to_join_or_to_sync() {
    let mut story = Story::stable(&["a"]);
    story.arrive("b");
    story.arrive("c");
    story.wait_beating(REBALANCE, "a", 1);
    story.expect(&["b joined 2 with range under b, sees [b, c]", "c joined 2 with range under b"]);

    story.sync("c", 2);
    story.wait_beating(REBALANCE, "b", 2);
    story.expect(&["c RebalanceInProgress"]);
    assert_eq!(story.heartbeat("b", 2), Err(ResponseError::UnknownMemberId));
}

#[test]
fn a_joiner_that_hung_up_lasts_only_its_session() {
    let mut story = Story::stable(&["a"]);
    story.arrive("ghost");
    story.joins.clear();
    story.wait_beating(SESSION, "a", 1);
    story.rejoin("a");
    story.expect(&["a joined 2 with range under a, sees [a]"]);
}

#[test]
fn a_rebalance_waits_for_an_invited_member_until_the_invitation_lapses() {
    let mut story = Story::stable(&["a"]);
    story.join("b", Admission::Invite, &["range"]);
    assert_eq!(story.heartbeat("a", 1), Ok(()));
    story.rejoin("a");
    story.expect(&["b MemberIdRequired"]);
    story.wait(SESSION);
    story.rejoin("b");
    story.expect(&["a joined 2 with range under a, sees [a]", "b UnknownMemberId"]);
}

#[test]
fn a_repeated_join_rebalances_only_if_it_comes_from_the_leader_or_brings_news() {
    let mut story = Story::stable(&["a", "b"]);
    story.rejoin("b");
    story.expect(&["b joined 1 with range under a"]);
    story.join("b", Admission::Known, &["range:another topic"]);
    assert_eq!(story.heartbeat("a", 1), Err(ResponseError::RebalanceInProgress));
    // A retry on a new connection takes the place of the first request.
    story.rejoin("b");
    story.expect(&["b RebalanceInProgress"]);

    let mut story = Story::stable(&["a", "b"]);
    story.rejoin("a");
    assert_eq!(story.heartbeat("b", 1), Err(ResponseError::RebalanceInProgress));
}

#[test]
fn members_vote_among_the_protocols_that_all_offer() {
    let mut story = Story::new();
    story.join("a", Admission::Direct, &["own", "range", "sticky"]);
    story.join("b", Admission::Direct, &["sticky", "range"]);
    story.join("c", Admission::Direct, &["other", "sticky", "range"]);
    story.join("d", Admission::Direct, &["own"]);
    story.join("e", Admission::Direct, &[]);
    story.join("f", Admission::Direct, &["range"; MAX_PROTOCOLS + 1]);
    story.expect(&["d InconsistentGroupProtocol", "e InconsistentGroupProtocol", "f InconsistentGroupProtocol"]);
    story.wait(INITIAL_DELAY);
    assert_eq!(story.transcript()[0], "a joined 1 with sticky under a, sees [a, b, c]");
}

#[test]
fn the_last_to_leave_empties_the_group_which_is_kept_until_that_is_stored() {
    let mut story = Story::stable(&["a"]);
    assert_eq!(story.leave("b"), Err(ResponseError::UnknownMemberId));
    assert_eq!(story.leave("a"), Ok(()));
    story.expect(&["store 2:"]);
    story.stored(Err(ResponseError::CoordinatorNotAvailable));
    assert!(!story.group.is_idle());
    story.wait(1);
    story.expect(&["store 2:"]);
    story.stored(Ok(()));
    assert!(story.group.is_idle());
}

#[test]
fn an_assignment_that_cannot_be_stored_is_never_handed_out() {
    let mut story = Story::stable(&["a"]);
    story.rejoin("a");
    story.sync("a", 2);
    story.transcript();
    story.stored(Err(ResponseError::CoordinatorNotAvailable));
    story.expect(&["a CoordinatorNotAvailable"]);
    assert_eq!(story.heartbeat("a", 2), Err(ResponseError::RebalanceInProgress));
}

#[test]
fn a_store_that_a_rebalance_overtook_does_not_complete_the_next_generation() {
    let mut story = Story::stable(&["a"]);
    story.rejoin("a");
    story.sync("a", 2);
    story.transcript();
    story.arrive("b");
    story.rejoin("a");
    story.sync("b", 3);
    story.transcript();
    story.stored(Ok(()));
    story.expect(&[]);
    assert_eq!(story.group.state(), State::Completing);
}

#[test]
fn a_restarted_static_member_keeps_its_assignment_and_fences_its_former_self() {
    let mut story = Story::stable(&["a@one", "b@two"]);
    story.arrive("c@one");
    story.expect(&["store 1: b=B c=A"]);
    story.stored(Ok(()));
    story.expect(&["c@one joined 1 with range under c, sees [b, c], keeps the assignment of a"]);
    story.sync("c@one", 1);
    story.rejoin("a@one");
    story.expect(&["a@one FencedInstanceId", "c@one gets A"]);
    assert_eq!(story.heartbeat("b@two", 1), Ok(()));

    story.fail_over();
    assert_eq!(story.commit("a@one", 1), Err(ResponseError::FencedInstanceId));
    assert_eq!(story.commit("c@one", 1), Ok(()));
}

#[test]
fn a_static_member_that_restarts_while_the_leader_assigns_needs_another_rebalance() {
    let mut story = Story::stable(&["a", "b@two"]);
    story.rejoin("a");
    story.rejoin("b@two");
    story.sync("b@two", 2);
    story.transcript();
    story.arrive("c@two");
    story.sync("a", 2);
    story.expect(&["b@two FencedInstanceId", "a RebalanceInProgress"]);
}

#[test]
fn a_static_member_that_misses_a_rebalance_keeps_its_place_but_not_the_lead() {
    let mut story = Story::stable(&["a@one"]);
    story.arrive("b");
    story.wait_beating(REBALANCE, "a@one", 1);
    story.expect(&["b joined 2 with range under b, sees [a, b]"]);
    assert_eq!(story.leave("@three"), Err(ResponseError::UnknownMemberId));
    assert_eq!(story.leave("@one"), Ok(()));
    story.rejoin("b");
    story.expect(&["b joined 3 with range under b, sees [b]"]);
}

#[test]
fn a_rebalance_with_only_absent_static_members_waits_for_their_sessions() {
    let mut story = Story::stable(&["a@one", "b"]);
    assert_eq!(story.leave("b"), Ok(()));
    story.wait_beating(2 * REBALANCE, "a@one", 1);
    story.expect(&[]);
    story.wait(SESSION);
    story.expect(&["store 2:"]);
}

#[test]
fn a_static_member_that_returns_waits_one_rebalance_timeout_for_the_others_and_not_their_sessions() {
    let mut story = Story::stable(&["a@one", "b@two", "c"]);
    story.session = 30 * REBALANCE;
    for (name, answer) in [("d@one", "d@one joined 1"), ("e@two", "e@two joined 1")] {
        story.arrive(name);
        story.transcript();
        story.stored(Ok(()));
        assert!(story.transcript()[0].starts_with(answer));
    }
    assert_eq!(story.leave("c"), Ok(()));
    story.wait(REBALANCE);
    story.arrive("f@one");
    story.wait(REBALANCE);
    story.expect(&["f@one joined 2 with range under f, sees [e, f]"]);
}

#[test]
fn a_full_group_turns_newcomers_away_and_an_overfull_one_keeps_the_first_to_join() {
    let mut story = Story::stable(&["a", "b", "c@three"]);
    story.config.max_size = 2;
    story.arrive("d");
    story.arrive("e@three");
    story.expect(&["d GroupMaxSizeReached", "store 1: a=A b=B e=C"]);
    story.rejoin("a");
    story.rejoin("b");
    story.expect(&[
        "e@three joined 2 with range under a",
        "a joined 2 with range under a, sees [a, e]",
        "b GroupMaxSizeReached",
    ]);
}

#[test]
fn invitations_are_bounded() {
    let mut story = Story::new();
    (0..=MAX_INVITED).for_each(|number| story.join(&format!("m{number}"), Admission::Invite, &["range"]));
    assert_eq!(story.transcript().pop().unwrap(), format!("m{MAX_INVITED} CoordinatorLoadInProgress"));
    story.wait(SESSION);
    assert!(story.group.is_idle());
}
