//! The ids that brokers hand out, paired between the two sides.
//!
//! When both replies show a new id in the same place, the two get one name, such as `producer#2`. Stories and reports use
//! that name, and each side's requests get its own id. From then on each must show where the other does.

use serde_json::Value;

use crate::json::rewrite;

/// Ids that stories make up. No broker hands them out, so they are compared as they are.
pub const MADE_UP_TOPIC: &str = "ffffffff-0000-4000-8000-000000000001";
pub const MADE_UP_PRODUCER: i64 = 1 << 40;
pub const MADE_UP_SESSION: i64 = 7;
/// The start of a member id that a story chose.
pub const MADE_UP_MEMBER: &str = "chosen-";

#[derive(Default)]
pub struct Ids(Vec<Paired>);

struct Paired {
    kind: &'static str,
    name: String,
    ids: [Value; 2],
}

/// What kind of id this is, if a broker chose it.
fn kind(field: &str, value: &Value) -> Option<&'static str> {
    let is_chosen = |text: &str| !text.is_empty() && !text.starts_with(MADE_UP_MEMBER);
    let is_drawn = |uuid: &str| uuid != MADE_UP_TOPIC && uuid.contains(|digit| digit != '0' && digit != '-');
    Some(match (field, value.as_str(), value.as_i64()) {
        ("TopicId", Some(uuid), _) if is_drawn(uuid) => "topic",
        ("ReplicaDirectoryId", Some(uuid), _) if is_drawn(uuid) => "store",
        ("MemberId" | "Leader", Some(text), _) if is_chosen(text) => "member",
        ("ClusterId", Some(text), _) if is_chosen(text) => "cluster",
        ("LogDir", Some(text), _) if is_chosen(text) => "directory",
        ("ProducerId", _, Some(0..MADE_UP_PRODUCER)) => "producer",
        ("SessionId", _, Some(id)) if id != 0 && id != MADE_UP_SESSION => "session",
        ("Port", _, Some(1..)) => "port",
        _ => return None,
    })
}

impl Ids {
    fn name(&self, side: usize, kind: &str, id: &Value) -> Option<&str> {
        self.0.iter().find(|paired| paired.kind == kind && paired.ids[side] == *id).map(|paired| &*paired.name)
    }

    /// Pairs two values of a field, if both are ids that have not been seen.
    pub fn learn(&mut self, field: &str, ids: [&Value; 2]) {
        let new = |side: usize| kind(field, ids[side]).filter(|kind| self.name(side, kind, ids[side]).is_none());
        if let (Some(kind), Some(_)) = (new(0), new(1)) {
            let name = format!("{kind}#{}", self.0.iter().filter(|paired| paired.kind == kind).count() + 1);
            self.0.push(Paired { kind, name, ids: ids.map(Value::clone) });
        }
    }

    /// Part of one side's reply, with names for its ids. One that is not paired is `topic#?` or the like.
    pub fn named(&self, side: usize, field: &str, value: &Value) -> Value {
        let mut value = value.clone();
        rewrite(field, &mut value, &mut |field, value| {
            if let Some(kind) = kind(field, value) {
                *value = self.name(side, kind, value).map_or(format!("{kind}#?"), str::to_owned).into();
            }
        });
        value
    }

    /// A request, with one side's ids for the names in it.
    pub fn resolved(&self, side: usize, request: &Value) -> Value {
        let mut request = request.clone();
        rewrite("", &mut request, &mut |_, value| {
            if let Some(paired) = self.0.iter().find(|paired| *value == paired.name) {
                *value = paired.ids[side].clone();
            }
        });
        request
    }
}
