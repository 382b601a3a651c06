//! `logboom consumer-groups --describe`

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use anyhow::Result;
use kafka_protocol::ResponseError;
use logboom_client::admin::{GroupDescription, MemberDescription};
use logboom_client::{Admin, Committed, Position, TopicPartition};
use serde::Serialize;

use crate::cli::common::{Table, advise, in_batches, joined};

#[derive(Clone, Copy, PartialEq)]
pub enum View {
    Offsets,
    Members,
    State,
}

#[derive(Serialize)]
pub struct Descriptions {
    groups: Vec<Group>,
    #[serde(skip)]
    view: View,
    #[serde(skip)]
    verbose: bool,
}

#[derive(Serialize)]
struct Group {
    group: String,
    state: String,
    coordinator: String,
    coordinator_id: Option<i32>,
    assignment_strategy: Option<String>,
    epoch: Option<i32>,
    target_epoch: Option<i32>,
    members: Vec<Member>,
    /// Looked up only for the view that shows them.
    #[serde(skip_serializing_if = "Option::is_none")]
    offsets: Option<Vec<Offset>>,
}

#[derive(Serialize)]
struct Member {
    consumer_id: String,
    group_instance_id: Option<String>,
    host: String,
    client_id: String,
    epoch: Option<i32>,
    assignment: Assignment,
    target_assignment: Assignment,
    upgraded: Option<bool>,
}

/// Partition numbers by topic.
#[derive(Default, Serialize)]
struct Assignment(BTreeMap<String, Vec<i32>>);

#[derive(Serialize)]
struct Offset {
    topic: String,
    partition: i32,
    leader_epoch: Option<i32>,
    current_offset: Option<i64>,
    log_end_offset: Option<i64>,
    lag: Option<i64>,
    consumer_id: Option<String>,
    host: Option<String>,
    client_id: Option<String>,
}

/// Groups that `were_listed` may have gone since, which is no error.
pub async fn describe(
    admin: &Admin,
    ids: &[String],
    view: View,
    verbose: bool,
    were_listed: bool,
) -> Result<Descriptions> {
    let brokers = admin.describe_cluster().await?.brokers;
    let answers: Vec<_> = in_batches("groups", ids, async |ids| {
        let with_offsets = if view == View::Offsets { ids } else { &[] };
        let (described, mut committed) = tokio::join!(admin.describe_groups(ids), admin.group_offsets(with_offsets));
        described.into_iter().map(|(id, described)| (committed.remove(&id), id, described)).collect()
    })
    .await;

    let mut groups = Vec::new();
    for (committed, id, described) in answers {
        let described = match described {
            Err(error) if were_listed && error.code() == Some(ResponseError::GroupIdNotFound) => continue,
            described => described?,
        };
        match described.state.as_str() {
            "Stable" => {}
            "Empty" => advise(format_args!("\nConsumer group '{id}' has no active members.")),
            _ => advise(format_args!("\nWarning: Consumer group '{id}' is rebalancing.")),
        }
        let coordinator = brokers.iter().find(|(_, broker)| broker.address == described.coordinator);
        groups.push(Group {
            group: id,
            offsets: committed.transpose()?.map(|committed| offsets(&described, &committed)),
            state: described.state,
            coordinator: described.coordinator.to_string(),
            coordinator_id: coordinator.map(|(&id, _)| id),
            assignment_strategy: Some(described.assignor).filter(|name| !name.is_empty()),
            epoch: described.epoch,
            target_epoch: described.target_epoch,
            members: described.members.into_iter().map(Member::from).collect(),
        });
    }
    // The ends are read after the commits, so that no lag comes out negative.
    add_lag(admin, groups.iter_mut().flat_map(|group| group.offsets.iter_mut().flatten()).collect()).await;
    Ok(Descriptions { groups, view, verbose })
}

/// Each member's partitions, the busiest member first, and then those that nobody reads.
fn offsets(group: &GroupDescription, committed: &BTreeMap<TopicPartition, Committed>) -> Vec<Offset> {
    let mut members = Vec::from_iter(&group.members);
    members.sort_by_key(|member| Reverse(member.assignment.len()));
    let owned =
        members.iter().flat_map(|&member| member.assignment.iter().map(move |partition| (partition, Some(member))));
    let is_unowned = |partition: &&TopicPartition| members.iter().all(|member| !member.assignment.contains(partition));
    let rows = owned.chain(committed.keys().filter(is_unowned).map(|partition| (partition, None)));
    let offset = |(partition, owner): (&TopicPartition, Option<&MemberDescription>)| Offset {
        topic: partition.topic.clone(),
        partition: partition.index,
        leader_epoch: committed.get(partition).and_then(|committed| committed.leader_epoch),
        current_offset: committed.get(partition).map(|committed| committed.offset),
        log_end_offset: None,
        lag: None,
        consumer_id: owner.map(|member| member.id.clone()),
        host: owner.map(|member| member.host.clone()),
        client_id: owner.map(|member| member.client_id.clone()),
    };
    rows.map(offset).collect()
}

