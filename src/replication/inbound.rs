//! A follower's end of a lane. It never stops reading: what it is not ready for, it drops and asks for again, and a
//! slow disk only delays the credit that it returns.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use logboom_client::env::Stream;
use logboom_raft::Image;
use logboom_storage::PartitionId;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::Replicas;
use super::message::{Action, Answer, Push, Session};
use super::throttle::Receiving;
use crate::peer::channel::{self, Outbox, Payload};

/// No batch is larger, as no request is.
const MAX_PUSH_BYTES: usize = i32::MAX as usize;
/// Far less than a lane's window, so that a leader never waits for credit that is held back.
const CREDIT_STEP_BYTES: usize = 1 << 20;

/// `images` are those whose roles `replicas` have taken up.
pub async fn follow(
    stream: Box<dyn Stream>,
    replicas: &Replicas,
    mut images: watch::Receiver<Arc<Image>>,
) -> io::Error {
    let outbox = Arc::new(Outbox::default());
    let (owed, credit_due) = (Mutex::new(0), Notify::new());
    // Sessions whose leader saw the metadata before this broker did.
    let early: Mutex<BTreeMap<PartitionId, Session>> = Mutex::default();

    let throttle = Receiving { replicas, images: images.clone(), outbox: &outbox, overspent: Notify::new() };

    let receive = |frame| {
        let (push, mut batches) = channel::decode_batches::<Push>(frame)?;
        let (partition, session, bytes) = (push.partition, push.session, batches.size());
        if matches!(push.action, Action::Append { .. }) && replicas.is_full() {
            batches.clear();
        }
        throttle.count(partition, bytes);
        let now = replicas.now();
        let known = replicas.get(partition).is_some_and(|replica| {
            replica.follow(session.leader_epoch, |follower, log| follower.receive(log, push, batches, &outbox, now))
        });
        if !known {
            early.lock().insert(partition, session);
        }
        let mut owed = owed.lock();
        *owed += bytes;
        if *owed >= CREDIT_STEP_BYTES {
            credit_due.notify_one();
        }
        Ok(())
    };
    let return_credit = async {
        loop {
            credit_due.notified().await;
            replicas.store.room().await;
            let bytes = std::mem::take(&mut *owed.lock());
            outbox.send(&Answer::Credit(bytes), &Bytes::new());
        }
    };
    let report_fullness = async {
        let mut fullness = replicas.space.fullness();
        if *fullness.borrow_and_update() {
            fullness.mark_changed();
        }
        loop {
            _ = fullness.changed().await;
            let full = *fullness.borrow_and_update();
            outbox.send(&Answer::Full(full), &Bytes::new());
        }
    };
    let report_ready = async {
        loop {
            let image = images.borrow_and_update().clone();
            let mut waiting = std::mem::take(&mut *early.lock());
            waiting.retain(|&partition, &mut session| {
                let known = replicas.get(partition).is_some_and(|replica| {
                    replica.follow(session.leader_epoch, |follower, log| follower.report_ready(log, session, &outbox))
                });
                !known && !image.was_deleted(partition.topic)
            });
            *early.lock() = waiting;
            // Roles are set before their image is published, so no change of role goes by unseen.
            _ = images.changed().await;
        }
    };
    tokio::select! {
        biased;
        error = channel::run(stream, &outbox, MAX_PUSH_BYTES, receive) => error,
        never = return_credit => never,
        never = report_fullness => never,
        never = throttle.release() => never,
        never = report_ready => never,
    }
}
