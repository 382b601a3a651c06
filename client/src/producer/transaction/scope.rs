//! The open transaction, as the batches see it.

use super::{Identity, Protocol};
use crate::ProduceError;

#[derive(Clone, Debug)]
pub(in crate::producer) struct Scope {
    pub identity: Identity,
    /// The first thing that went wrong. From then on no new batch is sent.
    pub failure: Option<ProduceError>,
    pub has_batches: bool,
    /// Whether a batch failed, which may leave a hole in a sequence, or a request may still be on its way.
    pub has_loose_ends: bool,
}

impl Scope {
    pub fn new(identity: Identity) -> Scope {
        Scope { identity, failure: None, has_batches: false, has_loose_ends: false }
    }

    /// Returns the first failure.
    pub fn fail(&mut self, error: ProduceError) -> &ProduceError {
        self.failure.get_or_insert(error)
    }

    /// Whether the coordinator must hear of a partition before its first batch is sent.
    pub fn enlists(&self) -> bool {
        self.identity.protocol == Protocol::Older
    }
}
