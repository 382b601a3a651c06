//! What `console-consumer` and `consumer-perf-test` share.

use anyhow::Result;
use logboom_client::Consumer;
use logboom_client::env::Env;

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
#[group(required = true, multiple = false)]
pub struct TopicArgs {
    /// The topic to read
    #[arg(long, value_name = "NAME")]
    pub topic: Option<String>,
    /// Read every topic whose whole name matches this regular expression
    #[arg(long, value_name = "REGEX", alias = "whitelist")]
    include: Option<String>,
}

impl TopicArgs {
    pub fn subscribe(&self, consumer: &mut Consumer) -> Result<()> {
        Ok(match &self.include {
            Some(pattern) => consumer.subscribe_matching(pattern),
            None => consumer.subscribe(&self.topic),
        }?)
    }
}

/// A name for a group that is used once.
pub fn new_group(tool: &str) -> String {
    format!("{tool}-consumer-{}", Env::real().random.next::<u32>())
}

/// Gives the consumer's tasks a thread, so that it fetches and heartbeats while this one is busy or blocked.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    super::common::block_on_with(tokio::runtime::Builder::new_multi_thread().worker_threads(1), work)
}

/// The work is done by now, so a failure only merits a warning.
pub async fn close(consumer: Consumer) {
    if let Err(error) = consumer.close().await {
        tracing::warn!("the last commit failed, so the group will read some records again: {error}");
    }
}
