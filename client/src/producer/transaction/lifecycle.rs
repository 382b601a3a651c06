//! What a transactional producer must ask its coordinator next, and what the answers prove.
//!
//! ```text
//! Identifying ──▶ Ready ──▶ Open ──▶ Committing ──▶ Ready, or Identifying to tie up loose ends
//!                             │          │ refused    ▲
//!                             └──────▶ Aborting ──────┘
//! ```
//!
//! 1. A commit has failed for certain only if no attempt at it can have taken effect. Once that has been said, no
//!    further attempt is made.
//! 2. The older protocol keeps one epoch from transaction to transaction, so a request that arrives late would count
//!    towards the next (KAFKA-17754). After a transaction with such loose ends the producer takes a new epoch.
//!    KIP-890 gives it one at every end.
//! 3. It asks for that epoch only once EndTxn has shown that it is not fenced, because Kafka lets even a fenced
//!    producer's InitProducerId abort the transaction of its successor.

use kafka_protocol::ResponseError as Code;

use super::{CommitError, Scope, TransactionError};
use crate::{Error, ProduceError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::producer) enum Protocol {
    /// The producer tells the coordinator of each partition and group.
    Older,
    /// The brokers do that, and each transaction has an epoch of its own.
    Kip890,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::producer) struct Identity {
    pub producer_id: i64,
    pub epoch: i16,
    pub protocol: Protocol,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// InitProducerId: for a first epoch, or for the one after this.
    Identify(Option<Identity>),
    End {
        identity: Identity,
        commit: bool,
    },
}

pub(super) struct Lifecycle {
    phase: Phase,
    /// How many requests of this epoch may have taken effect unseen, or may yet.
    unanswered: u64,
    /// Whether the batches of this epoch left loose ends.
    is_spoiled: bool,
    /// Of the last transaction, unless it is still committing.
    outcome: Result<(), CommitError>,
}

enum Phase {
    Identifying(Option<Identity>),
    Ready(Identity),
    Open(Identity, SentOffsets),
    /// With the count of unanswered requests from before the first attempt.
    Committing(Identity, u64),
    Aborting(Identity),
    Dead(TransactionError),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SentOffsets {
    None,
    /// A call has begun and has not succeeded. It may have been cancelled.
    Partly,
    Wholly,
    /// A later call cannot make up for one that was cancelled.
    Lost,
}

impl Default for Lifecycle {
    fn default() -> Lifecycle {
        let outcome = failed(ProduceError::Invalid("no transaction has begun"));
        Lifecycle { phase: Phase::Identifying(None), unanswered: 0, is_spoiled: false, outcome }
    }
}

/// The caller's side.
impl Lifecycle {
    pub fn is_unused(&self) -> bool {
        matches!(self.phase, Phase::Identifying(None))
    }

    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open(..))
    }

    /// There must be no step left to take.
    pub fn begin(&mut self) -> Identity {
        let Phase::Ready(identity) = self.phase else { unreachable!("the last transaction has ended") };
        self.phase = Phase::Open(identity, SentOffsets::None);
        identity
    }

    pub fn begin_offsets(&mut self) {
        if let Phase::Open(_, sent) = &mut self.phase {
            *sent = if sent.is_whole() { SentOffsets::Partly } else { SentOffsets::Lost };
        }
    }

    pub fn end_offsets(&mut self) {
        if let Phase::Open(_, sent @ SentOffsets::Partly) = &mut self.phase {
            *sent = SentOffsets::Wholly;
        }
    }

    /// Every batch must have been acknowledged or have failed, here and in [`Lifecycle::abort`].
    pub fn commit(&mut self, remains: &Scope) {
        let is_whole = matches!(self.phase, Phase::Open(_, sent) if sent.is_whole());
        let cancelled = (!is_whole).then_some(ProduceError::Invalid("a call to send_offsets was cancelled"));
        self.end(remains, remains.failure.clone().or(cancelled).map_or(Ok(()), failed));
    }

    pub fn abort(&mut self, remains: &Scope) {
        self.end(remains, failed(ProduceError::Aborted));
    }

    fn end(&mut self, remains: &Scope, outcome: Result<(), CommitError>) {
        let Phase::Open(identity, sent) = self.phase else { unreachable!("a transaction ends once") };
        self.is_spoiled = remains.has_loose_ends;
        self.phase = match outcome {
            _ if !remains.has_batches && sent == SentOffsets::None => Phase::Ready(identity),
            Ok(()) => Phase::Committing(identity, self.unanswered),
            Err(_) => Phase::Aborting(identity),
        };
        self.outcome = outcome;
    }

    /// What to tell the caller of the last transaction, once the steps have been taken or given up on.
    pub fn verdict(&mut self, settled: Result<(), TransactionError>) -> Result<(), CommitError> {
        match (&self.phase, settled, &mut self.outcome) {
            (&Phase::Committing(_, before), Err(cause), _) if self.unanswered > before => {
                return Err(CommitError::Unknown(cause));
            }
            (&Phase::Committing(identity, _), Err(cause), outcome) => {
                *outcome = Err(CommitError::Failed(cause));
                self.phase = Phase::Aborting(identity);
            }
            (Phase::Dead(fatal), _, Err(CommitError::Failed(cause) | CommitError::Unknown(cause))) => {
                *cause = fatal.clone();
            }
            _ => {}
        }
        self.outcome.clone()
    }
}

