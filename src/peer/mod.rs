//! Connections between nodes. `docs/peer-protocol.md` describes the bytes.
//!
//! A connection opens with a [`handshake`], and is then a [`channel`] of checksummed messages. It serves one lane:
//! [`control`] for the quorum, or one of the two that `replication` pushes records on.

pub mod channel;
pub mod control;
pub mod handshake;
