//! The end of every run: with the faults healed, demand that the cluster recovers, and read everything once more.
//!
//! Nothing here fails or hangs. Each demand has a bound, and becomes a fact in the history whether it is met or not.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::Duration;

use futures::future::join_all;
use kafka_protocol::ResponseError::{GroupIdNotFound, LeaderNotAvailable, OffsetOutOfRange};
use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use logboom_client::{Admin, Client, Error, Isolation, Position, text};
use tokio::time::{sleep, timeout};

use super::actor::Actor;
use super::calls::{Fetch, Fetched, only};
use super::producers::Pace;
use super::{Workload, prompt, records};
use crate::chaos::history::{Demand, FinalRead, History};

const PROBE_INTERVAL: Duration = Duration::from_millis(50);

impl Workload {
    /// Call it once every fault is healed. Each step may take up to `bound`. The history that it returns lacks only
    /// [`History::replicas_to_read`].
    pub async fn settle(self, bound: Duration) -> History {
        self.end(bound, true).await
    }

    /// Likewise for a cluster in which some nodes stay down, so it expects nothing of replicas.
    pub async fn settle_without_replicas(self, bound: Duration) -> History {
        self.end(bound, false).await
    }

    async fn end(mut self, bound: Duration, with_replicas: bool) -> History {
        self.notebook.lock().settling = true;
        self.demand_progress(bound).await;
        let groups: BTreeSet<_> = self.notebook.lock().consumed.keys().map(|&(group, _)| group).collect();
        join_all(groups.into_iter().map(|group| self.demand(Demand::GroupsStable, group, bound, self.stable(group))))
            .await;

        self.notebook.lock().stopping = true;
        let stopped = std::mem::take(&mut self.clients).join_all();
        let stopped = async { Ok::<_, Error>(stopped.await) };
        self.demand(Demand::ClientsSucceed, "the calls that were under way at the end", bound, stopped).await;

        let (partitions, committed) = {
            let notebook = self.notebook.lock();
            (notebook.partitions.clone(), notebook.committed.clone())
        };
        join_all(partitions.into_iter().map(|(target, partition)| {
            self.read_back(Actor { partition, ..self.actor("final", &target, None) }, bound, with_replicas)
        }))
        .await;
        for (group, target) in committed {
            let actor = self.actor("final", &target, None);
            let fetched = actor.fetch_offset(&actor.client, group);
            self.demand(Demand::Readable, format!("the offset of group {group}"), bound, fetched).await;
        }
        self.notebook.lock().close()
    }

    async fn demand_progress(&self, bound: Duration) {
        self.notebook.lock().pace.iter_mut().for_each(Pace::hurry);
        let goals = self.notebook.lock().goals();
        let holds = timeout(bound, self.progress()).await.is_ok();
        let stuck: Vec<_> = self.notebook.lock().short_of(&goals).map(ToString::to_string).collect();
        let detail = if holds { String::new() } else { format!("{}: not within {bound:?}", stuck.join(", ")) };
        self.fact(Demand::ClientsSucceed, holds, detail);
    }

    async fn stable(&self, group: &str) -> Result<(), Error> {
        let admin = Admin::from(Client::with_env(prompt(self.bootstrap.clone()), self.env.clone()));
        loop {
            match only(admin.describe_groups(&[group]).await.into_values().collect())? {
                Ok(described) if described.state == "Stable" => return Ok(()),
                // That is the answer if the group changes protocol between the two ways of asking.
                Err(error) if error.code() != Some(GroupIdNotFound) => return Err(error),
                _ => sleep(PROBE_INTERVAL).await,
            }
        }
    }

    /// The write comes after the ISR is full, so that every replica holds all that is then read.
    async fn read_back(&self, actor: Actor, bound: Duration, with_replicas: bool) {
        let (partition, mut replicas) = (&actor.partition, None);
        if with_replicas {
            replicas = self.demand(Demand::InSync, partition, bound, actor.full_isr()).await;
        }
        self.demand(Demand::Writable, partition, bound, actor.write_once()).await;
        self.demand(Demand::NoOpenTransaction, partition, bound, actor.all_stable()).await;
        let is_transactional = self.notebook.lock().transactional.contains(&actor.target);
        for isolation in
            [Isolation::ReadUncommitted].into_iter().chain(is_transactional.then_some(Isolation::ReadCommitted))
        {
            let read = actor.final_read(bound, isolation).await;
            self.conclude(Demand::Readable, partition, &read);
            let read = read.map(|read| FinalRead { replicas: replicas.take().unwrap_or_default(), ..read });
            self.notebook.lock().history.final_reads.extend(read);
        }
    }

