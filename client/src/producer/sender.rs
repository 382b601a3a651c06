//! The task that carries out what the accumulator asks for, and brings back the answers.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, OptionFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep, sleep_until};

use super::accumulator::Survey;
use super::request::{self, Answer};
use super::sequence::Sequence;
use super::transaction::{self, Identity};
use super::{ProduceError, Shared};
use crate::{Client, Connection, Error, Metadata, TopicPartition, Topics};

pub(super) struct Sender {
    shared: Arc<Shared>,
    client: Client,
    /// Batches have connections of their own, so that asking for a new leader does not wait behind them.
    for_batches: Client,
    links: BTreeMap<i32, Link>,
    metadata: Errand,
    producer_id: Errand,
    enlisting: Errand,
    events: FuturesUnordered<BoxFuture<'static, Event>>,
}

enum Event {
    Answered(i32, Answer),
    Dialled(i32, Result<Connection, Error>),
    Refreshed(Vec<String>, Result<Arc<Metadata>, Error>),
    Identified(Result<Sequence, Error>),
    Enlisted(Identity, Vec<TopicPartition>, Result<(), Error>),
}

/// The way to one broker.
#[derive(Default)]
struct Link {
    connection: Option<Connection>,
    is_dialling: bool,
    in_flight: usize,
    /// Only the oldest request is among the events, so that answers are taken in order.
    later: VecDeque<BoxFuture<'static, Event>>,
    throttled_until: Option<Instant>,
}

/// A request of which one is made at a time, with a pause after each.
#[derive(Default)]
struct Errand {
    is_running: bool,
    failures: u32,
    /// When the last one ended, and when the pause after it does.
    last: Option<(Instant, Instant)>,
}

impl Errand {
    /// Whether to run it now. If the pause is not over, the survey is told when it will be.
    fn begin(&mut self, now: Instant, survey: &mut Survey) -> bool {
        match self.last {
            _ if self.is_running => return false,
            Some((_, rested)) if now < rested => survey.wake_by(rested),
            _ => self.is_running = true,
        }
        self.is_running
    }

    fn end(&mut self, succeeded: bool, now: Instant, client: &Client) {
        self.is_running = false;
        self.failures = if succeeded { 0 } else { self.failures.saturating_add(1) };
        self.last = Some((now, now + client.backoff(self.failures)));
    }

    /// For a request that batches wait for, and so has no pause after a success.
    fn end_urgent(&mut self, error: Option<&Error>, now: Instant, client: &Client) {
        self.is_running = false;
        self.failures = error.map_or(0, |_| self.failures.saturating_add(1));
        self.last = error.map(|error| (now, now + client.recover_from(error, self.failures)));
    }
}

impl Sender {
    pub fn new(shared: Arc<Shared>, client: Client) -> Sender {
        Sender {
            shared,
            for_batches: client.separate(),
            client,
            links: BTreeMap::new(),
            metadata: Errand::default(),
            producer_id: Errand::default(),
            enlisting: Errand::default(),
            events: FuturesUnordered::new(),
        }
    }

    pub async fn run(mut self) {
        loop {
            let now = Instant::now();
            let (reported, mut survey) = self.report_and_survey(now);
            if reported {
                self.shared.progress.notify_waiters();
            }
            if survey.is_finished {
                return;
            }
            while self.send_batches(now, &mut survey) {
                survey = self.shared.accumulator.lock().survey(now);
            }
            self.run_errands(now, &mut survey);
            tokio::select! {
                biased;
                Some(event) = self.events.next() => self.handle(event),
                () = self.shared.work.notified() => {}
                Some(()) = OptionFuture::from(survey.wake_at.map(sleep_until)) => {}
            }
            while let Some(Some(event)) = self.events.next().now_or_never() {
                self.handle(event);
            }
        }
    }

    /// Tells the user of the batches that have ended, and says whether there were any.
    fn report_and_survey(&self, now: Instant) -> (bool, Survey) {
        let settled = self.shared.accumulator.lock().take_settled(now);
        let reported = !settled.is_empty();
        for acknowledgement in settled {
            for interceptor in &self.shared.config.interceptors {
                interceptor.on_acknowledgement(&acknowledgement);
            }
            acknowledgement.announce();
        }
        (reported, self.shared.accumulator.lock().survey(now))
    }

    /// Sends one request to each broker that has a batch ready and room for it. Says whether there was any such.
    fn send_batches(&mut self, now: Instant, survey: &mut Survey) -> bool {
        let mut sent = false;
        for broker in std::mem::take(&mut survey.needed) {
            let link = self.links.entry(broker).or_default();
            // With acks=0, closing the connection is a broker's only way to say that it no longer leads.
            if link.connection.take_if(|connection| connection.is_closed()).is_some() {
                self.shared.accumulator.lock().doubt_metadata();
                survey.doubts_metadata = true;
            }
            let Some(connection) = &link.connection else {
                // What was in flight must come back first, or later batches would overtake it.
                if link.in_flight == 0 && !std::mem::replace(&mut link.is_dialling, true) {
                    self.events.push(dial(self.for_batches.clone(), broker).boxed());
                }
                continue;
            };
            if let Some(until) = link.throttled_until.filter(|&until| now < until) {
                survey.wake_by(until);
            } else if survey.ready.contains(&broker) && link.in_flight < self.shared.config.max_in_flight {
                let (attempts, identity) = {
                    let mut accumulator = self.shared.accumulator.lock();
                    (accumulator.drain(broker, now), accumulator.identity())
                };
                if attempts.is_empty() {
                    continue;
                }
                let limited = identity.map(|identity| identity.protocol.for_produce(connection.clone()));
                let connection = limited.as_ref().unwrap_or(connection);
                let answer = request::produce(&self.for_batches, connection, attempts, &self.shared.config);
                link.later.push_back(answer.map(move |answer| Event::Answered(broker, answer)).boxed());
                link.in_flight += 1;
                if link.in_flight == 1 {
                    self.events.extend(link.later.pop_front());
                }
                sent = true;
            }
        }
        sent
    }

