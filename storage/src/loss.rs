//! What recovery owns up to.

use serde::{Deserialize, Serialize};

use crate::{LogEnd, PartitionId};

/// A log that may lack records which it once reported as stored. Its replica must not lead as if it were complete.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    pub partition: PartitionId,
    pub kind: LossKind,
    /// Where the log ends now.
    pub end: LogEnd,
}

/// From the least to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LossKind {
    /// The journal's last frame was bad. Most likely the power failed while it was written, and nothing is lost. But a
    /// frame that was acknowledged and has rotted since looks the same.
    Torn,
    /// A buffered log did not stop cleanly, so its last writes may never have reached the disk.
    Unsynced,
    /// Synced data that the checkpoint does not describe is corrupt or missing, and the log was cut back to its last good batch.
    Damaged,
}
