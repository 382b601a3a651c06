//! What a group's settings come to.

use std::time::Duration;

use logboom_raft::Image;

/// The pace of a group that uses the consumer protocol, where the broker sets it and not the members.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ConsumerTimers {
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
}

impl ConsumerTimers {
    /// Lays what is set for the group over these, which are the node's.
    pub fn of_group(self, image: &Image, group: &str) -> ConsumerTimers {
        let own = |name: &str| image.group_configs(group)?.get(name)?.parse().ok().map(Duration::from_millis);
        ConsumerTimers {
            session_timeout: own("consumer.session.timeout.ms").unwrap_or(self.session_timeout),
            heartbeat_interval: own("consumer.heartbeat.interval.ms").unwrap_or(self.heartbeat_interval),
        }
    }
}
