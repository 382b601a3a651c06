//! The connections to one broker, and the waits that make it behave as if it did everything at once.
//!
//! Kafka answers many requests before their effects show. Asking again until the sides agree would hide real differences,
//! so a story never does. Instead each such request is followed by a barrier, which is the same for both sides.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes};
use logboom_client::Address;
use serde_json::{Value, json};

use crate::harness::{PATIENCE, frame, now};
use crate::json::items;
use crate::schema::Layout;

/// What stands in for a reply when there is none.
pub const CLOSED: &str = "(closed the connection)";
pub const SILENT: &str = "(no reply)";

pub const BARRIER_TOPIC: &str = "story-0-barrier";
const POLL: Duration = Duration::from_millis(2);
const CORRELATION_ID: i32 = 1;
/// Shorter than any session or transaction in a story, whose end would otherwise answer for the broker.
const REPLY_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Request {
    /// The client's id. Each has a connection of its own.
    pub client: &'static str,
    pub api: &'static str,
    pub version: i16,
    pub body: Value,
    /// Bytes that are added to the end of the frame, or taken from it.
    pub excess: isize,
}

impl Request {
    pub fn new(api: &'static str, version: i16, mut body: Value) -> Request {
        Layout::of(&format!("{api}Request"), version).fit(&mut body);
        Request { client: "main", api, version, body, excess: 0 }
    }

    fn encode(&self) -> Vec<u8> {
        let layout = Layout::of(&format!("{}Request", self.api), self.version);
        let mut bytes = Vec::new();
        bytes.put_i16(layout.api_key());
        bytes.put_i16(self.version);
        bytes.put_i32(CORRELATION_ID);
        bytes.put_i16(self.client.len() as i16);
        bytes.put_slice(self.client.as_bytes());
        bytes.put_bytes(0, layout.is_flexible().into());
        layout.encode(&self.body, &mut bytes);
        bytes.resize(bytes.len().saturating_add_signed(self.excess), 0);
        frame(&bytes)
    }

    fn decode_reply(&self, frame: Bytes) -> Value {
        const UNSUPPORTED_VERSION: [u8; 2] = [0, 35];
        // ApiVersions has the oldest header, and refuses in the oldest layout, so that any client can read it.
        let is_greeting = self.api == "ApiVersions";
        let is_refusal = is_greeting && frame.get(4..6) == Some(&UNSUPPORTED_VERSION);
        let layout = Layout::of(&format!("{}Response", self.api), if is_refusal { 0 } else { self.version });
        let mut header = CORRELATION_ID.to_be_bytes().to_vec();
        header.put_bytes(0, (layout.is_flexible() && !is_greeting).into());
        let Some(body) = frame.strip_prefix(&header[..]) else { return json!("(a malformed header)") };
        layout.decode(frame.slice_ref(body)).unwrap_or_else(|error| json!(format!("(malformed: {error:#})")))
    }
}

pub struct Side {
    address: Address,
    connections: BTreeMap<&'static str, TcpStream>,
    barriers: i64,
    is_up: bool,
}

impl Side {
    /// Waits until the broker's coordinators and producer ids are ready.
    pub fn reach(address: Address) -> Side {
        let mut side = Side { address, connections: BTreeMap::new(), barriers: now(), is_up: false };
        let topic = json!({"Name": BARRIER_TOPIC, "NumPartitions": 1, "ReplicationFactor": 1});
        side.ask_until(&Request::new("CreateTopics", 7, json!({"Topics": [topic]})), |reply| reply.is_object());
        let init = |id: Value| json!({"TransactionalId": id, "TransactionTimeoutMs": 60_000});
        let mut warm_ups = vec![
            Request::new("FindCoordinator", 3, json!({"Key": BARRIER_TOPIC})),
            Request::new("OffsetFetch", 7, json!({"GroupId": BARRIER_TOPIC})),
            Request::new("InitProducerId", 4, init(Value::Null)),
        ];
        if side.advertised().contains_key(&Layout::of("EndTxnRequest", 0).api_key()) {
            warm_ups.push(Request::new("FindCoordinator", 3, json!({"Key": BARRIER_TOPIC, "KeyType": 1})));
            warm_ups.push(Request::new("InitProducerId", 4, init(BARRIER_TOPIC.into())));
        }
        for request in warm_ups {
            side.wait_for(&request, |reply| reply["ErrorCode"] == 0);
        }
        side.await_metadata();
        side.is_up = true;
        side
    }

    /// The versions of each API, by its key.
    pub fn advertised(&mut self) -> BTreeMap<i16, RangeInclusive<i16>> {
        let reply = self.ask(&Request::new("ApiVersions", 0, json!({})));
        let number = |value: &Value| value.as_i64().unwrap() as i16;
        let range = |api: &Value| (number(&api["ApiKey"]), number(&api["MinVersion"])..=number(&api["MaxVersion"]));
        items(&reply["ApiKeys"]).iter().map(range).collect()
    }

    pub fn send(&mut self, request: &Request) {
        if !self.connections.contains_key(request.client) {
            let Ok(stream) = TcpStream::connect((&*self.address.host, self.address.port)) else { return };
            stream.set_nodelay(true).unwrap();
            stream.set_read_timeout(Some(REPLY_PATIENCE)).unwrap();
            self.connections.insert(request.client, stream);
            // The broker must be reading this connection already, or it could serve later requests on others first.
            self.ask(&Request { client: request.client, ..Request::new("ApiVersions", 0, json!({})) });
        }
        if let Some(mut stream) = self.connections.get(request.client) {
            // If the broker hangs up halfway, the next read shows it.
            let _ = stream.write_all(&request.encode());
        }
    }

