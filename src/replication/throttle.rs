//! Kafka's replication throttles. They slow the catch-up lane, for the replicas that a topic lists, and only while
//! the follower is outside the ISR. So they never hold up a producer.
//!
//! A broker has one budget for all that it sends, and one for all that it receives. A follower cannot stop reading a
//! lane that other partitions share, so when it has overspent it asks its leaders to hold the listed ones back.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use logboom_raft::{Image, NodeId};
use logboom_storage::PartitionId;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use super::link::Link;
use super::message::Answer;
use super::{Replica, Replicas};
use crate::config::Config;
use crate::peer::channel::Outbox;

/// How often what is held back looks again. The rate may have changed meanwhile, so it does not sleep off its debt.
pub const POLL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Throttles {
    sending: Mutex<Option<Budget>>,
    receiving: Mutex<Option<Budget>>,
}

/// A push is paid for afterwards, so the balance may be negative.
struct Budget {
    bytes_per_second: f64,
    balance: f64,
    as_of: Instant,
}

impl Budget {
    /// Says whether the budget is overdrawn.
    fn spend(&mut self, bytes: usize, now: Instant) -> bool {
        let earned = self.bytes_per_second * (now - std::mem::replace(&mut self.as_of, now)).as_secs_f64();
        // Enough is saved to make up for polling, and no more.
        let most = self.bytes_per_second * 2.0 * POLL.as_secs_f64();
        self.balance = (self.balance + earned).min(most) - bytes as f64;
        self.balance < 0.0
    }
}

fn spend(budget: &Mutex<Option<Budget>>, bytes: usize) -> bool {
    budget.lock().as_mut().is_some_and(|budget| budget.spend(bytes, Instant::now()))
}

impl Throttles {
    pub fn configure(&self, config: &Config, image: &Image) {
        let budgets = [
            (&self.sending, "leader.replication.throttled.rate"),
            (&self.receiving, "follower.replication.throttled.rate"),
        ];
        for (budget, name) in budgets {
            let (rate, mut budget) = (config.current::<i64>(image, name), budget.lock());
            let (balance, as_of) = budget.as_ref().map_or((0.0, Instant::now()), |old| (old.balance, old.as_of));
            *budget = (rate < i64::MAX).then_some(Budget { bytes_per_second: rate as f64, balance, as_of });
        }
    }
}

/// Which throttles apply to a leader's next push to one follower.
pub struct Sending<'a> {
    budget: Option<&'a Mutex<Option<Budget>>>,
    follower_has_overspent: bool,
}

impl<'a> Sending<'a> {
    pub fn of(replicas: &'a Replicas, replica: &Arc<Replica>, index: i32, follower: NodeId, link: &Link) -> Self {
        let is_in_sync = replica.lead(|leader, _| leader.is_in_sync(follower)) == Some(true);
        let settings = replica.settings().filter(|_| !is_in_sync);
        let here = settings.as_ref().is_some_and(|it| it.throttled_leaders.contains(index, replicas.config.node));
        let there = settings.is_some_and(|it| it.throttled_followers.contains(index, follower));
        Sending {
            budget: here.then_some(&replicas.throttles.sending),
            follower_has_overspent: there && link.is_throttled(),
        }
    }

    pub fn must_wait(&self) -> bool {
        self.follower_has_overspent || self.budget.is_some_and(|budget| spend(budget, 0))
    }

    pub fn count(&self, bytes: usize) {
        if let Some(budget) = self.budget {
            spend(budget, bytes);
        }
    }
}

/// A follower's side, for one lane.
pub struct Receiving<'a> {
    pub replicas: &'a Replicas,
    pub images: watch::Receiver<Arc<Image>>,
    pub outbox: &'a Outbox,
    pub overspent: Notify,
}

impl Receiving<'_> {
    /// Call it before the push is answered, so that the leader hears of it before it sends the next.
    pub fn count(&self, id: PartitionId, bytes: usize) {
        let (budget, me) = (&self.replicas.throttles.receiving, self.replicas.config.node);
        if bytes == 0 || budget.lock().is_none() {
            return;
        }
        let is_in_sync = self.images.borrow().partition(id).is_some_and(|state| state.isr.contains(&me));
        let settings = self.replicas.get(id).and_then(|replica| replica.settings()).filter(|_| !is_in_sync);
        if settings.is_some_and(|it| it.throttled_followers.contains(id.index, me)) && spend(budget, bytes) {
            self.outbox.send(&Answer::Throttled(true), &Bytes::new());
            self.overspent.notify_one();
        }
    }

    /// Tells the leader each time that it may go on.
    pub async fn release(&self) -> std::io::Error {
        loop {
            self.overspent.notified().await;
            while spend(&self.replicas.throttles.receiving, 0) {
                sleep(POLL).await;
            }
            self.outbox.send(&Answer::Throttled(false), &Bytes::new());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_polled_budget_keeps_its_rate_and_saves_little_while_idle() {
        let start = Instant::now();
        let mut budget = Budget { bytes_per_second: 1000.0, balance: 0.0, as_of: start };
        for (polls, push) in [(0..1000, 30), (5000..6000, 4000)] {
            let mut sent: usize = 0;
            for now in polls.map(|poll| start + POLL * poll) {
                while !budget.spend(0, now) {
                    budget.spend(push, now);
                    sent += push;
                }
            }
            assert!(sent.abs_diff(100_000) <= push + 200, "{sent} bytes were sent in 100 s");
        }
    }
}
