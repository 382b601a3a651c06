//! What the cluster tests and the simulation share: a workload, and a checker for what it saw.

mod history;
mod register;
mod workload;

use std::time::Duration;

pub use history::{Violation, check_replica};
use logboom_client::Options;
pub use workload::{Role, Workload, read_all};

/// A client that notices a failure quickly and never gives up. The test around it sets the bound.
pub fn prompt() -> Options {
    Options {
        connect_timeout: Duration::from_secs(1),
        request_timeout: Duration::from_secs(2),
        retry_for: Duration::MAX,
        max_backoff: Duration::from_millis(40),
    }
}

/// Repeats `probe` until it returns something.
pub async fn poll<T>(mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    loop {
        match probe().await {
            Some(found) => return found,
            None => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}
