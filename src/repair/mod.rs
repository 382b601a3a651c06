//! Keeps this broker's copies whole, with no operator.
//!
//! Damage is met by a reader, by recovery or by the [`scrub`], which reads everything slowly so as to be first. Each
//! makes the segment a suspect. The [`mender`] inspects suspects, and fills their holes with [`copies`] from the other
//! replicas. Meanwhile the replica keeps its role, and only a read of the hole itself fails.
//!
//! A log that recovery had to cut short is not mended here. It leaves the ISR and catches up, like any that is behind.

pub mod copies;
mod mender;
mod scrub;

use std::sync::Arc;

pub use scrub::ScrubPace;

use crate::broker::Broker;
use crate::peer::control::Caller;

/// `caller` must be one of their own, so that no heartbeat queues behind a copy.
pub fn spawn(broker: &Arc<Broker>, caller: Caller) {
    tokio::spawn(scrub::run(broker.clone()));
    tokio::spawn(mender::Mender::new(broker.clone(), caller).run());
}
