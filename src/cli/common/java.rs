//! Where Java shows through in the output of Kafka's tools. Scripts look for these words.

use kafka_protocol::ResponseError;
use logboom_client::Error;

/// What an exception says: the broker's own words if it sent some, or else the stock ones for the code.
pub fn message(error: &Error) -> String {
    match (error, stock(error)) {
        (Error::Refused { message: Some(message), .. }, _) if !message.is_empty() => message.clone(),
        (_, Some((_, message))) => message.to_owned(),
        _ => error.to_string(),
    }
}

/// The exception's [`class`], then its [`message`].
pub fn exception(error: &Error) -> String {
    class(error).map_or_else(|| error.to_string(), |class| format!("{class}: {}", message(error)))
}

pub fn class(error: &Error) -> Option<String> {
    stock(error).map(|(class, _)| format!("org.apache.kafka.common.errors.{class}Exception"))
}

fn stock(error: &Error) -> Option<(&'static str, &'static str)> {
    use ResponseError::*;
    Some(match error.code()? {
        UnknownTopicOrPartition => ("UnknownTopicOrPartition", "This server does not host this topic-partition."),
        InvalidTopicException => ("InvalidTopic", "The request attempted to perform an operation on an invalid topic."),
        InvalidGroupId => ("InvalidGroupId", "The group id is invalid."),
        NonEmptyGroup => ("GroupNotEmpty", "The group is not empty."),
        GroupIdNotFound => ("GroupIdNotFound", "The group id does not exist."),
        GroupSubscribedToTopic => (
            "GroupSubscribedToTopic",
            "Deleting offsets of a topic is forbidden while the consumer group is actively subscribed to it.",
        ),
        OffsetOutOfRange => {
            ("OffsetOutOfRange", "The requested offset is not within the range of offsets maintained by the server.")
        }
        PolicyViolation => ("PolicyViolation", "Request parameters do not satisfy the configured policy."),
        KafkaStorageError => ("KafkaStorage", "Disk error when trying to access log file on the disk."),
        PreferredLeaderNotAvailable => ("PreferredLeaderNotAvailable", "The preferred leader was not available."),
        EligibleLeadersNotAvailable => {
            ("EligibleLeadersNotAvailable", "Eligible topic partition leaders are not available.")
        }
        TransactionalIdNotFound => ("TransactionalIdNotFound", "The transactionalId could not be found."),
        _ => return None,
    })
}

/// Sorts items as a `HashMap` with string keys would list them, had they been put in it in this order.
pub fn sort_as_hash_map<T>(items: &mut [T], key: impl Fn(&T) -> &str) {
    let buckets = (items.len() * 4).div_ceil(3).next_power_of_two().max(16);
    items.sort_by_key(|item| {
        let hash = key(item).encode_utf16().fold(0_u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
        (hash ^ hash >> 16) as usize % buckets
    });
}
