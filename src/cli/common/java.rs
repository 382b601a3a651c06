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

/// The exception's class, then its [`message`].
pub fn exception(error: &Error) -> String {
    match stock(error) {
        Some((class, _)) => format!("org.apache.kafka.common.errors.{class}Exception: {}", message(error)),
        None => error.to_string(),
    }
}

fn stock(error: &Error) -> Option<(&'static str, &'static str)> {
    Some(match error.code()? {
        ResponseError::UnknownTopicOrPartition => {
            ("UnknownTopicOrPartition", "This server does not host this topic-partition.")
        }
        ResponseError::InvalidGroupId => ("InvalidGroupId", "The group id is invalid."),
        ResponseError::NonEmptyGroup => ("GroupNotEmpty", "The group is not empty."),
        ResponseError::GroupIdNotFound => ("GroupIdNotFound", "The group id does not exist."),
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
