//! Plays a scenario's steps on a cluster, and then demands that it recovers.

use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::story::Story;
use super::{MAX_RECOVERY, PARTITIONS, Run, SAMPLE_INTERVAL, TOPIC};
use crate::chaos::history::Demand;
use crate::chaos::local::{Cluster, State, Strike, View, Watcher};
use crate::chaos::scenario::{Fault, Verb};
use crate::chaos::workload::Workload;

/// A step that is later than this delays those after it, so that they do not all strike at once.
const MAX_LATENESS: Duration = Duration::from_millis(500);

pub struct Stage<'a> {
    pub run: &'a Run,
    pub cluster: &'a mut Cluster,
    pub watcher: &'a Watcher,
    pub workload: &'a Workload,
    pub story: &'a Mutex<Story>,
}

impl Stage<'_> {
    /// Whether the cluster recovered in the end. Faults stop at the first sign of a bug, as more would bury it.
    pub async fn play(&mut self) -> Result<bool> {
        let began = Instant::now();
        let (end, mut delay) = (began + self.run.duration, Duration::ZERO);
        let mut goes_on = true;
        for step in &self.run.scenario.0 {
            let late = (began + step.at + delay).elapsed();
            delay += if late > MAX_LATENESS { late } else { Duration::ZERO };
            let due = began + step.at + delay;
            if self.run.is_drawn && due >= end {
                break;
            }
            goes_on = self.wait_until(due).await && self.strike(&step.fault).await?;
            if !goes_on {
                break;
            }
        }
        if goes_on {
            self.wait_until(if self.run.is_drawn { end } else { end + delay }).await;
        }

        self.story.lock().tell("heal, and demand recovery");
        self.cluster.heal().await?;
        self.story.lock().faults_end(true, |_| true);
        Ok(self.recovers().await && self.repairs().await)
    }

    /// Whether the run goes on.
    async fn wait_until(&mut self, due: Instant) -> bool {
        tokio::select! {
            biased;
            crash = self.cluster.crash() => self.crashed(crash),
            () = self.run.interruption() => self.story.lock().remark("interrupted".to_owned()),
            () = sleep_until(due) => return true,
        }
        false
    }

    /// Whether the run goes on.
    async fn strike(&mut self, fault: &Fault) -> Result<bool> {
        let aimed = match self.cluster.aim(fault, self.watcher).await {
            Ok(_) if self.would_cost_data(fault).await => Err("a topic has a single replica".to_owned()),
            aimed => aimed.map_err(|why| why.to_string()),
        };
        let aimed = match aimed {
            Ok(aimed) => aimed,
            Err(why) => {
                self.skip(fault, &why);
                return Ok(true);
            }
        };
        let heals = matches!(fault, Fault::Heal | Fault::Recover);
        self.story.lock().tell(&aimed.label());
        if !heals && !matches!(fault, Fault::Each(Verb::Start | Verb::Thaw, _)) {
            let is_cut = matches!(fault, Fault::Cut { .. } | Fault::Each(Verb::Isolate, _));
            self.story.lock().fault_begins(aimed.label(), &aimed.nodes(), is_cut);
        }
        match self.cluster.strike(&aimed).await? {
            Strike::Hit(details) => details.iter().for_each(|detail| self.story.lock().note(detail)),
            Strike::Miss(why) => {
                self.story.lock().fault_missed();
                self.skip(fault, &why);
            }
        }
        self.story.lock().faults_end(heals, |node| self.cluster.state(node) == State::Running);
        Ok(*fault != Fault::Recover || self.recovers().await)
    }

    fn skip(&self, fault: &Fault, why: &str) {
        let mut story = self.story.lock();
        story.remark(format!("skipped \"{fault}\", as {why}"));
        if !self.run.is_drawn {
            story.falls_short();
        }
    }

    async fn would_cost_data(&self, fault: &Fault) -> bool {
        if !(self.run.is_drawn && matches!(fault, Fault::Each(Verb::Wipe, _))) {
            return false;
        }
        let view = self.watcher.until(MAX_RECOVERY, View::is_whole).await;
        view.partitions.values().any(|placement| placement.replicas.len() < 2)
    }

    async fn recovers(&mut self) -> bool {
        let view = tokio::select! {
            biased;
            crash = self.cluster.crash() => {
                self.crashed(crash);
                return false;
            }
            view = self.watcher.until(MAX_RECOVERY, View::is_whole) => view,
        };
        self.story.lock().see(view.clone());
        let kept = view.partitions.keys().filter(|name| name.topic == TOPIC).count() as i32;
        let loss = (self.run.has_load() && kept < PARTITIONS).then(|| format!("partitions of {TOPIC} have vanished"));
        let ailment = view.ailment.map(|ailment| format!("{MAX_RECOVERY:?} after healing, {ailment}"));
        self.demand(Demand::InSync, ailment.or(loss))
    }

    async fn repairs(&mut self) -> bool {
        let Some(rot) = self.cluster.unrepaired() else { return true };
        self.story.lock().note(&format!("waiting for the repair of {rot}"));
        let deadline = Instant::now() + MAX_RECOVERY;
        while self.cluster.unrepaired().is_some() && Instant::now() < deadline {
            sleep(SAMPLE_INTERVAL).await;
        }
        let rot = self.cluster.unrepaired();
        self.demand(Demand::InSync, rot.map(|rot| format!("{MAX_RECOVERY:?} after healing, {rot} is still rotten")))
    }

    fn crashed(&self, crash: String) {
        self.demand(Demand::NoCrash, Some(crash));
    }

    fn demand(&self, demand: Demand, failure: Option<String>) -> bool {
        failure.iter().for_each(|failure| self.story.lock().tell(&format!("VIOLATION: {failure}")));
        let holds = failure.is_none();
        self.run.has_told_violation.update(|told| told || !holds);
        self.workload.fact(demand, holds, failure.unwrap_or_default());
        holds
    }
}