    fn run_errands(&mut self, now: Instant, survey: &mut Survey) {
        if survey.has_new_topic {
            self.metadata.last = None;
        }
        let old_at = self.metadata.last.map(|(ended, _)| ended + self.client.config().metadata_max_age);
        match old_at {
            Some(old_at) if now < old_at && !survey.doubts_metadata => survey.wake_by(old_at),
            None if !survey.doubts_metadata && !survey.has_new_topic => {}
            _ => self.refresh_metadata(now, survey),
        }
        if survey.needs_producer_id && self.producer_id.begin(now, survey) {
            self.events.push(request::init_producer_id(self.client.clone()).map(Event::Identified).boxed());
        }
        if survey.needs_enlisting {
            self.enlist(now, survey);
        }
    }

    fn enlist(&mut self, now: Instant, survey: &mut Survey) {
        let accumulator = self.shared.accumulator.lock();
        let partitions = accumulator.unenlisted();
        if let (Some(identity), Some(id)) = (accumulator.identity(), self.shared.config.transactional_id.clone())
            && !partitions.is_empty()
            && self.enlisting.begin(now, survey)
        {
            let client = self.client.clone();
            self.events.push(Box::pin(async move {
                let outcome = transaction::request::add_partitions(&client, &id, identity, &partitions).await;
                Event::Enlisted(identity, partitions, outcome)
            }));
        }
    }

    fn refresh_metadata(&mut self, now: Instant, survey: &mut Survey) {
        if self.metadata.begin(now, survey) {
            let (client, topics) = (self.client.clone(), self.shared.accumulator.lock().begin_refresh(now));
            self.events.push(Box::pin(async move {
                let answer = client.refresh(Topics::Creating(&topics)).await;
                Event::Refreshed(topics, answer)
            }));
        }
    }

    fn handle(&mut self, event: Event) {
        let (now, accumulator) = (Instant::now(), &self.shared.accumulator);
        match event {
            Event::Answered(broker, Answer { results, throttle }) => {
                let link = self.links.entry(broker).or_default();
                link.in_flight -= 1;
                link.throttled_until = link.throttled_until.max(Some(now + throttle));
                self.events.extend(link.later.pop_front());
                for (attempt, result) in results {
                    accumulator.lock().answer(&attempt, result, now);
                }
            }
            Event::Dialled(broker, dialled) => {
                let link = self.links.entry(broker).or_default();
                link.is_dialling = false;
                link.connection = dialled.inspect_err(|error| accumulator.lock().obstruct(Some(broker), error)).ok();
            }
            Event::Refreshed(topics, answer) => {
                self.metadata.end(answer.is_ok(), now, &self.client);
                accumulator.lock().end_refresh(&topics, &answer);
                self.shared.progress.notify_waiters();
            }
            Event::Enlisted(identity, partitions, outcome) => {
                self.enlisting.end_urgent(outcome.as_ref().err(), now, &self.client);
                accumulator.lock().on_enlisted(identity, &partitions, outcome);
            }
            Event::Identified(answer) => {
                self.producer_id.end(answer.is_ok(), now, &self.client);
                match answer {
                    Ok(origin) => accumulator.lock().identify(origin),
                    Err(error) if error.is_retriable() => {
                        self.client.doubt_routes();
                        accumulator.lock().obstruct(None, &error);
                    }
                    Err(error) => accumulator.lock().fail_all(&error.into()),
                }
            }
        }
    }
}

/// While a broker is in back-off, connecting fails at once. The pause keeps that from becoming a busy loop.
async fn dial(client: Client, broker: i32) -> Event {
    let dialled = client.broker(broker).await;
    if dialled.is_err() {
        sleep(client.config().reconnect_backoff.first.max(Duration::from_millis(1))).await;
    }
    Event::Dialled(broker, dialled)
}

/// If the runtime stops or an interceptor panics, nobody is left waiting.
impl Drop for Sender {
    fn drop(&mut self) {
        let now = Instant::now();
        let mut accumulator = self.shared.accumulator.lock();
        accumulator.close();
        accumulator.fail_all(&ProduceError::Closed);
        let settled = accumulator.take_settled(now);
        accumulator.survey(now);
        drop(accumulator);
        settled.into_iter().for_each(|acknowledgement| acknowledgement.announce());
        self.shared.progress.notify_waiters();
    }
}