/// The coordinator's side.
impl Lifecycle {
    pub fn next_step(&self) -> Result<Option<Step>, TransactionError> {
        Ok(match self.phase {
            Phase::Identifying(current) => Some(Step::Identify(current)),
            Phase::Committing(identity, _) => Some(Step::End { identity, commit: true }),
            Phase::Aborting(identity) => Some(Step::End { identity, commit: false }),
            Phase::Ready(_) | Phase::Open(..) => None,
            Phase::Dead(ref fatal) => return Err(fatal.clone()),
        })
    }

    pub fn on_request(&mut self) {
        self.unanswered += 1;
    }

    pub fn on_reply(&mut self, error: Option<&Error>) {
        self.unanswered -= u64::from(!error.is_some_and(leaves_doubt));
    }

    /// Takes in how an attempt at the step ended. Returns the error if the step is worth another.
    pub fn on_outcome(&mut self, outcome: Result<Identity, Error>) -> Result<(), Error> {
        self.phase = match outcome {
            Ok(identity) => self.after_success(identity),
            Err(error) if error.is_retriable() => return Err(error),
            Err(error) => self.after_refusal(error),
        };
        Ok(())
    }

    fn after_success(&mut self, identity: Identity) -> Phase {
        let keeps_epoch = identity.protocol == Protocol::Older && !matches!(self.phase, Phase::Identifying(_));
        if keeps_epoch && (self.is_spoiled || self.unanswered > 0) {
            return Phase::Identifying(Some(identity));
        }
        self.unanswered = 0;
        Phase::Ready(identity)
    }

    fn after_refusal(&mut self, error: Error) -> Phase {
        if let Phase::Committing(_, before) = self.phase {
            let verdict = if self.unanswered > before { CommitError::Unknown } else { CommitError::Failed };
            self.outcome = Err(verdict(TransactionError::Abortable(error.clone().into())));
        }
        match (&self.phase, error.code()) {
            (_, Some(Code::ProducerFenced | Code::InvalidProducerEpoch)) => Phase::Dead(TransactionError::Fenced),
            (&Phase::Committing(identity, _), _) => Phase::Aborting(identity),
            // The coordinator has nothing to abort: it never heard of the transaction, or has ended it.
            (&Phase::Aborting(identity), Some(Code::InvalidTxnState)) => Phase::Identifying(Some(identity)),
            _ => Phase::Dead(TransactionError::Refused(error)),
        }
    }
}

impl SentOffsets {
    fn is_whole(self) -> bool {
        matches!(self, SentOffsets::None | SentOffsets::Wholly)
    }
}

fn failed(cause: ProduceError) -> Result<(), CommitError> {
    Err(CommitError::Failed(TransactionError::Abortable(cause)))
}

/// Whether a request that ended so may have taken effect. Even NOT_COORDINATOR may follow the write.
pub(in crate::producer) fn leaves_doubt(error: &Error) -> bool {
    match error.code() {
        Some(Code::ConcurrentTransactions | Code::CoordinatorLoadInProgress) => false,
        Some(Code::UnknownServerError | Code::Unknown(_)) | None => true,
        Some(code) => code.is_retriable(),
    }
}
