//! An async Kafka client, in three layers.
//!
//! - A [`Connection`] carries any request to one broker.
//! - A [`Client`] knows a cluster. It finds the leader or coordinator for a request, and tries again when that fails.
//! - A [`Producer`] batches records, and writes them once and in order. A [`TransactionalProducer`] writes them
//!   all or not at all, and a [`Consumer`] reads them.
//!
//! The network, the wall clock and chance all come from an [`env::Env`], so the client also runs under a simulator.
//! It needs brokers that speak the protocol of Kafka 3.0 or later.

mod address;
pub mod admin;
mod client;
pub mod config;
mod connection;
pub mod consumer;
pub mod env;
mod error;
mod header;
mod metadata;
mod offsets;
mod pool;
pub mod producer;
pub mod serialization;
mod tcp;

pub use address::{Address, BadAddress};
pub use admin::{Admin, NewTopic};
pub use client::{Client, Leader};
pub use config::{ClientConfig, Config, ConfigError, nearest};
pub use connection::Connection;
pub use consumer::{Consumer, ConsumerConfig};
pub use error::Error;
pub use header::Header;
pub use logboom_storage::Compression;
pub use metadata::{Metadata, Partition, Topic, TopicPartition, Topics};
pub use offsets::{Committed, Isolation, ListedOffset, Member, Position};
pub use producer::{
    Acks, CommitError, ProduceError, Producer, ProducerConfig, ProducerRecord, Transaction, TransactionError,
    TransactionalProducer,
};
pub use serialization::{Deserializer, Serializer};

use kafka_protocol::protocol::StrBytes;

/// Copies text into one of the protocol's string types.
pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

/// Replies say -1 for a number that is not known.
fn known<N: PartialOrd + Default>(number: N) -> Option<N> {
    (number >= N::default()).then_some(number)
}
