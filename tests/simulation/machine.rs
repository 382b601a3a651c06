//! One node's machine: its disk, its wall clock, and the process that runs there at present.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use logboom::{Config, Inspector, Node, Platform};
use logboom_client::env::{Clock, Env};
use logboom_storage::disk::SimDisk;
use tokio::sync::Notify;

use crate::process::Process;
use crate::trace::Trace;

/// The wall clocks start here, in 2026.
const EPOCH_MS: i64 = 1_770_000_000_000;

pub struct Machine {
    pub disk: SimDisk,
    pub clock: Arc<WallClock>,
    pub running: Option<Running>,
    /// It is started then, unless a fault keeps it down.
    pub starts_at: Duration,
    /// How many more times its process may exit with an error, because of what was done to its disk.
    pub excuses: u32,
    /// Whether a fault may have cost it writes that it had not synced.
    pub has_lost_writes: bool,
}

pub struct WallClock {
    pub time: Trace,
    pub skew_ms: i64,
    pub jump_ms: AtomicI64,
}

impl Clock for WallClock {
    fn unix_millis(&self) -> i64 {
        EPOCH_MS + self.time.now().as_millis() as i64 + self.skew_ms + self.jump_ms.load(Relaxed)
    }
}

/// What `logboom serve` does, from its start to its exit.
pub struct Running {
    pub process: Process,
    pub life: Rc<Life>,
}

#[derive(Default)]
pub struct Life {
    /// Set once the node serves.
    pub inspector: RefCell<Option<Inspector>>,
    pub exit: RefCell<Option<anyhow::Result<()>>>,
    stopping: Cell<bool>,
    sigterm: Notify,
}

impl Running {
    pub fn start(now: Duration, config: Config, env: Env, disk: SimDisk) -> Running {
        let life = Rc::new(Life::default());
        let process = Process::spawn(now, env.random.next(), {
            let life = life.clone();
            async move {
                let platform = Platform { env, disk: Arc::new(disk), control: tokio::runtime::Handle::current() };
                let exit = life.serve(config, platform).await;
                life.exit.replace(Some(exit));
            }
        });
        Running { process, life }
    }
}

impl Life {
    async fn serve(&self, config: Config, platform: Platform) -> anyhow::Result<()> {
        let mut sigterm = pin!(self.sigterm.notified());
        let node = tokio::select! {
            biased;
            () = &mut sigterm => return Ok(()),
            node = Node::start(config, platform) => node?,
        };
        self.inspector.replace(Some(node.inspector()));
        node.run_until(sigterm).await
    }

    pub fn terminate(&self) {
        self.stopping.set(true);
        self.sigterm.notify_one();
    }

    pub fn is_serving(&self) -> bool {
        self.inspector.borrow().is_some() && !self.stopping.get()
    }
}
