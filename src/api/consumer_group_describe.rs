//! ConsumerGroupDescribe: each consumer group's epochs, and what its members hold and are meant to hold.

use std::collections::BTreeSet;

use kafka_protocol::messages::consumer_group_describe_response::{Assignment, DescribedGroup, Member, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};
use logboom_raft::Image;
use logboom_raft::coordination::PartitionSet;

use super::describe_groups::ALL_OPERATIONS;
use super::failure::Failure;
use super::{Context, text};
use crate::groups::Description;

pub async fn handle(context: &Context, request: ConsumerGroupDescribeRequest) -> ConsumerGroupDescribeResponse {
    let image = context.broker.image();
    // A description can be large, so repeating an id does not repeat it.
    let mut seen = BTreeSet::new();
    let groups = request.group_ids.iter().filter(|id| seen.insert(id.as_str())).map(|id| {
        let group = match context.broker.groups.describe_consumer(id).map_err(Failure::from) {
            Ok(group) if request.include_authorized_operations => {
                describe(&image, group).with_authorized_operations(ALL_OPERATIONS)
            }
            Ok(group) => describe(&image, group),
            Err(Failure { code, message }) => {
                DescribedGroup::default().with_error_code(code.code()).with_error_message(message)
            }
        };
        group.with_group_id(id.clone())
    });
    ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
}

fn describe(image: &Image, group: Description) -> DescribedGroup {
    let members = group.members.iter().map(|(id, member)| {
        let profile = &member.profile;
        Member::default()
            .with_member_id(text(id))
            .with_instance_id(profile.instance_id.as_ref().map(text))
            .with_rack_id(profile.rack.as_ref().map(text))
            .with_member_epoch(member.holding.epoch)
            .with_client_id(text(&profile.client_id))
            .with_client_host(text(&profile.client_host))
            .with_subscribed_topic_names(profile.subscription.names.iter().map(text).collect())
            .with_subscribed_topic_regex(Some(text(&profile.subscription.pattern)))
            .with_assignment(assignment(image, &member.holding.partitions().collect()))
            .with_target_assignment(assignment(image, &member.target))
            .with_member_type((!member.is_classic()).into())
    });
    DescribedGroup::default()
        .with_group_state(text(group.state))
        .with_group_epoch(group.epoch)
        .with_assignment_epoch(group.target_epoch)
        .with_assignor_name(text(group.assignor))
        .with_members(members.collect())
}

/// Leaves out the topics that have been deleted.
fn assignment(image: &Image, partitions: &PartitionSet) -> Assignment {
    let topics = partitions.topics().filter_map(|(id, indexes, _)| {
        let topic = TopicPartitions::default().with_topic_id(id.0).with_topic_name(text(&image.topic(id)?.name));
        Some(topic.with_partitions(indexes))
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
