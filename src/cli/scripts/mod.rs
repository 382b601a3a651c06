//! Kafka's `bin/`: links under its scripts' names, and the two scripts that start and stop a node.

mod installation;
mod link;
mod start;
mod stop;

pub use link::Link;
pub use start::ServerStart;
pub use stop::ServerStop;