    pub fn has_replied(&self, request: &Request) -> bool {
        self.connections.get(request.client).is_none_or(|stream| {
            stream.set_nonblocking(true).unwrap();
            let is_waiting = stream.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
            stream.set_nonblocking(false).unwrap();
            !is_waiting
        })
    }

    pub fn receive(&mut self, request: &Request) -> Value {
        if request.api == "Produce" && request.body["Acks"] == 0 {
            // Replies keep their order, so the next one shows that this request had none.
            let next = self.ask(&Request { client: request.client, ..Request::new("ApiVersions", 0, json!({})) });
            return if next.is_object() { SILENT.into() } else { next };
        }
        let Some(mut stream) = self.connections.get(request.client) else { return CLOSED.into() };
        let mut read = |length: usize| {
            let mut bytes = vec![0; length];
            stream.read_exact(&mut bytes).map(|()| bytes)
        };
        match read(4).and_then(|size| read(u32::from_be_bytes(size.try_into().unwrap()) as usize)) {
            Ok(frame) => request.decode_reply(frame.into()),
            Err(error) => {
                self.connections.remove(request.client);
                if error.kind() == ErrorKind::WouldBlock { SILENT.into() } else { CLOSED.into() }
            }
        }
    }

    pub fn ask(&mut self, request: &Request) -> Value {
        self.send(request);
        self.receive(request)
    }

    /// The first reply that passes the test, or the last before patience ran out.
    pub fn ask_until(&mut self, request: &Request, is_final: impl Fn(&Value) -> bool) -> Value {
        let (began, patience) = (Instant::now(), if self.is_up { REPLY_PATIENCE } else { PATIENCE * 3 });
        loop {
            let reply = self.ask(request);
            if is_final(&reply) || began.elapsed() > patience {
                return reply;
            }
            std::thread::sleep((began.elapsed() / 8).clamp(POLL, 100 * POLL));
        }
    }

    fn wait_for(&mut self, request: &Request, is_final: impl Fn(&Value) -> bool) {
        let reply = self.ask_until(request, &is_final);
        assert!(is_final(&reply), "{} still answers {} {} with {reply}", self.address, request.api, request.body);
    }

    pub fn hang_up(&mut self) {
        self.connections.clear();
    }

    /// Waits until the effects of a request that has been answered show.
    pub fn settle(&mut self, request: &Request, reply: &Value) {
        let has_no_topic = |topic: &Value| items(&topic["Partitions"]).is_empty();
        let is_for_real = request.body["ValidateOnly"] != true && request.body["validateOnly"] != true;
        match request.api {
            "CreateTopics" | "DeleteTopics" | "CreatePartitions" | "AlterConfigs" | "IncrementalAlterConfigs"
                if is_for_real =>
            {
                self.await_metadata();
            }
            "Metadata" if items(&reply["Topics"]).iter().any(has_no_topic) => self.await_metadata(),
            // Logboom shows a write once it is on disk, where writes arrive in order.
            "Produce" if request.body["Acks"] != -1 => {
                let data = json!([{"Name": BARRIER_TOPIC, "PartitionData": [{"Records": [{"Records": [{"Timestamp": now()}]}]}]}]);
                self.ask(&Request::new("Produce", 9, json!({"Acks": -1, "TimeoutMs": 30_000, "TopicData": data})));
            }
            "EndTxn" | "InitProducerId" if request.body["TransactionalId"].is_string() => {
                let describe = json!({"TransactionalIds": [request.body["TransactionalId"]]});
                self.wait_for(&Request::new("DescribeTransactions", 0, describe), |reply| {
                    let state = reply["TransactionStates"][0]["TransactionState"].as_str();
                    state.is_none_or(|state| !state.starts_with("Prepare"))
                });
            }
            _ => {}
        }
    }

    /// A broker takes changes in order, but shows each before it has acted on it. So when a later change shows, it has
    /// those before it; and when one more does, it has acted on them.
    fn await_metadata(&mut self) {
        for _ in 0..2 {
            self.barriers += 1;
            let mark = self.barriers.to_string();
            let set = json!([{"Name": "retention.bytes", "Value": mark}]);
            let set = json!({"Resources": [{"ResourceType": 2, "ResourceName": BARRIER_TOPIC, "Configs": set}]});
            self.ask(&Request::new("IncrementalAlterConfigs", 1, set));
            let get =
                json!({"ResourceType": 2, "ResourceName": BARRIER_TOPIC, "ConfigurationKeys": ["retention.bytes"]});
            let get = Request::new("DescribeConfigs", 4, json!({"Resources": [get]}));
            self.wait_for(&get, |reply| reply["Results"][0]["Configs"][0]["Value"] == mark);
        }
    }

    /// Waits until the coordinator has acted on what was sent to it, though it may hold the replies back. Kafka has one
    /// thread at each stage and one queue for all groups, and a write ends after those before it.
    pub fn await_coordinator(&mut self) {
        self.ask(&Request::new("ApiVersions", 0, json!({})));
        self.ask(&Request::new("DeleteGroups", 2, json!({"GroupsNames": [BARRIER_TOPIC]})));
    }
}
