//! Items that a request names more than once, all of which Kafka refuses.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;

use super::failure::Failure;

pub struct Repeats<T>(BTreeSet<T>);

impl<T: Ord> Repeats<T> {
    pub fn among(items: impl IntoIterator<Item = T>) -> Repeats<T> {
        let mut seen = BTreeSet::new();
        Repeats(items.into_iter().filter_map(|item| seen.replace(item)).collect())
    }

    pub fn check(&self, item: &T) -> Result<(), Failure> {
        let repeated = || Failure::new(ResponseError::InvalidRequest, "The request names this more than once.");
        if self.0.contains(item) { Err(repeated()) } else { Ok(()) }
    }
}
