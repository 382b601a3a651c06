//! Why a call failed, and whether another attempt could succeed.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;
use logboom_storage::BatchError;

use crate::consumer::ConsumerError;
use crate::{Address, ConfigError};

/// After `Disconnected`, `TimedOut` and most retriable codes, the request may or may not have taken effect.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("no connection to {address}: {cause}")]
    Disconnected { address: Address, cause: String },
    #[error("{address} did not answer within {after:?}")]
    TimedOut { address: Address, after: Duration },
    /// What happened at each address that was tried.
    #[error("no broker can be reached: {}", causes(.0))]
    Unreachable(Vec<Error>),
    #[error("too many requests are waiting for {0}; await some replies before sending more")]
    Busy(Address),
    #[error("{address} serves no version of {api:?} that this client knows")]
    Unsupported { address: Address, api: ApiKey },
    /// A request that cannot be encoded, or a reply that makes no sense.
    #[error("protocol error: {0}")]
    Protocol(String),
    /// The broker answered with an error code.
    #[error("{code}{}", message.as_ref().map(|message| format!(": {message}")).unwrap_or_default())]
    Refused { code: ResponseError, message: Option<String> },
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Consumer(#[from] ConsumerError),
    /// A fetched batch that cannot be read.
    #[error(transparent)]
    Batch(#[from] BatchError),
    /// What a serializer or deserializer reported.
    #[error("{0}")]
    Serialization(String),
}

impl Error {
    /// Turns a reply's error code into a result.
    pub fn check(code: i16, message: Option<&StrBytes>) -> Result<(), Error> {
        match ResponseError::try_from_code(code) {
            None => Ok(()),
            Some(code) => Err(Error::Refused { code, message: message.map(StrBytes::to_string) }),
        }
    }

    /// The broker's error code, if it sent one.
    pub fn code(&self) -> Option<ResponseError> {
        if let Error::Refused { code, .. } = self { Some(*code) } else { None }
    }

    pub fn is_retriable(&self) -> bool {
        match self {
            Error::Disconnected { .. } | Error::TimedOut { .. } | Error::Busy(_) => true,
            Error::Unreachable(failures) => failures.iter().any(Error::is_retriable),
            Error::Refused { code, .. } => code.is_retriable() || *code == ResponseError::ConcurrentTransactions,
            _ => false,
        }
    }

    pub(crate) fn protocol(cause: impl std::fmt::Display) -> Error {
        Error::Protocol(format!("{cause:#}"))
    }
}

impl From<ResponseError> for Error {
    fn from(code: ResponseError) -> Error {
        Error::Refused { code, message: None }
    }
}

fn causes(failures: &[Error]) -> String {
    let causes: Vec<_> = failures.iter().map(Error::to_string).collect();
    if causes.is_empty() { "bootstrap.servers names none".to_owned() } else { causes.join("; ") }
}

/// The single entry of a reply to a request that named a single topic, partition or group.
pub(crate) fn only<T>(entries: Vec<T>) -> Result<T, Error> {
    match <[T; 1]>::try_from(entries) {
        Ok([entry]) => Ok(entry),
        Err(entries) => Err(Error::Protocol(format!("asked about one thing and heard about {}", entries.len()))),
    }
}