    async fn demand<T, E: Display>(
        &self,
        about: Demand,
        subject: impl Display,
        bound: Duration,
        work: impl Future<Output = Result<T, E>>,
    ) -> Option<T> {
        let result = within(bound, work).await;
        self.conclude(about, subject, &result);
        result.ok()
    }

    fn conclude<T>(&self, about: Demand, subject: impl Display, result: &Result<T, String>) {
        match result {
            Ok(_) => self.fact(about, true, subject.to_string()),
            Err(problem) => self.fact(about, false, format!("{subject}: {problem}")),
        }
    }
}

impl Actor {
    /// Waits until the leader itself counts every replica in sync, and returns them.
    async fn full_isr(&self) -> Result<Vec<i32>, Error> {
        let topic = MetadataRequestTopic::default().with_name(Some(text(&self.target.topic)));
        let request = MetadataRequest::default().with_topics(Some(vec![topic])).with_allow_auto_topic_creation(false);
        let attempt = || async {
            let leader = self.client.leader(&self.target).await?;
            let partitions = only(self.client.ask(&leader.connection, &request).await?.topics)?.partitions;
            let state = partitions.into_iter().find(|state| state.partition_index == self.target.index);
            let full = state.filter(|state| state.isr_nodes.len() == state.replica_nodes.len());
            Ok(full.ok_or(LeaderNotAvailable)?.replica_nodes.iter().map(|node| node.0).collect())
        };
        self.client.retrying(attempt).await
    }

    async fn all_stable(&self) -> Result<(), Error> {
        let end = self.end_offset(&self.client, Isolation::ReadUncommitted).await?;
        while self.end_offset(&self.client, Isolation::ReadCommitted).await? < end {
            sleep(PROBE_INTERVAL).await;
        }
        Ok(())
    }

    /// The bound is on each request, since the log may be of any length.
    async fn final_read(&self, bound: Duration, isolation: Isolation) -> Result<FinalRead, String> {
        let end = within(bound, self.end_offset(&self.client, isolation)).await?;
        let mut read = FinalRead::new(self.partition.clone(), 0, Vec::new());
        let mut next = -1;
        while next < end {
            let (from, fetched) = within(bound, self.fetch_or_start_over(next, end, isolation)).await?;
            if from != next {
                read = FinalRead { log_start: from, ..FinalRead::new(read.partition, 0, Vec::new()) };
            }
            read.records.extend(fetched.records.iter().map(records::digest));
            *read.bytes.get_or_insert(0) += fetched.bytes;
            next = fetched.next;
        }
        Ok(FinalRead { at: self.now(), isolation: isolation.into(), ..read })
    }

    /// Reads from `from`, or from the log's start if retention has passed it. Says where it read from.
    async fn fetch_or_start_over(
        &self,
        mut from: i64,
        end: i64,
        isolation: Isolation,
    ) -> Result<(i64, Fetched), Error> {
        loop {
            if from < 0 {
                from = self.client.list_offset(&self.target, Position::Earliest).await?;
            }
            match (Fetch { isolation, ..Fetch::from(from) }).ask(&self.client, &self.target).await {
                Err(error) if error.code() == Some(OffsetOutOfRange) => from = -1,
                Ok(fetched) if fetched.next == from && from < end => {}
                result => return result.map(|fetched| (from, fetched)),
            }
            sleep(PROBE_INTERVAL).await;
        }
    }
}

async fn within<T, E: Display>(bound: Duration, work: impl Future<Output = Result<T, E>>) -> Result<T, String> {
    timeout(bound, work).await.map_err(|_| format!("not within {bound:?}"))?.map_err(|error| error.to_string())
}
