//! What the coordinator reads from a generation. The rest of it is the clients' to interpret.

use std::collections::BTreeSet;

use bytes::{Buf, Bytes};
use logboom_raft::coordination::{Generation, GenerationMember};

use crate::groups::consumer::PROTOCOL_TYPE;

/// About how many bytes it takes to store.
pub fn weight(generation: &Generation) -> usize {
    let weight = |member: &GenerationMember| {
        let profile = &member.profile;
        let texts = [&member.id, &profile.client_id, &profile.client_host].into_iter().chain(&profile.instance_id);
        texts.map(|text| text.len()).sum::<usize>() + member.subscription.len() + member.assignment.len()
    };
    generation.members.iter().map(weight).sum()
}

/// The names of the topics that the members read, if they are consumers whose subscriptions can be understood.
pub fn subscribed_topics(generation: &Generation) -> Option<BTreeSet<Bytes>> {
    if &*generation.protocol_type != PROTOCOL_TYPE {
        return None;
    }
    let mut topics = BTreeSet::new();
    for member in &generation.members {
        // Every version of a subscription begins with the version and the topics.
        let mut subscription = member.subscription.clone();
        subscription.try_get_i16().ok()?;
        for _ in 0..subscription.try_get_u32().ok()? {
            let length = usize::from(subscription.try_get_u16().ok()?);
            topics.insert((length <= subscription.len()).then(|| subscription.split_to(length))?);
        }
    }
    Some(topics)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use logboom_raft::coordination::MemberProfile;

    use super::*;

    fn generation(protocol_type: &str, subscriptions: &[&'static [u8]]) -> Generation {
        let profile = MemberProfile {
            instance_id: None,
            client_id: "".into(),
            client_host: "".into(),
            session_timeout: Duration::ZERO,
            rebalance_timeout: Duration::ZERO,
        };
        let member = |subscription: &&'static [u8]| GenerationMember {
            id: "member".into(),
            profile: profile.clone(),
            subscription: Bytes::from_static(subscription),
            assignment: Bytes::new(),
        };
        let members = subscriptions.iter().map(member).collect();
        Generation { protocol_type: protocol_type.into(), members, ..Generation::default() }
    }

    #[test]
    fn subscriptions_count_only_if_all_can_be_read() {
        let (ab, c): (&[u8], &[u8]) = (b"\0\0\0\0\0\x02\0\x01a\0\x01b", b"\0\x09\0\0\0\x01\0\x01c and later fields");
        assert_eq!(subscribed_topics(&generation("consumer", &[ab, c])), Some(["a", "b", "c"].map(Bytes::from).into()));
        assert_eq!(subscribed_topics(&generation("connect", &[ab])), None);
        for cut in 0..ab.len() {
            assert_eq!(subscribed_topics(&generation("consumer", &[c, &ab[..cut]])), None);
        }
    }
}
