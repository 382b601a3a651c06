//! What passes between the data plane and the committer, and who wakes whom.
//!
//! Waking a thread is a system call, which a log may not make under its lock. So a log wakes only the task that polls
//! [`Events`], and that task wakes the committer once the event loop has run out of other work. A busy committer needs
//! no waking: it takes whatever has gathered when it finishes.

use std::future::poll_fn;
use std::io;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, Sleep};

use super::cache::weight;
use super::log_writer::LogWriter;
use super::{LogKey, StoreError, Suspects};
use crate::compaction::Compaction;
use crate::log::Summary;
use crate::segment::{Repair, Segment};
use crate::{Batch, LogConfig, Offset, PartitionId, Timestamp};

/// How often deferred writes go to their segments.
pub const TICK: Duration = Duration::from_millis(500);

pub enum Command {
    Create(Box<LogWriter>),
    Change(LogKey, Change),
    /// Is made only if the log has had no more than this many cuts. Dropping `done` says that it was not.
    Repair {
        key: LogKey,
        cuts: u64,
        segment: Box<Segment>,
        repair: Repair,
        done: oneshot::Sender<()>,
    },
    Tick,
    EmptyTrash,
    Checkpoint(Purpose, oneshot::Sender<()>),
    /// From the background worker.
    Checkpointed(io::Result<Vec<PathBuf>>),
    Fail(io::Error),
    /// The store was dropped without being closed.
    Abandon,
}

pub enum Change {
    Append {
        batch: Batch,
        now: Timestamp,
        keep_cached: bool,
    },
    Configure(LogConfig),
    Truncate(Offset),
    Reset(Box<Summary>),
    Trim(Offset),
    ExpireProducers {
        now: Timestamp,
        cutoff: Timestamp,
    },
    Compaction(Box<Compaction>),
    /// Ends the last segment, if it still is the one that begins here.
    Roll(Offset),
    /// Puts a durable draft in place, unless the log has had more than this many cuts. `done` says whether it did.
    Swap {
        segment: Box<Segment>,
        cuts: u64,
        done: oneshot::Sender<bool>,
    },
    Remove {
        set_aside: bool,
    },
}

#[derive(Clone, Copy)]
pub enum Purpose {
    Open,
    ForgetLosses,
    /// The last one has rotted.
    Replace,
    Close,
}

pub struct Queue {
    state: Mutex<State>,
    pub pending_bytes: AtomicUsize,
    pub released_bytes: AtomicUsize,
    max_pending_bytes: usize,
    pub suspects: Suspects,
    room: Notify,
}

#[derive(Default)]
struct State {
    commands: Vec<Command>,
    /// The logs whose stored end has advanced.
    advanced: Vec<PartitionId>,
    /// Set while the committer sleeps.
    committer: Option<Waker>,
    events: Option<Waker>,
    wants_ticks: bool,
    last_progress: Option<Instant>,
    stopped: Option<Result<(), StoreError>>,
}

fn wake_events(mut state: MutexGuard<'_, State>) {
    let events = state.events.take();
    drop(state);
    events.into_iter().for_each(Waker::wake);
}

impl Queue {
    pub fn new(max_pending_bytes: usize) -> Queue {
        Queue {
            state: Mutex::default(),
            pending_bytes: AtomicUsize::new(0),
            released_bytes: AtomicUsize::new(0),
            max_pending_bytes,
            suspects: Suspects::default(),
            room: Notify::new(),
        }
    }

    pub fn push(&self, command: Command) {
        if let Command::Change(_, Change::Append { batch, .. }) = &command {
            self.pending_bytes.fetch_add(weight(batch), Ordering::Relaxed);
        }
        let mut state = self.state.lock();
        if state.stopped.is_none() {
            state.commands.push(command);
            if state.committer.is_some() {
                wake_events(state);
            }
        }
    }

    /// Pushes and wakes the committer directly. Not for use under a log's lock.
    pub fn push_urgent(&self, command: Command) {
        self.push(command);
        self.wake_committer();
    }

    fn wake_committer(&self) {
        let committer = self.state.lock().committer.take();
        committer.into_iter().for_each(Waker::wake);
    }

    pub fn has_room(&self) -> bool {
        self.pending_bytes.load(Ordering::Relaxed) < self.max_pending_bytes
    }

