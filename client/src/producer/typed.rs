//! Sending keys and values that are not bytes yet.

use std::borrow::Cow;

use super::{Delivery, ProduceError, Producer, ProducerRecord};
use crate::Serializer;

/// A producer with serializers, and buffers for them. Each task takes its own from [`Producer::with_serializers`].
pub struct TypedProducer<K, V> {
    producer: Producer,
    keys: Buffered<K>,
    values: Buffered<V>,
}

struct Buffered<S>(S, Vec<u8>);

impl<K: Serializer, V: Serializer> TypedProducer<K, V> {
    pub(super) fn new(producer: Producer, keys: K, values: V) -> Self {
        TypedProducer { producer, keys: Buffered(keys, Vec::new()), values: Buffered(values, Vec::new()) }
    }

    /// Sends `record` with this key and value in place of its own.
    pub async fn send(
        &mut self,
        record: ProducerRecord<'_>,
        key: Option<&K::Item>,
        value: Option<&V::Item>,
    ) -> Result<Delivery, ProduceError> {
        let key = key.map(|key| self.keys.serialize(&record.topic, key)).transpose()?;
        let value = value.map(|value| self.values.serialize(&record.topic, value)).transpose()?;
        self.producer.send(ProducerRecord { key, value, ..record }).await
    }
}

impl<S: Serializer> Buffered<S> {
    fn serialize(&mut self, topic: &str, item: &S::Item) -> Result<Cow<'_, [u8]>, ProduceError> {
        let Buffered(serializer, buffer) = self;
        buffer.clear();
        serializer.serialize(topic, item, buffer).map_err(|error| ProduceError::Serialization(error.to_string()))?;
        Ok(Cow::Borrowed(buffer))
    }
}
