//! One story's view of the two brokers: it asks once, both are asked, and it gets Kafka's reply.

use std::collections::BTreeMap;
use std::ops::{RangeBounds, RangeInclusive};

use serde_json::{Value, json};

use crate::compare::{STORY, differences, normalize};
use crate::deliberate::Case;
use crate::dice::Dice;
use crate::harness::now;
use crate::ids::Ids;
use crate::json::items;
use crate::report::{Report, Step};
use crate::schema::Layout;
use crate::side::{Request, Side};

pub const KAFKA: usize = 0;

pub struct Pair<'a> {
    sides: &'a mut [Side; 2],
    report: &'a mut Report,
    advertised: BTreeMap<i16, RangeInclusive<i16>>,
    /// The story's name and seed.
    story: (&'static str, u64),
    /// Starts the story's names, which no other story or run has.
    prefix: String,
    began: i64,
    dice: Dice,
    uses: BTreeMap<(&'static str, i16), usize>,
    ids: Ids,
    steps: Vec<Step>,
    /// Requests whose replies the coordinator may be holding back.
    parked: Vec<Request>,
    /// One side did what the other refused. Nothing more is asked, as every later difference would be an echo.
    has_diverged: bool,
}

impl<'a> Pair<'a> {
    pub fn new(sides: &'a mut [Side; 2], report: &'a mut Report, story: (&'static str, u64)) -> Pair<'a> {
        let began = now();
        Pair {
            advertised: sides[1].advertised(),
            sides,
            report,
            story,
            prefix: format!("{STORY}{began}-"),
            began,
            dice: Dice::new(story.1, &format!("versions in {}", story.0)),
            uses: BTreeMap::new(),
            ids: Ids::default(),
            steps: Vec::new(),
            parked: Vec::new(),
            has_diverged: false,
        }
    }

    /// A name of the story's own, for a topic, a group or a transactional id.
    pub fn name(&self, short: &str) -> String {
        format!("{}{short}", self.prefix)
    }

    /// A time for a record, so long before the story that it cannot be taken for a broker's.
    pub fn past(&self, millis: i64) -> i64 {
        (self.began / 1_000_000 - 2) * 1_000_000 + millis
    }

    pub fn versions(&self, api: &str) -> Option<RangeInclusive<i16>> {
        self.advertised.get(&Layout::of(&format!("{api}Request"), 0).api_key()).cloned()
    }

    /// Makes a request at the version that the story has used least, of those in `range` that Logboom advertises.
    pub fn request(&mut self, api: &'static str, range: impl RangeBounds<i16>, body: Value) -> Option<Request> {
        let versions = self.versions(api)?.filter(|version| range.contains(version));
        let version = versions.min_by_key(|&version| (self.uses.get(&(api, version)), self.dice.below(1000)))?;
        *self.uses.entry((api, version)).or_default() += 1;
        Some(Request::new(api, version, body))
    }

    pub fn ask(&mut self, api: &'static str, body: Value) -> Value {
        self.ask_at(api, .., body)
    }

    pub fn ask_at(&mut self, api: &'static str, range: impl RangeBounds<i16>, body: Value) -> Value {
        self.request(api, range, body).map_or(Value::Null, |request| self.exchange(request))
    }

    pub fn exchange(&mut self, request: Request) -> Value {
        if self.has_diverged {
            return Value::Null;
        }
        self.send(&request);
        self.receive(request)
    }

    /// A side that answers with this error is asked once more. Whether the other did so too is compared as well.
    pub fn exchange_with_retry(&mut self, request: Request, retriable: i64) -> Value {
        if self.has_diverged {
            return Value::Null;
        }
        self.send(&request);
        let mut replies = self.sides.each_mut().map(|side| side.receive(&request));
        if replies.iter().any(|reply| reply["ErrorCode"] == retriable) {
            self.judge(request.clone(), replies.each_ref().map(|reply| json!({"ErrorCode": reply["ErrorCode"]})));
            self.has_diverged = replies.iter().any(|reply| reply["ErrorCode"] != retriable && reply["ErrorCode"] != 0);
            if self.has_diverged {
                return Value::Null;
            }
        }
        for (side, reply) in replies.iter_mut().enumerate().filter(|(_, reply)| reply["ErrorCode"] == retriable) {
            let request = self.resolved(side, &request);
            *reply = self.sides[side].ask(&request);
        }
        self.judge(request, replies)
    }

    /// For work that a broker does in the background: each side is asked until it has done it, and those replies are
    /// compared. Neither side's reply decides how long the other gets.
    pub fn ask_until(&mut self, request: Request, is_done: impl Fn(&Value) -> bool) -> Value {
        if self.has_diverged {
            return Value::Null;
        }
        let replies = [0, 1].map(|side| {
            let request = self.resolved(side, &request);
            self.sides[side].ask_until(&request, &is_done)
        });
        self.judge(request, replies)
    }

    /// Sends a JoinGroup or a SyncGroup. [`Pair::collect`] brings the reply.
    pub fn park(&mut self, request: Request) {
        if !self.has_diverged {
            self.send(&request);
            self.steps.push(Step { request: request.clone(), replies: None });
            self.parked.push(request);
        }
    }

    /// The API whose reply this client is waiting for.
    pub fn parked_by(&self, client: &str) -> Option<&str> {
        self.parked.iter().find(|request| request.client == client).map(|request| request.api)
    }

    /// Compares the replies to parked requests that are due: those that either side has sent, and those that the
    /// state of Kafka's group no longer holds back. Also returns Kafka's description of the group.
    pub fn collect(&mut self, group: &str) -> (Vec<(Request, Value)>, Value) {
        self.sides.iter_mut().for_each(Side::await_coordinator);
        let mut described = self.sides[KAFKA].ask(&Request::new("DescribeGroups", 5, json!({"Groups": [group]})));
        let described = described["Groups"][0].take();
        let mut answered = Vec::new();
        for request in std::mem::take(&mut self.parked) {
            let held_in = if request.api == "JoinGroup" { "PreparingRebalance" } else { "CompletingRebalance" };
            let is_held = described["GroupState"] == held_in && request.body["GroupId"] == group;
            if self.has_diverged || (is_held && !self.sides.iter().any(|side| side.has_replied(&request))) {
                self.parked.push(request);
            } else {
                answered.push((request.clone(), self.receive(request)));
            }
        }
        (answered, described)
    }

    /// Asks both sides without comparing, even after they have diverged.
    pub fn tidy(&mut self, request: &Request) {
        for side in self.sides.iter_mut() {
            let reply = side.ask(request);
            side.settle(request, &reply);
        }
    }

    /// Deletes the story's topics.
    pub fn finish(self) {
        for side in self.sides {
            side.hang_up();
            let all = side.ask(&Request::new("Metadata", 9, json!({"Topics": null})));
            let names = items(&all["Topics"]).iter().filter_map(|topic| topic["Name"].as_str());
            let own: Value = names.filter(|name| name.starts_with(&self.prefix)).collect();
            let delete = Request::new("DeleteTopics", 5, json!({"TopicNames": own, "TimeoutMs": 30_000}));
            let reply = side.ask(&delete);
            side.settle(&delete, &reply);
        }
    }

    fn resolved(&self, side: usize, request: &Request) -> Request {
        Request { body: self.ids.resolved(side, &request.body), ..request.clone() }
    }

    fn send(&mut self, request: &Request) {
        for side in [0, 1] {
            let request = self.resolved(side, request);
            self.sides[side].send(&request);
        }
    }

    fn receive(&mut self, request: Request) -> Value {
        let replies = self.sides.each_mut().map(|side| side.receive(&request));
        self.judge(request, replies)
    }

    fn judge(&mut self, request: Request, raw: [Value; 2]) -> Value {
        self.sides.iter_mut().zip(&raw).for_each(|(side, reply)| side.settle(&request, reply));
        let mut replies = raw.clone();
        replies.iter_mut().for_each(|reply| normalize(request.api, reply, &self.prefix, self.began..=now()));
        let found = differences(request.api, replies.each_ref(), &mut self.ids);
        let named = |replies: &[Value; 2]| [0, 1].map(|side| self.ids.named(side, "", &replies[side]));
        let (replies, raw) = (named(&replies), named(&raw));

        let logboom = raw[1].to_string();
        self.report.count(&request, &replies[KAFKA]);
        self.steps.push(Step {
            request: request.clone(),
            replies: Some(if found.is_empty() { replies.clone() } else { raw }),
        });
        for difference in &found {
            let case =
                Case { story: self.story.0, request: &request, steps: &self.steps, logboom: &logboom, difference };
            self.has_diverged |= case.splits_the_state();
            self.report.note(&case, self.story.1, &self.prefix);
        }
        let [kafka, _] = replies;
        kafka
    }
}