    pub async fn room(&self) {
        let released = || self.released_bytes.load(Ordering::Relaxed);
        let turn = released() + self.pending_bytes.load(Ordering::Relaxed);
        loop {
            let freed = self.room.notified();
            if self.has_room() || released() >= turn {
                return;
            }
            freed.await;
        }
    }

    pub fn stalled_for(&self) -> Duration {
        self.state.lock().last_progress.map_or(Duration::ZERO, |progress| progress.elapsed())
    }

    pub fn why_stopped(&self) -> StoreError {
        let failure = self.state.lock().stopped.clone().and_then(Result::err);
        failure.unwrap_or_else(|| io::Error::other("the store has stopped").into())
    }

    // The rest is the committer's side.

    /// Swaps an empty list for the queued commands. Sleeps until there are some, if the committer is `idle`.
    pub async fn take(&self, commands: &mut Vec<Command>, idle: bool) {
        poll_fn(|context| {
            let mut state = self.state.lock();
            if idle && state.commands.is_empty() {
                (state.committer, state.last_progress) = (Some(context.waker().clone()), None);
                return Poll::Pending;
            }
            std::mem::swap(&mut state.commands, commands);
            (state.committer, state.last_progress) = (None, Some(Instant::now()));
            Poll::Ready(())
        })
        .await;
    }

    pub fn note_progress(&self) {
        self.state.lock().last_progress = Some(Instant::now());
    }

    /// Announces the logs in `advanced`, and empties it.
    pub fn announce(&self, advanced: &mut Vec<PartitionId>) {
        if !advanced.is_empty() {
            let mut state = self.state.lock();
            state.advanced.append(advanced);
            wake_events(state);
        }
    }

    pub fn release(&self, bytes: usize) {
        self.released_bytes.fetch_add(bytes, Ordering::Relaxed);
        if self.pending_bytes.fetch_sub(bytes, Ordering::Relaxed) >= self.max_pending_bytes {
            self.room.notify_waiters();
        }
    }

    pub fn set_ticking(&self, ticking: bool) {
        let mut state = self.state.lock();
        state.wants_ticks = ticking;
        wake_events(state);
    }

    pub fn stop(&self, outcome: Result<(), StoreError>) {
        let mut state = self.state.lock();
        (state.stopped, state.wants_ticks, state.last_progress) = (Some(outcome), false, None);
        state.commands.clear();
        wake_events(state);
    }
}

/// Tells of stored writes, and drives the store. One task must poll it for as long as the store is in use.
pub struct Events {
    queue: Arc<Queue>,
    next_tick: Option<Pin<Box<Sleep>>>,
}

enum Event {
    Advanced,
    Queued,
    Tick,
}

impl Events {
    pub(super) fn new(queue: Arc<Queue>) -> Events {
        Events { queue, next_tick: None }
    }

    /// Waits until some logs' `stored()` has advanced, and adds them to `advanced`. Cancelling it loses nothing.
    pub async fn next(&mut self, advanced: &mut Vec<PartitionId>) -> Result<(), StoreError> {
        loop {
            match poll_fn(|context| self.poll(context, advanced)).await? {
                Event::Advanced => return Ok(()),
                Event::Tick => self.queue.push_urgent(Command::Tick),
                Event::Queued => {
                    // Let the requests that have already arrived join this commit.
                    tokio::task::yield_now().await;
                    self.queue.wake_committer();
                }
            }
        }
    }

    fn poll(&mut self, context: &mut Context<'_>, advanced: &mut Vec<PartitionId>) -> Poll<Result<Event, StoreError>> {
        let mut state = self.queue.state.lock();
        if let Some(Err(error)) = &state.stopped {
            return Poll::Ready(Err(error.clone()));
        }
        if !state.advanced.is_empty() {
            advanced.append(&mut state.advanced);
            return Poll::Ready(Ok(Event::Advanced));
        }
        if state.committer.is_some() && !state.commands.is_empty() {
            return Poll::Ready(Ok(Event::Queued));
        }
        state.events = Some(context.waker().clone());
        if !state.wants_ticks {
            self.next_tick = None;
            return Poll::Pending;
        }
        drop(state);
        std::task::ready!(
            self.next_tick.get_or_insert_with(|| Box::pin(tokio::time::sleep(TICK))).as_mut().poll(context)
        );
        self.next_tick = None;
        Poll::Ready(Ok(Event::Tick))
    }
}
