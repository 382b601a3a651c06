//! The numbers by which a broker tells a repeated batch from a new one.
//!
//! For each partition a broker knows the producer's epoch, and takes that epoch's records only in sequence from 0.
//! When a sequence has a hole, the partition starts over in a later epoch, which also shuts out any stray request of
//! the old one (KIP-360).

/// A broker recognizes only a producer's last five batches.
pub(super) const MAX_IN_FLIGHT: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sequence {
    pub producer_id: i64,
    pub epoch: i16,
    /// The number of the batch's first record.
    pub first: i32,
}

impl Sequence {
    /// Numbers wrap to zero.
    pub fn after(self, records: i32) -> Sequence {
        Sequence { first: self.first.wrapping_add(records) & i32::MAX, ..self }
    }
}

/// Where a partition that starts now begins. `None` until a broker has given out a producer id.
#[derive(Default)]
pub(super) struct Origin(pub Option<Sequence>);

impl Origin {
    /// Moves to an epoch that no partition has used. When there is none left, a new id is needed.
    pub fn advance(&mut self) {
        let unspent = self.0.filter(|origin| origin.epoch < i16::MAX - 1);
        self.0 = unspent.map(|origin| Sequence { epoch: origin.epoch + 1, ..origin });
    }
}

/// One partition's sequence.
#[derive(Default)]
pub(super) struct Numbering {
    next: Option<Sequence>,
    confirmed: bool,
}

impl Numbering {
    pub fn is_ready(&self, origin: &Origin) -> bool {
        self.next.or(origin.0).is_some()
    }

    /// Whether the broker is known to hold a batch of this sequence. Until it does, Kafka accepts any number, so a
    /// second batch could be written where the first had failed (KAFKA-15591).
    pub fn is_confirmed(&self) -> bool {
        self.confirmed
    }

    pub fn take(&mut self, records: i32, origin: &Origin) -> Option<Sequence> {
        let taken = self.next.or(origin.0)?;
        self.next = Some(taken.after(records));
        Some(taken)
    }

    pub fn confirm(&mut self, written: Sequence) {
        self.confirmed |= self.continues(written);
    }

    /// Has the next new batch start over, because the one with this number may never be written.
    pub fn abandon(&mut self, hole: Sequence, origin: &mut Origin) {
        if self.continues(hole) {
            *self = Numbering::default();
            origin.advance();
        }
    }

    fn continues(&self, earlier: Sequence) -> bool {
        self.next.is_some_and(|next| (next.producer_id, next.epoch) == (earlier.producer_id, earlier.epoch))
    }
}
