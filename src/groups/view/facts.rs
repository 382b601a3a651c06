//! A consumer group's facts as Kafka's records. Their values are in its flexible encoding.

use bytes::BufMut;
use logboom_raft::coordination::{ConsumerProfile, Fact, Holding, PartitionMap};

/// Every one of these values is at its first version.
const VALUE_VERSION: i16 = 0;

/// The key's type, the member that the key names after the group, and the value.
pub fn encode(fact: &Fact) -> (i16, Option<&str>, Option<Vec<u8>>) {
    match fact {
        Fact::Epoch(epoch) => (3, None, value(epoch, |out, epoch| out.int(epoch.number).end())),
        Fact::Member(id, profile) => (5, Some(id), value(profile, |out, profile| out.profile(profile))),
        Fact::TargetEpoch(epoch) => (6, None, value(epoch, |out, epoch| out.int(*epoch).end())),
        Fact::Target(id, target) => {
            (7, Some(id), value(target, |out, target| out.partitions(target, |out, _| out.end()).end()))
        }
        Fact::Holding(id, holding) => (8, Some(id), value(holding, |out, holding| out.holding(holding))),
    }
}

fn value<T>(value: &Option<T>, write: impl FnOnce(Flexible, &T) -> Flexible) -> Option<Vec<u8>> {
    value.as_ref().map(|value| write(Flexible(VALUE_VERSION.to_be_bytes().into()), value).0)
}

#[derive(Default)]
struct Flexible(Vec<u8>);

impl Flexible {
    fn profile(self, profile: &ConsumerProfile) -> Flexible {
        let out = self
            .text(profile.instance_id.as_deref())
            .text(profile.rack.as_deref())
            .text(Some(&profile.client_id))
            .text(Some(&profile.client_host))
            .array(profile.subscription.names.iter(), |out, name| out.text(Some(name)))
            .text(Some(&profile.subscription.pattern))
            .int(profile.rebalance_timeout.as_millis() as i32)
            .text(profile.assignor.as_deref());
        let Some(classic) = &profile.classic else { return out.end() };
        // A tagged structure that may be null begins by saying that it is not.
        let terms = Flexible::default().varint(1).int(classic.session_timeout.as_millis() as i32);
        let terms =
            terms.array(classic.protocols.iter(), |out, each| out.text(Some(&each.name)).bytes(&each.metadata).end());
        out.end_with_tag(terms.end())
    }

    fn holding(self, holding: &Holding) -> Flexible {
        let state = if holding.revoking.is_empty() { 2 * usize::from(holding.waiting) } else { 1 };
        let epochs = |out: Flexible, epochs: Vec<i32>| out.end_with_tag(Flexible::default().ints(epochs));
        let out = self.int(holding.epoch).int(holding.previous_epoch).varint(state);
        out.partitions(&holding.assigned, epochs).partitions(&holding.revoking, epochs).end()
    }

    fn partitions<T: Copy>(self, map: &PartitionMap<T>, end: impl Fn(Flexible, Vec<T>) -> Flexible) -> Flexible {
        self.array(map.topics(), |out, (topic, indexes, values)| end(out.raw(topic.0.as_bytes()).ints(indexes), values))
    }

    /// Ends a structure with no tagged fields.
    fn end(self) -> Flexible {
        self.varint(0)
    }

    /// Ends a structure with one tagged field, number 0.
    fn end_with_tag(self, field: Flexible) -> Flexible {
        self.varint(1).varint(0).varint(field.0.len()).raw(&field.0)
    }

    fn array<I: ExactSizeIterator>(self, items: I, write: impl Fn(Flexible, I::Item) -> Flexible) -> Flexible {
        let out = self.varint(items.len() + 1);
        items.fold(out, write)
    }

    fn ints(self, numbers: Vec<i32>) -> Flexible {
        self.array(numbers.into_iter(), Flexible::int)
    }

    fn text(self, text: Option<&str>) -> Flexible {
        match text {
            Some(text) => self.bytes(text.as_bytes()),
            None => self.varint(0),
        }
    }

    fn bytes(self, bytes: &[u8]) -> Flexible {
        self.varint(bytes.len() + 1).raw(bytes)
    }

    fn int(self, number: i32) -> Flexible {
        self.raw(&number.to_be_bytes())
    }

    fn varint(mut self, mut number: usize) -> Flexible {
        while number >= 0x80 {
            self.0.put_u8(number as u8 | 0x80);
            number >>= 7;
        }
        self.raw(&[number as u8])
    }

    fn raw(mut self, bytes: &[u8]) -> Flexible {
        self.0.put_slice(bytes);
        self
    }
}
