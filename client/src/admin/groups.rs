//! Listing, describing and deleting groups.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_describe_response::Assignment as Reconciled;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, ListGroupsRequest,
};

use super::{Admin, Each, known, owned};

use crate::consumer::protocol::Assignment;
use crate::error::only;
use crate::{Address, Connection, Error, TopicPartition, text};

const CONSUMER: &str = "consumer";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupListing {
    /// As the broker names it: `Empty`, `Stable`, `PreparingRebalance` and so on.
    pub state: String,
    /// The protocol that it rebalances by: `classic`, `consumer` (KIP-848), `share` or `streams`.
    pub kind: String,
    /// What its members are: `consumer` or `connect`, say. Empty for a group that only holds offsets.
    pub protocol_type: String,
}

impl GroupListing {
    pub fn is_of_consumers(&self) -> bool {
        ["classic", CONSUMER].contains(&self.kind.as_str()) && ["", CONSUMER].contains(&self.protocol_type.as_str())
    }
}

/// Epochs and targets exist only under KIP-848.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupDescription {
    pub state: String,
    pub coordinator: Address,
    /// Empty until the members have agreed on one.
    pub assignor: String,
    pub epoch: Option<i32>,
    pub target_epoch: Option<i32>,
    pub members: Vec<MemberDescription>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberDescription {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    pub assignment: BTreeSet<TopicPartition>,
    pub target_assignment: BTreeSet<TopicPartition>,
    pub epoch: Option<i32>,
    /// In a KIP-848 group, whether this member has left the classic protocol behind.
    pub upgraded: Option<bool>,
}

impl Admin {
    /// Each broker knows only its own groups, so this fails unless all of the live ones answer.
    pub async fn list_groups(&self) -> Result<BTreeMap<String, GroupListing>, Error> {
        self.gather(|_, broker| self.groups_at(broker)).await
    }

    async fn groups_at(&self, broker: Connection) -> Result<Vec<(String, GroupListing)>, Error> {
        let reply = self.client.ask(&broker, &ListGroupsRequest::default()).await?;
        Error::check(reply.error_code, None)?;
        let groups = reply.groups.into_iter().map(|told| {
            let kind = if told.group_type.is_empty() { "classic".into() } else { told.group_type.to_lowercase() };
            let (state, protocol_type) = (told.group_state.to_string(), told.protocol_type.to_string());
            (told.group_id.to_string(), GroupListing { state, kind, protocol_type })
        });
        Ok(groups.collect())
    }

    /// A group that does not exist fails with `GroupIdNotFound`.
    pub async fn describe_groups(&self, groups: &[impl AsRef<str>]) -> Each<String, GroupDescription> {
        self.each_alone(owned(groups), |group| async move {
            // There is a request for each protocol, and neither knows the other's groups.
            let coordinator = self.client.coordinator(&group).await?;
            match self.describe_reconciling(&coordinator, &group).await {
                Err(Error::Unsupported { .. })
                | Err(Error::Refused {
                    code: ResponseError::GroupIdNotFound | ResponseError::UnsupportedVersion,
                    ..
                }) => self.describe_classic(&coordinator, &group).await,
                described => described,
            }
        })
        .await
    }

    async fn describe_classic(&self, coordinator: &Connection, group: &str) -> Result<GroupDescription, Error> {
        let request = DescribeGroupsRequest::default().with_groups(vec![text(group)]);
        let told = only(self.client.ask(coordinator, &request).await?.groups)?;
        Error::check(told.error_code, told.error_message.as_ref())?;
        // This is how Kafka said it before 4.0.
        if told.group_state == *"Dead" {
            return Err(ResponseError::GroupIdNotFound.into());
        }
        let members = told.members.into_iter().map(|member| {
            let is_assigned = told.protocol_type == *CONSUMER && !member.member_assignment.is_empty();
            let assignment = is_assigned.then(|| Assignment::decode(member.member_assignment)).transpose()?;
            Ok(MemberDescription {
                id: member.member_id.to_string(),
                instance_id: member.group_instance_id.map(|id| id.to_string()),
                client_id: member.client_id.to_string(),
                host: member.client_host.to_string(),
                assignment: assignment.into_iter().flat_map(|assignment| assignment.partitions).collect(),
                ..MemberDescription::default()
            })
        });
        Ok(GroupDescription {
            state: told.group_state.to_string(),
            coordinator: coordinator.address().clone(),
            assignor: told.protocol_data.to_string(),
            epoch: None,
            target_epoch: None,
            members: members.collect::<Result<_, Error>>()?,
        })
    }

    async fn describe_reconciling(&self, coordinator: &Connection, group: &str) -> Result<GroupDescription, Error> {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(group)]);
        let told = only(self.client.ask(coordinator, &request).await?.groups)?;
        Error::check(told.error_code, told.error_message.as_ref())?;
        let partitions = |assignment: &Reconciled| {
            let topics = assignment.topic_partitions.iter();
            topics
                .flat_map(|of| of.partitions.iter().map(|&at| TopicPartition::new(of.topic_name.as_str(), at)))
                .collect()
        };
        let members = told.members.iter().map(|member| MemberDescription {
            id: member.member_id.to_string(),
            instance_id: member.instance_id.as_ref().map(|id| id.to_string()),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            assignment: partitions(&member.assignment),
            target_assignment: partitions(&member.target_assignment),
            epoch: Some(member.member_epoch),
            upgraded: known(member.member_type).map(|kind| kind == 1),
        });
        Ok(GroupDescription {
            state: told.group_state.to_string(),
            coordinator: coordinator.address().clone(),
            assignor: told.assignor_name.to_string(),
            epoch: Some(told.group_epoch),
            target_epoch: Some(told.assignment_epoch),
            members: members.collect(),
        })
    }

    /// Deletes groups that have no members, with their offsets.
    pub async fn delete_groups(&self, groups: &[impl AsRef<str>]) -> Each<String, ()> {
        self.each_alone(owned(groups), |group| async move {
            let request = DeleteGroupsRequest::default().with_groups_names(vec![text(&group)]);
            let told = only(self.client.ask(&self.client.coordinator(&group).await?, &request).await?.results)?;
            Error::check(told.error_code, told.error_message.as_ref())
        })
        .await
    }
}
