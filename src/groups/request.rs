//! What the requests of both protocols have in common.

use kafka_protocol::ResponseError;

/// Who a request says it is from.
#[derive(Clone, Copy, Debug)]
pub struct Identity<'a> {
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
}

/// Who commits offsets, and how.
#[derive(Clone, Copy, Debug)]
pub struct Committer<'a> {
    pub from: Identity<'a>,
    /// A generation or a member epoch. Tools, and consumers that choose their own partitions, name -1.
    pub epoch: i32,
    pub via: Via,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    OffsetCommit { version: i16 },
    Transaction,
}

impl Committer<'_> {
    pub(super) fn is_anonymous(&self) -> bool {
        self.epoch < 0 && self.from.member_id.is_empty() && self.from.instance_id.is_none()
    }
}

/// An error, with a sentence for the replies that have room for one.
#[derive(Debug, PartialEq, Eq)]
pub struct Refusal {
    pub error: ResponseError,
    pub why: Option<String>,
}

impl Refusal {
    pub(super) fn new(error: ResponseError, why: String) -> Refusal {
        Refusal { error, why: Some(why) }
    }
}

impl From<ResponseError> for Refusal {
    fn from(error: ResponseError) -> Refusal {
        Refusal { error, why: None }
    }
}
