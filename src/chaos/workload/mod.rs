//! Clients that keep a cluster busy, and write down all that it tells them.
//!
//! Each client plays one [`Role`] on its own connections, through the [`Env`] seams, so the same load runs on a real
//! network and under the simulator. The clients judge nothing: they only add to a [`History`](super::History).

mod actor;
mod calls;
mod groups;
mod heartbeats;
mod mix;
mod notebook;
mod operator;
mod producers;
mod readers;
pub mod records;
mod recreate;
mod replica;
mod role;
mod settle;
mod transactions;

use std::sync::Arc;
use std::time::Duration;

use actor::Actor;
pub use calls::{create, place, poll, producer_config, prompt, read_all, write};
use logboom_client::env::Env;
use logboom_client::{Address, Client, ClientConfig, Error, ProduceError, TopicPartition};
pub use mix::{CONSUMER_GROUPS, mixed_topics};
use notebook::Notebook;
use parking_lot::Mutex;
pub use role::Role;
use tokio::task::JoinSet;

use super::history::{Demand, Micros, Topic};

pub struct Workload {
    env: Env,
    /// Of every node.
    bootstrap: Vec<Address>,
    /// The longest that a client rests between steps.
    rest: Duration,
    notebook: Arc<Mutex<Notebook>>,
    clients: JoinSet<()>,
}

impl Workload {
    pub fn new(env: Env, bootstrap: Vec<Address>, rest: Duration) -> Workload {
        Workload { env, bootstrap, rest, notebook: Arc::new(Mutex::new(Notebook::new())), clients: JoinSet::new() }
    }

    /// The time on the history's clock, which starts with the workload.
    pub fn now(&self) -> Micros {
        self.notebook.lock().now()
    }

    /// Says what a topic may lose, in place of what was said before. Call it before the loss can happen.
    pub fn declare(&self, topic: Topic) {
        let topics = &mut self.notebook.lock().history.topics;
        topics.retain(|known| known.name != topic.name);
        topics.push(topic);
    }

    /// Has the producers share this many records a second, in place of resting.
    pub fn limit_rate(&self, records_per_second: u32) {
        self.notebook.lock().pace = Some(producers::Pace::new(records_per_second));
    }

    pub fn fact(&self, about: Demand, holds: bool, detail: impl Into<String>) {
        self.notebook.lock().fact(about, holds, detail.into());
    }

    /// Starts one more client, or one for each node if the role is aimed at nodes.
    pub fn add(&mut self, partition: &TopicPartition, role: Role) {
        let nodes = if role.is_aimed() { self.bootstrap.iter().cloned().map(Some).collect() } else { vec![None] };
        for node in nodes {
            let actor = self.actor(role.name(), partition, node);
            self.notebook.lock().enrol(&actor.name, &actor.partition, &role);
            self.clients.spawn(actor.run(role.clone()));
        }
    }

    /// Writes one record with `acks=all`, however long that takes. The partition is checked like any other from now on.
    pub async fn write(&self, partition: &TopicPartition) -> Result<(), ProduceError> {
        self.writer(partition).write_once().await
    }

    /// Likewise two records, of which the second is sent first and must wait its turn. A partition that has forgotten a
    /// producer cannot tell which batch is a first, so give it one that nobody else writes to.
    pub async fn write_overtaken(&self, partition: &TopicPartition) -> Result<(), Error> {
        self.writer(partition).write_overtaken().await
    }

    /// Waits until every client has succeeded at something that it began after this call.
    pub async fn progress(&self) {
        let goals = self.notebook.lock().goals();
        poll(async || self.notebook.lock().short_of(&goals).next().is_none().then_some(())).await;
    }

    /// The longest that any client of a kind has gone without success since this was last asked.
    pub fn take_longest_pause(&self, kind: impl Fn(&Role) -> bool) -> Duration {
        self.notebook.lock().take_longest_pause(kind)
    }

    fn writer(&self, partition: &TopicPartition) -> Actor {
        self.notebook.lock().partitions.entry(partition.clone()).or_insert_with(|| partition.into());
        self.actor("writer", partition, None)
    }

    fn actor(&self, kind: &str, partition: &TopicPartition, node: Option<Address>) -> Actor {
        let number = self.notebook.lock().next_client();
        let (name, env) = match node {
            Some(node) => (format!("{kind}-{number}@{node}"), calls::aimed_at(node, &self.env)),
            None => (format!("{kind}-{number}"), self.env.clone()),
        };
        let client = Client::with_env(prompt(self.bootstrap.clone()), env.clone());
        let hasty = ClientConfig { default_api_timeout: Duration::ZERO, ..client.config().clone() };
        Actor {
            name: name.into(),
            client,
            hasty: Client::with_env(hasty, env),
            target: partition.clone(),
            partition: partition.into(),
            rest: self.rest,
            notebook: self.notebook.clone(),
        }
    }
}
