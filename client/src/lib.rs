//! An async Kafka client.

mod address;
pub mod env;
mod tcp;

pub use address::{Address, BadAddress};
