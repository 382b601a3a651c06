//! One client: what every role needs in order to rest, to fail, and to write in the history.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use kafka_protocol::ResponseError::OffsetOutOfRange;
use logboom_client::consumer::GroupProtocol;
use logboom_client::{Acks, Client, Error, ProduceError, TopicPartition};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::Role;
use super::notebook::Notebook;
use crate::chaos::history::{Call, Demand, Micros, Name, Op, Outcome, Partition, Produce};

#[derive(Clone)]
pub struct Actor {
    pub name: Name,
    /// Tries until it succeeds.
    pub client: Client,
    /// Makes one attempt, for calls whose every attempt belongs in the history.
    pub hasty: Client,
    pub target: TopicPartition,
    /// The target, as the history knows it.
    pub partition: Partition,
    pub rest: Duration,
    pub notebook: Arc<Mutex<Notebook>>,
}

/// A call that may change something. It is in the history from its start, as unknown, in case it never ends.
pub struct Begun(usize);

impl Actor {
    pub async fn run(self, role: Role) {
        while let Err(error) = self.play(&role).await {
            if !self.expects(&error) {
                let detail = format!("{} on {} had to give up: {error}", self.name, self.target);
                self.notebook.lock().fact(Demand::ClientsSucceed, false, detail);
                break;
            }
            sleep(self.client.config().retry_backoff.max).await;
        }
        self.notebook.lock().dismiss(&self.name);
    }

    async fn play(&self, role: &Role) -> Result<(), ProduceError> {
        match *role {
            Role::Produce { acks, max_value_bytes } => self.produce(acks, acks == Acks::All, max_value_bytes).await?,
            Role::ProducePlain { acks, max_value_bytes } => self.produce(acks, false, max_value_bytes).await?,
            Role::Overwrite => self.overwrite().await?,
            Role::Transact { ref also, group } => self.transact(also, group).await?,
            Role::Copy { group, ref to } => self.copy(group, to).await?,
            Role::Tail(isolation) => self.tail(isolation).await?,
            Role::TailAt => {
                let next = AtomicI64::new(0);
                self.keep_asking(role, || self.read_on(&next)).await?;
            }
            Role::Reread => self.reread().await?,
            Role::Consume { group, assignor, migrates } => self.consume(group, assignor, migrates).await?,
            Role::ListEnd | Role::ListEndAt => self.keep_asking(role, || self.list_end(&self.hasty)).await?,
            Role::Commit { group, joins } => self.keep_committing(group, joins).await?,
            Role::Zombie { group, protocol: GroupProtocol::Classic } => self.haunt(group).await?,
            Role::Zombie { group, protocol: GroupProtocol::Consumer } => self.haunt_with_heartbeats(group).await?,
            Role::FetchOffset { group } | Role::FetchOffsetAt { group } => {
                self.keep_asking(role, || self.fetch_offset(&self.hasty, group)).await?;
            }
            Role::Recreate => self.recreate().await?,
            Role::Prune => self.prune().await?,
        }
        Ok(())
    }

    /// Whether a correct cluster can give this error, considering what the topic may lose. Bad bytes never are.
    pub fn expects(&self, error: &ProduceError) -> bool {
        let notebook = self.notebook.lock();
        let Some(topic) = notebook.history.topic(&self.partition.topic) else { return false };
        match error {
            ProduceError::Failed(Error::Protocol(_) | Error::Batch(_)) => false,
            ProduceError::Failed(error) if error.code() == Some(OffsetOutOfRange) => {
                topic.may_lose || topic.expires() || notebook.pruned.contains(&self.target)
            }
            _ => topic.may_lose,
        }
    }

    async fn keep_asking<F>(&self, role: &Role, ask: impl Fn() -> F) -> Result<(), Error>
    where
        F: Future<Output = Result<(), Error>>,
    {
        /// Most nodes refuse most of the time. The answers that matter come from one that used to be right.
        const REST_AFTER_REFUSAL: Duration = Duration::from_millis(700);
        while self.rested().await {
            match ask().await {
                Ok(()) => self.succeeded(),
                Err(error) if role.is_aimed() && error.is_retriable() => self.rest_up_to(REST_AFTER_REFUSAL).await,
                Err(error) => self.back_off(error).await?,
            }
        }
        Ok(())
    }

    /// The same client, turned to another partition.
    pub fn on(&self, target: &TopicPartition) -> Actor {
        Actor { target: target.clone(), partition: target.into(), ..self.clone() }
    }

    /// Rests, and says whether to go on.
    pub async fn rested(&self) -> bool {
        self.rest_up_to(self.rest).await;
        self.goes_on()
    }

    pub async fn rest_up_to(&self, longest: Duration) {
        sleep(longest.mul_f64(self.client.env().random.next())).await;
    }

    pub fn goes_on(&self) -> bool {
        !self.notebook.lock().stopping
    }

    /// Waits if another attempt could succeed, and otherwise gives the error back.
    pub async fn back_off(&self, error: Error) -> Result<(), Error> {
        if !error.is_retriable() {
            return Err(error);
        }
        sleep(self.client.config().retry_backoff.max).await;
        Ok(())
    }

    pub fn below(&self, bound: u64) -> u64 {
        self.client.env().random.next::<u64>() % bound.max(1)
    }

    pub fn succeeded(&self) {
        self.notebook.lock().succeeded(&self.name);
    }

    pub fn now(&self) -> Micros {
        self.notebook.lock().now()
    }

    /// Notes a call that has just succeeded. One that changes nothing is of no interest otherwise.
    pub fn saw(&self, start: Micros, op: Op) {
        self.notebook.lock().note(&self.name, start, Outcome::Ok, op);
    }

    pub fn begin(&self, op: Op) -> Begun {
        let mut notebook = self.notebook.lock();
        let start = notebook.now();
        Begun(notebook.note(&self.name, start, Outcome::Unknown, op))
    }

    /// Ends a call. `offset` is where a produce was acknowledged.
    pub fn end_ok(&self, call: Begun, offset: Option<i64>) {
        self.end(call, |call| {
            call.result = Outcome::Ok;
            if let Op::Produce(sent) = &mut call.op {
                sent.offset = offset;
            }
        });
    }

    pub fn end_with_error(&self, call: Begun, error: &impl Display, had_no_effect: bool) {
        self.end(call, |call| {
            call.result = if had_no_effect { Outcome::Failed } else { Outcome::Unknown };
            call.error = Some(error.to_string().into());
        });
    }

    /// Leaves the first `count` values of a produce in one call, and makes another of the rest.
    pub fn split(&self, call: &Begun, count: usize) -> Option<Begun> {
        let calls = &mut self.notebook.lock().history.calls;
        let Call { op: Op::Produce(sent), .. } = calls.get_mut(call.0)? else { return None };
        let values = Some(sent.values.split_off(count)).filter(|values| !values.is_empty())?;
        let op = Op::Produce(Produce { values, ..sent.clone() });
        calls.push(Call { op, ..calls[call.0].clone() });
        Some(Begun(calls.len() - 1))
    }

    fn end(&self, call: Begun, fill_in: impl FnOnce(&mut Call)) {
        let mut notebook = self.notebook.lock();
        let now = notebook.now();
        // It is gone if the history has been taken.
        if let Some(call) = notebook.history.calls.get_mut(call.0) {
            call.end = now;
            fill_in(call);
        }
    }
}
