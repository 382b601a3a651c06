//! Which replica a partition is fetched from (KIP-392). Everything else is always asked of its leader.

use std::time::Duration;

use tokio::time::Instant;

/// How long the leader must serve a partition itself after a follower has failed to. The leader cannot know that the
/// follower is out of this consumer's reach, and would otherwise send it back there for ever.
const FALLBACK: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default)]
pub(super) enum Source {
    /// Which may name a follower.
    #[default]
    Leader,
    Follower {
        broker: i32,
        until: Instant,
    },
    LeaderOnly {
        until: Instant,
    },
}

impl Source {
    pub fn after_failure(now: Instant) -> Source {
        Source::LeaderOnly { until: now + FALLBACK }
    }

    pub fn follower(self) -> Option<i32> {
        if let Source::Follower { broker, .. } = self { Some(broker) } else { None }
    }

    pub fn insists_on_leader(self) -> bool {
        matches!(self, Source::LeaderOnly { .. })
    }

    pub fn expire(&mut self, now: Instant) {
        if matches!(*self, Source::Follower { until, .. } | Source::LeaderOnly { until } if until < now) {
            *self = Source::Leader;
        }
    }

    /// A follower that has fallen out of sync goes on answering, with nothing new.
    pub fn keep_among(&mut self, in_sync: &[i32]) {
        if self.follower().is_some_and(|broker| !in_sync.contains(&broker)) {
            *self = Source::Leader;
        }
    }
}
