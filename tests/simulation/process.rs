//! A process: a tokio runtime of its own, which runs only when it is stepped and whose clock moves only then.

use std::cell::RefCell;
use std::panic;
use std::sync::{Once, mpsc};
use std::time::Duration;

use futures::FutureExt;
use tokio::runtime::event_loop::LocalEventLoop;
use tokio::runtime::{Builder, LocalOptions, RngSeed};

/// Tasks that run between two looks at the timers, as in tokio's own loop.
const BATCH: usize = 61;
/// Only code that spins without ever waiting polls this many tasks in one millisecond.
const MAX_POLLS_PER_STEP: usize = 1_000_000;

thread_local! {
    static FIRST_PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Has panics noted for [`take_panic`]. Tokio catches those of tasks, where a real node would abort.
pub fn note_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let show = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            FIRST_PANIC.with_borrow_mut(|first| _ = first.get_or_insert_with(|| panic.to_string().replace('\n', " ")));
            show(panic);
        }));
    });
}

/// The first on this thread.
pub fn take_panic() -> Option<String> {
    FIRST_PANIC.take()
}

/// Dropping it is `kill -9`.
pub struct Process {
    runtime: Option<LocalEventLoop>,
    /// The world's time at its last step.
    clock: Duration,
    _clock_brake: mpsc::Sender<()>,
}

impl Process {
    pub fn spawn(now: Duration, seed: u64, main: impl Future<Output = ()> + 'static) -> Process {
        let runtime = Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .rng_seed(RngSeed::from_bytes(&seed.to_le_bytes()))
            .build_local_event_loop(LocalOptions::default())
            .expect("it needs nothing of the system");
        // An idle runtime would skip ahead to its next timer, unless a blocking task is running.
        let (_clock_brake, released) = mpsc::channel();
        runtime.handle().spawn_blocking(move || released.recv());
        runtime.spawn_local(main);
        Process { runtime: Some(runtime), clock: now, _clock_brake }
    }

    /// When it next has something to do, unless it is woken before.
    pub fn due(&self) -> Option<Duration> {
        Some(self.clock + self.runtime.as_ref()?.next_sleep()?)
    }

    /// Brings its clock up to `now`, and runs its tasks until all of them wait. Says whether any ran.
    pub fn step(&mut self, now: Duration) -> bool {
        let runtime = self.runtime.as_mut().expect("taken only on drop");
        let elapsed = now - std::mem::replace(&mut self.clock, now);
        let (mut polls, _) = runtime.tick_with(BATCH, || tokio::time::advance(elapsed).now_or_never());
        while runtime.next_sleep() == Some(Duration::ZERO) {
            polls += runtime.tick(BATCH);
            assert!(polls < MAX_POLLS_PER_STEP, "a task spins, and simulated time cannot go on");
        }
        polls > 0
    }

    /// Calls `look` with the process's clock as tokio's.
    pub fn enter<T>(&self, look: impl FnOnce() -> T) -> T {
        let _context = self.runtime.as_ref().map(LocalEventLoop::enter);
        look()
    }
}

impl Drop for Process {
    /// A plain drop is refused within another runtime, which is where a scenario kills from.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
