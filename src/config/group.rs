//! What a group's settings come to.

use std::time::Duration;

use logboom_raft::cluster::ConfigScope;
use logboom_raft::{Image, NodeId};

/// The pace of a group that uses the consumer protocol, where the broker sets it and not the members.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ConsumerTimers {
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub assignment_interval: Duration,
}

impl ConsumerTimers {
    /// Lays what is set for the group over these, which are the node's.
    pub fn of_group(self, image: &Image, node: NodeId, group: &str) -> ConsumerTimers {
        let millis = |text: &String| text.parse().ok().map(Duration::from_millis);
        let own = |name: &str| millis(image.group_configs(group)?.get(name)?);
        let dynamic = |scope| millis(image.configs(scope)?.get("group.consumer.assignment.interval.ms")?);
        let assignment_interval = own("consumer.assignment.interval.ms")
            .or_else(|| dynamic(ConfigScope::Broker(node)))
            .or_else(|| dynamic(ConfigScope::Cluster));
        ConsumerTimers {
            session_timeout: own("consumer.session.timeout.ms").unwrap_or(self.session_timeout),
            heartbeat_interval: own("consumer.heartbeat.interval.ms").unwrap_or(self.heartbeat_interval),
            assignment_interval: assignment_interval.unwrap_or(self.assignment_interval),
        }
    }
}