async fn add_lag(admin: &Admin, rows: Vec<&mut Offset>) {
    let partitions: Vec<_> = rows.iter().map(|row| TopicPartition::new(&row.topic, row.partition)).collect();
    let ends = admin.list_offsets(&partitions, Position::Latest).await;
    for (partition, error) in ends.iter().filter_map(|(partition, end)| Some((partition, end.as_ref().err()?))) {
        advise(format_args!("Warning: the end of {partition} is not known: {error}"));
    }
    for (row, partition) in rows.into_iter().zip(&partitions) {
        row.log_end_offset = ends[partition].clone().ok().flatten().map(|end| end.offset);
        row.lag = row.log_end_offset.zip(row.current_offset).map(|(end, current)| end - current);
    }
}

impl From<MemberDescription> for Member {
    fn from(member: MemberDescription) -> Member {
        Member {
            consumer_id: member.id,
            group_instance_id: member.instance_id,
            host: member.host,
            client_id: member.client_id,
            epoch: member.epoch,
            assignment: member.assignment.into(),
            target_assignment: member.target_assignment.into(),
            upgraded: member.upgraded,
        }
    }
}

impl From<BTreeSet<TopicPartition>> for Assignment {
    fn from(partitions: BTreeSet<TopicPartition>) -> Assignment {
        let mut assignment = Assignment::default();
        for TopicPartition { topic, index } in partitions {
            assignment.0.entry(topic).or_default().push(index);
        }
        assignment
    }
}

impl Display for Assignment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let topics = self.0.iter().map(|(topic, partitions)| format!("{topic}:{}", joined(partitions, ",")));
        if self.0.is_empty() { f.write_str("-") } else { f.write_str(&joined(topics, ";")) }
    }
}

impl Display for Descriptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for group in &self.groups {
            let table = match self.view {
                View::Offsets if group.offsets.as_ref().is_none_or(Vec::is_empty) => continue,
                View::Offsets => group.offsets_table(self.verbose),
                View::Members => group.members_table(self.verbose),
                View::State => group.state_table(self.verbose),
            };
            write!(f, "\n{table}")?;
        }
        Ok(())
    }
}

impl Group {
    fn offsets_table(&self, verbose: bool) -> Table {
        let header = "GROUP TOPIC PARTITION LEADER-EPOCH CURRENT-OFFSET LOG-END-OFFSET LAG CONSUMER-ID HOST CLIENT-ID";
        let mut table = Table::new(header.split(' '));
        for row in self.offsets.iter().flatten() {
            table.row([
                self.group.clone(),
                row.topic.clone(),
                row.partition.to_string(),
                or_dash(&row.leader_epoch),
                or_dash(&row.current_offset),
                or_dash(&row.log_end_offset),
                or_dash(&row.lag),
                or_dash(&row.consumer_id),
                or_dash(&row.host),
                or_dash(&row.client_id),
            ]);
        }
        table.keep_if(verbose, &["LEADER-EPOCH"])
    }

    fn members_table(&self, verbose: bool) -> Table {
        let always = ["GROUP", "CONSUMER-ID", "GROUP-INSTANCE-ID", "HOST", "CLIENT-ID", "#PARTITIONS"];
        let details = ["CURRENT-EPOCH", "CURRENT-ASSIGNMENT", "TARGET-EPOCH", "TARGET-ASSIGNMENT", "UPGRADED"];
        let mut table = Table::new(always.iter().chain(&details));
        for member in &self.members {
            table.row([
                self.group.clone(),
                member.consumer_id.clone(),
                member.group_instance_id.clone().unwrap_or_default(),
                member.host.clone(),
                member.client_id.clone(),
                member.assignment.0.values().map(Vec::len).sum::<usize>().to_string(),
                or_dash(&member.epoch),
                member.assignment.to_string(),
                or_dash(&self.target_epoch),
                member.target_assignment.to_string(),
                or_dash(&member.upgraded),
            ]);
        }
        let has_static_member = self.members.iter().any(|member| member.group_instance_id.is_some());
        let is_migrating = [true, false].iter().all(|&is| self.members.iter().any(|it| it.upgraded == Some(is)));
        let table = table.keep_if(has_static_member, &["GROUP-INSTANCE-ID"]).keep_if(is_migrating, &["UPGRADED"]);
        table.keep_if(verbose, &details)
    }

    fn state_table(&self, verbose: bool) -> Table {
        let header = "GROUP,COORDINATOR (ID),ASSIGNMENT-STRATEGY,STATE,GROUP-EPOCH,TARGET-ASSIGNMENT-EPOCH,#MEMBERS";
        let mut table = Table::new(header.split(','));
        table.row([
            self.group.clone(),
            format!("{}  ({})", self.coordinator, or_dash(&self.coordinator_id)),
            or_dash(&self.assignment_strategy),
            self.state.clone(),
            or_dash(&self.epoch),
            or_dash(&self.target_epoch),
            self.members.len().to_string(),
        ]);
        table.keep_if(verbose, &["GROUP-EPOCH", "TARGET-ASSIGNMENT-EPOCH"])
    }
}

fn or_dash(value: &Option<impl Display>) -> String {
    value.as_ref().map_or("-".into(), ToString::to_string)
}
