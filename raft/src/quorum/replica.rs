//! This node's copy of the replicated state, and the channels on which it announces changes.

use std::sync::Arc;

use logboom_storage::codec::DecodeError;
use openraft::LogIdOptionExt;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};

use super::outbox::Outbox;
use super::state::{Replayed, State};
use super::types::{Entry, LogId};
use crate::cluster::Record;
use crate::{Image, NodeId};

pub struct Replica {
    /// Locked before `outbox`, where both are.
    pub state: RwLock<State>,
    pub outbox: Mutex<Outbox>,
    pub images: watch::Sender<Arc<Image>>,
    pub coordination_changes: watch::Sender<()>,
    pub applied: watch::Sender<Option<LogId>>,
    pub snapshot_due: Notify,
}

impl Replica {
    pub fn new(node: NodeId, state: State) -> Replica {
        let replica = Replica {
            state: RwLock::default(),
            outbox: Mutex::new(Outbox::new(node)),
            images: watch::Sender::default(),
            coordination_changes: watch::Sender::default(),
            applied: watch::Sender::default(),
            snapshot_due: Notify::new(),
        };
        replica.replace(state);
        replica
    }

    pub fn replay(&self, entry: Entry) -> Result<Replayed, DecodeError> {
        let replayed = self.state.write().replay(entry)?;
        match &replayed {
            Replayed::Raft | Replayed::Stale => self.announce(false, false),
            Replayed::Cluster(records) => {
                self.announce(true, records.iter().any(|record| matches!(record, Record::TopicDeleted { .. })));
            }
            Replayed::Coordination { .. } => self.announce(false, true),
        }
        Ok(replayed)
    }

    /// Jumps to a snapshot.
    pub fn replace(&self, state: State) {
        let old = std::mem::replace(&mut *self.state.write(), state);
        self.announce(true, true);
        drop(old);
    }

    pub fn image(&self) -> Arc<Image> {
        self.images.borrow().clone()
    }

    /// The number of entries replayed.
    pub fn applied_end(&self) -> u64 {
        self.applied.borrow().next_index()
    }

    /// The outbox hears first, so that whoever learns from an image that it owns a slot can write to it at once.
    fn announce(&self, image_changed: bool, coordination_changed: bool) {
        let (image, applied, settled) = {
            let state = self.state.read();
            let settled = self.outbox.lock().settle(&state);
            (image_changed.then(|| state.image.clone()), state.applied, settled)
        };
        if let Some(image) = image {
            self.images.send_replace(Arc::new(image));
        }
        if coordination_changed {
            self.coordination_changes.send_replace(());
        }
        self.applied.send_replace(applied);
        for (writer, outcome) in settled {
            writer.send(outcome).ok();
        }
    }
}
