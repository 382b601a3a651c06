//! What is sent.

use std::borrow::Cow;

use logboom_storage::Content;

use crate::Header;

/// A record borrows its parts, since sending copies them anyway. An interceptor may replace them with its own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProducerRecord<'a> {
    pub topic: Cow<'a, str>,
    /// With `None` the partitioner chooses.
    pub partition: Option<i32>,
    /// In milliseconds since 1970. With `None` it is the time of the send.
    pub timestamp: Option<i64>,
    pub key: Option<Cow<'a, [u8]>>,
    /// `None` is a tombstone.
    pub value: Option<Cow<'a, [u8]>>,
    pub headers: Cow<'a, [Header]>,
}

impl<'a> ProducerRecord<'a> {
    #[inline]
    pub fn to(topic: &'a str) -> Self {
        ProducerRecord { topic: topic.into(), ..ProducerRecord::default() }
    }

    pub fn partition(self, partition: i32) -> Self {
        ProducerRecord { partition: Some(partition), ..self }
    }

    pub fn timestamp(self, timestamp: i64) -> Self {
        ProducerRecord { timestamp: Some(timestamp), ..self }
    }

    pub fn key(self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        ProducerRecord { key: Some(key.as_ref().into()), ..self }
    }

    pub fn value(self, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        ProducerRecord { value: Some(value.as_ref().into()), ..self }
    }

    pub fn headers(self, headers: &'a [Header]) -> Self {
        ProducerRecord { headers: headers.into(), ..self }
    }

    pub(super) fn content(&self) -> Content<'_, impl Iterator<Item = (&[u8], Option<&[u8]>)> + Clone> {
        let headers = self.headers.iter().map(|header| (&header.key[..], header.value.as_deref()));
        Content::new(self.key.as_deref(), self.value.as_deref(), headers)
    }
}
