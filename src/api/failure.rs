//! Why one item of a request failed: Kafka's code for the client, and a sentence for its user.

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use logboom_raft::cluster::Refusal;

use crate::groups;

/// Error messages are among the strings that older versions of the protocol cannot make longer than 32 KiB, and they
/// often quote the request.
const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Clone, Debug)]
pub struct Failure {
    pub code: ResponseError,
    pub message: Option<StrBytes>,
}

impl Failure {
    pub fn new(code: ResponseError, message: impl ToString) -> Failure {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Failure { code, message: Some(message.into()) }
    }

    /// The two fields that a reply has for an outcome.
    pub fn fields<T>(outcome: &Result<T, Failure>) -> (i16, Option<StrBytes>) {
        outcome.as_ref().map_or_else(|failure| (failure.code.code(), failure.message.clone()), |_| (0, None))
    }
}

impl From<ResponseError> for Failure {
    fn from(code: ResponseError) -> Failure {
        Failure { code, message: None }
    }
}

impl From<groups::Refusal> for Failure {
    fn from(groups::Refusal { error, why }: groups::Refusal) -> Failure {
        why.map_or(error.into(), |why| Failure::new(error, why))
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Failure {
        let code = match refusal {
            Refusal::Stale => ResponseError::RequestTimedOut,
            Refusal::TopicExists(_) => ResponseError::TopicAlreadyExists,
            Refusal::UnknownTopic => ResponseError::UnknownTopicOrPartition,
            Refusal::InvalidTopic(_) => ResponseError::InvalidTopicException,
            Refusal::InvalidPartitions(_) => ResponseError::InvalidPartitions,
            Refusal::InvalidReplicationFactor(_) => ResponseError::InvalidReplicationFactor,
            Refusal::InvalidAssignment(_) => ResponseError::InvalidReplicaAssignment,
            Refusal::TooManyPartitions | Refusal::TooLarge | Refusal::TooManyConfiguredGroups => {
                ResponseError::PolicyViolation
            }
        };
        Failure::new(code, refusal)
    }
}

/// The error code that reports `result`.
pub fn error_code<T>(result: &Result<T, ResponseError>) -> i16 {
    result.as_ref().err().map_or(0, ResponseError::code)
}

/// Clients from before PRODUCER_FENCED take INVALID_PRODUCER_EPOCH to mean the same.
pub fn fenced_for(knows_fenced: bool, error: ResponseError) -> ResponseError {
    if error == ResponseError::ProducerFenced && !knows_fenced { ResponseError::InvalidProducerEpoch } else { error }
}
