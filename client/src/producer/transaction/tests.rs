//! The lifecycle, with the test in the place of the caller and the coordinator.

use kafka_protocol::ResponseError as Code;

use super::CommitError::{Failed, Unknown};
use super::Protocol::{Kip890, Older};
use super::TransactionError::{Abortable, Fenced, Refused, Unavailable};
use super::*;
use crate::producer::tests::lost;

struct Scene {
    lifecycle: Lifecycle,
    scope: Scope,
}

impl Scene {
    /// Producer 7 in epoch 0, with a transaction that has records.
    fn open(protocol: Protocol) -> Scene {
        let scope = Scope { has_batches: true, ..Scope::new(Identity { producer_id: 7, epoch: 0, protocol }) };
        let mut scene = Scene { lifecycle: Lifecycle::default(), scope };
        assert_eq!(scene.grant(0), "init");
        assert_eq!(scene.lifecycle.begin(), scene.scope.identity);
        scene
    }

    fn committing(protocol: Protocol) -> Scene {
        let mut scene = Scene::open(protocol);
        scene.lifecycle.commit(&scene.scope);
        scene
    }

    /// Answers the next step, and names it.
    fn answer(&mut self, outcome: Result<Identity, Error>) -> &'static str {
        let step = self.lifecycle.next_step().unwrap().expect("a step is due");
        self.lifecycle.on_request();
        self.lifecycle.on_reply(outcome.as_ref().err());
        _ = self.lifecycle.on_outcome(outcome);
        match step {
            Step::Identify(None) => "init",
            Step::Identify(Some(_)) => "renew",
            Step::End { commit: true, .. } => "commit",
            Step::End { commit: false, .. } => "abort",
        }
    }

    fn grant(&mut self, epoch: i16) -> &'static str {
        self.answer(Ok(Identity { epoch, ..self.scope.identity }))
    }

    fn refuse(&mut self, error: impl Into<Error>) -> &'static str {
        self.answer(Err(error.into()))
    }

    /// Once no step is left.
    fn verdict(&mut self) -> Result<(), CommitError> {
        let settled = self.lifecycle.next_step().map(|step| assert_eq!(step, None));
        self.lifecycle.verdict(settled)
    }

    fn lose_patience(&mut self) -> Result<(), CommitError> {
        self.lifecycle.verdict(Err(Unavailable(lost())))
    }
}

#[test]
fn the_next_transaction_has_the_epoch_that_the_last_one_ended_with() {
    for (protocol, epoch) in [(Older, 0), (Kip890, 1)] {
        let mut scene = Scene::committing(protocol);
        assert_eq!([scene.refuse(Code::ConcurrentTransactions), scene.grant(epoch)], ["commit", "commit"]);
        assert_eq!(scene.verdict(), Ok(()));
        assert_eq!(scene.lifecycle.begin().epoch, epoch);
    }
}

#[test]
fn an_empty_transaction_asks_nothing() {
    let mut scene = Scene::open(Kip890);
    scene.lifecycle.commit(&Scope::new(scene.scope.identity));
    assert_eq!(scene.verdict(), Ok(()));
}

#[test]
fn a_commit_that_went_unanswered_is_unknown_until_it_is_answered() {
    for error in [lost(), Code::NotCoordinator.into(), Code::CoordinatorNotAvailable.into()] {
        let mut scene = Scene::committing(Kip890);
        scene.refuse(error);
        assert_eq!(scene.lose_patience(), Err(Unknown(Unavailable(lost()))));
        assert_eq!(scene.grant(1), "commit");
        assert_eq!(scene.verdict(), Ok(()));
    }
}

#[test]
fn a_commit_that_was_said_to_have_failed_is_never_sent_again() {
    let mut scene = Scene::committing(Kip890);
    scene.refuse(Code::CoordinatorLoadInProgress);
    assert_eq!(scene.lose_patience(), Err(Failed(Unavailable(lost()))));
    assert_eq!(scene.grant(1), "abort");
    assert!(matches!(scene.verdict(), Err(Failed(_))));
}

#[test]
fn a_refusal_proves_nothing_after_an_attempt_that_was_lost_or_cancelled() {
    let earlier: [(fn(&mut Scene), _); 3] = [
        (|_| {}, Failed(Fenced)),
        (|scene| _ = scene.refuse(lost()), Unknown(Fenced)),
        (|scene| scene.lifecycle.on_request(), Unknown(Fenced)),
    ];
    for (attempt, verdict) in earlier {
        let mut scene = Scene::committing(Older);
        attempt(&mut scene);
        scene.refuse(Code::ProducerFenced);
        assert_eq!(scene.verdict(), Err(verdict));
        assert_eq!(scene.lifecycle.next_step(), Err(Fenced));
    }
}

#[test]
fn an_unknown_server_error_is_no_proof_of_failure() {
    let mut scene = Scene::committing(Older);
    let steps = [scene.refuse(Code::UnknownServerError), scene.refuse(Code::InvalidTxnState), scene.grant(1)];
    assert_eq!(steps, ["commit", "abort", "renew"]);
    assert!(matches!(scene.verdict(), Err(Unknown(Abortable(_)))));
}

#[test]
fn a_transaction_that_timed_out_fails_and_the_producer_goes_on() {
    let mut scene = Scene::committing(Kip890);
    assert_eq!([scene.refuse(Code::InvalidTxnState), scene.grant(1)], ["commit", "abort"]);
    assert_eq!(scene.verdict(), Err(Failed(Abortable(Error::from(Code::InvalidTxnState).into()))));
}

#[test]
fn under_the_older_protocol_a_late_request_finds_its_epoch_gone() {
    let mut scene = Scene::committing(Older);
    assert_eq!([scene.refuse(lost()), scene.grant(0), scene.refuse(lost())], ["commit", "commit", "renew"]);
    assert_eq!(scene.lose_patience(), Ok(()));
    assert_eq!(scene.grant(1), "renew");
    assert_eq!(scene.lifecycle.begin().epoch, 1);
}

#[test]
fn a_failed_batch_turns_the_commit_into_an_abort_and_brings_a_new_epoch() {
    let mut scene = Scene::open(Older);
    scene.lifecycle.commit(&Scope { failure: Some(ProduceError::InDoubt), has_loose_ends: true, ..scene.scope });
    assert_eq!([scene.grant(0), scene.grant(1)], ["abort", "renew"]);
    assert_eq!(scene.verdict(), Err(Failed(Abortable(ProduceError::InDoubt))));
}

#[test]
fn a_producer_that_cannot_abort_asks_for_no_new_epoch() {
    let expired = Error::from(Code::InvalidProducerIdMapping);
    for (error, fatal) in [(Code::InvalidProducerEpoch.into(), Fenced), (expired.clone(), Refused(expired))] {
        let mut scene = Scene::open(Older);
        scene.lifecycle.abort(&Scope { has_loose_ends: true, ..scene.scope.clone() });
        assert_eq!(scene.refuse(error), "abort");
        assert_eq!(scene.verdict(), Err(Failed(fatal)));
    }
}

#[test]
fn offsets_whose_call_was_cancelled_doom_the_transaction() {
    let mut scene = Scene::open(Kip890);
    scene.lifecycle.begin_offsets();
    scene.lifecycle.begin_offsets();
    scene.lifecycle.end_offsets();
    scene.lifecycle.commit(&Scope::new(scene.scope.identity));
    assert_eq!(scene.grant(1), "abort");
    assert!(scene.verdict().unwrap_err().to_string().contains("send_offsets was cancelled"));
}
