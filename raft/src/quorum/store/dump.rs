//! The log's entries in words, for `dump-log`.

use logboom_storage::codec::{self, DecodeError};
use openraft::EntryPayload;

use super::FORMAT;
use crate::cluster::Record;
use crate::coordination::CoordinationRecord;
use crate::quorum::types::{Change, Entry, Proposal};

/// `value` is that of a record in one of the log's segments. The wording is for people, and may change.
pub fn describe_entry(value: &[u8]) -> Result<String, DecodeError> {
    Ok(match codec::unseal::<Entry>(FORMAT, value)?.payload {
        EntryPayload::Blank => "a new leader".to_owned(),
        EntryPayload::Membership(members) => format!("members: {members}"),
        EntryPayload::Normal(Proposal { change: Change::Cluster { version, records }, .. }) => {
            format!("cluster version {version}: {:?}", codec::decode::<Vec<Record>>(&records)?)
        }
        EntryPayload::Normal(Proposal { change: Change::Coordination(writes), .. }) => {
            let writes = writes.iter().map(|write| {
                Ok(format!("slot {}: {:?}", write.slot, codec::decode::<Vec<CoordinationRecord>>(&write.records)?))
            });
            writes.collect::<Result<Vec<_>, DecodeError>>()?.join("; ")
        }
    })
}
