//! What went wrong with a transaction, sorted by what the caller should do about it.

use crate::{Error, ProduceError};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TransactionError {
    /// Abort the transaction if it is still open, and do its work again in another.
    #[error("{0}; begin another transaction")]
    Abortable(ProduceError),
    /// The producer is unharmed, and its next call takes up where this one stopped.
    #[error("the transaction coordinator was not to be had within max.block.ms: {0}; try again")]
    Unavailable(Error),
    /// Give up. A new producer with the same id would in turn fence the one that took over.
    #[error(
        "this producer is fenced: another has taken over its transactional.id, or its transaction outlasted \
         transaction.timeout.ms; close it"
    )]
    Fenced,
    /// Give up. The cause says whether a new producer would fare better.
    #[error("the transaction coordinator refuses this producer: {0}; close it")]
    Refused(Error),
}

impl TransactionError {
    /// Whether every later call of this producer will fail too.
    pub fn is_fatal(&self) -> bool {
        matches!(self, TransactionError::Fenced | TransactionError::Refused(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommitError {
    /// For certain, nothing of the transaction is committed or ever will be.
    #[error("the transaction did not commit: {0}")]
    Failed(TransactionError),
    /// All of it may be committed, or none, so doing its work again could do it twice. If the cause is
    /// [`TransactionError::Unavailable`], `retry_commit` may find out. The group's committed offsets always tell.
    #[error("the transaction may or may not have committed: {0}")]
    Unknown(TransactionError),
}

impl CommitError {
    pub fn cause(&self) -> &TransactionError {
        let (CommitError::Failed(cause) | CommitError::Unknown(cause)) = self;
        cause
    }
}
