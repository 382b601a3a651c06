//! `logboom consumer-groups --reset-offsets`
//!
//! Every group is planned before any is moved, so a plan that cannot be made leaves all of them as they were.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use kafka_protocol::ResponseError;
use logboom_client::admin::TopicDescription;
use logboom_client::{Admin, Committed, Error, Position, TopicPartition};
use serde::Serialize;

use super::target::{Target, TargetArgs};
use super::{is_refusal, offsets_file};
use crate::cli::common::{Progress, Table, advise, in_batches, java, joined};

#[derive(clap::Args)]
#[command(next_help_heading = "Resetting", about = None, long_about = None)]
pub struct ResetArgs {
    /// A topic, or some of its partitions as in orders:0,1. May be repeated
    #[arg(long, conflicts_with_all = ["list", "describe", "all_topics", "from_file"])]
    pub topic: Vec<Scope>,
    /// Every partition that the group has an offset for
    #[arg(long)]
    all_topics: bool,
    /// Only print the new offsets, which is the default
    #[arg(long, conflicts_with_all = ["execute", "delete", "delete_offsets"])]
    dry_run: bool,
    /// Commit the new offsets
    #[arg(long)]
    execute: bool,
    /// Print CSV that --from-file can read
    #[arg(long)]
    pub export: bool,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(Clone)]
pub struct Scope {
    pub topic: String,
    /// `None` for all of them.
    pub partitions: Option<Vec<i32>>,
}

impl FromStr for Scope {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Scope, &'static str> {
        let (topic, list) = text.split_once(':').map_or((text, None), |(topic, list)| (topic, Some(list)));
        let partitions = list.map(|list| list.split(',').map(|index| index.trim().parse()).collect()).transpose();
        Ok(Scope { topic: topic.to_owned(), partitions: partitions.map_err(|_| "write it as TOPIC or TOPIC:0,1,2")? })
    }
}

/// Why no plan can be made, in the words of Kafka's tool.
#[derive(Debug, thiserror::Error)]
#[error("The partitions \"{}\" {problem}", joined(partitions, ","))]
pub struct Impossible {
    partitions: Vec<TopicPartition>,
    problem: &'static str,
}

pub struct Reset<'a> {
    flags: &'a ResetArgs,
    target: Target,
    has_one_group: bool,
}

impl ResetArgs {
    /// `groups` are those named with `--group`.
    pub fn read(&self, groups: &[String]) -> Result<Reset<'_>> {
        let target = self.target.read(groups)?;
        let has_scope = self.all_topics || !self.topic.is_empty() || matches!(target, Target::File(_));
        ensure!(has_scope, "say which partitions to reset, with --topic or --all-topics");
        if !self.execute && !self.dry_run {
            advise("This is a dry run. Add --execute to move the offsets.");
        }
        Ok(Reset { flags: self, target, has_one_group: groups.len() == 1 })
    }
}

impl Reset<'_> {
    pub async fn run(&self, admin: &Admin, groups: &[String]) -> Result<Plans> {
        let topics = admin.list_topics().await?;
        let (progress, mut plans) = (Progress::new("groups", Some(groups.len() as u64)), Vec::new());
        for group in groups {
            plans.push(self.plan(admin, &topics, group).await?);
            progress.advance(1);
        }
        drop(progress);
        if self.flags.execute {
            commit(admin, &mut plans).await;
        }
        let format = if self.flags.export { Format::Csv { with_group: !self.has_one_group } } else { Format::Table };
        let plans = Plans { executed: self.flags.execute, groups: plans, format };
        if self.flags.export {
            // Kafka's tool prints these among the CSV, and then cannot read the file back.
            plans.groups.iter().flat_map(Plan::remarks).for_each(advise);
        }
        Ok(plans)
    }

    async fn plan(&self, admin: &Admin, topics: &BTreeMap<String, TopicDescription>, group: &str) -> Result<Plan> {
        let mut plan = Plan { group: group.to_owned(), is_refusal: true, ..Plan::default() };
        let ids = [group];
        let (mut described, mut committed) = tokio::join!(admin.describe_groups(&ids), admin.group_offsets(&ids));
        match described.remove(group).context("the group was not described")? {
            Ok(described) if described.state != "Empty" => {
                let why = format!("is inactive, but the current state is {}.", described.state);
                plan.error = Some(format!("Assignments can only be reset if the group '{group}' {why}"));
                return Ok(plan);
            }
            Err(error) if error.code() != Some(ResponseError::GroupIdNotFound) => return Err(error.into()),
            _ => {}
        }
        let committed = committed.remove(group).context("the group's offsets were not listed")??;
        let partitions = match &self.target {
            Target::File(file) if !file.contains_key(group) => {
                plan.error = Some(format!("No reset plan for group {group} found."));
                return Ok(plan);
            }
            Target::File(file) => file[group].keys().cloned().collect(),
            _ if self.flags.all_topics => committed.keys().cloned().collect(),
            _ => self.named_partitions(topics)?,
        };
        check(&partitions, topics)?;

        let (starts, ends, at_time) = self.look_up(admin, &partitions).await?;
        for (n, partition) in partitions.into_iter().enumerate() {
            let (start, end) = (starts[n].unwrap_or(0), ends[n].context("a partition has no end")?);
            let current = committed.get(&partition).map(|committed| committed.offset);
            let within_log = |wanted: i64| {
                let offset = wanted.max(start).min(end);
                if offset != wanted {
                    advise(format_args!("{partition} holds offsets {start} to {end}, so {wanted} becomes {offset}."));
                }
                offset
            };
            let new_offset = match &self.target {
                Target::Earliest => start,
                Target::Latest => end,
                Target::Current => current.unwrap_or(end),
                Target::Offset(offset) => within_log(*offset),
                Target::File(file) => within_log(file[group][&partition]),
                Target::Shift(count) => {
                    let lacking = || format!("cannot shift {partition}: the group {group:?} has no offset for it");
                    within_log(current.with_context(lacking)?.saturating_add(*count))
                }
                Target::Time(_) | Target::Ago(_) => at_time[n].unwrap_or_else(|| {
                    let TopicPartition { topic, index } = &partition;
                    let warning = format!("Partition {index} from topic {topic} is empty.");
                    plan.warnings.push(format!("{warning} Falling back to latest known offset."));
                    end
                }),
            };
            plan.offsets.push(Move {
                topic: partition.topic,
                partition: partition.index,
                current_offset: current,
                new_offset,
            });
        }
        Ok(plan)
    }

    fn named_partitions(&self, topics: &BTreeMap<String, TopicDescription>) -> Result<Vec<TopicPartition>, Error> {
        let mut partitions = BTreeSet::new();
        for Scope { topic, partitions: indexes } in &self.flags.topic {
            let all = || Some(topics.get(topic)?.partitions.iter().map(|state| state.partition).collect());
            let indexes: Vec<i32> = indexes.clone().or_else(all).ok_or_else(|| {
                advise(format_args!("There is no topic {topic:?}."));
                ResponseError::UnknownTopicOrPartition
            })?;
            partitions.extend(indexes.into_iter().map(|index| TopicPartition::new(topic, index)));
        }
        Ok(partitions.into_iter().collect())
    }

    /// Each partition's start, its end, and its offset at the target's time if there is one. All are in order.
    async fn look_up(&self, admin: &Admin, partitions: &[TopicPartition]) -> Result<(Found, Found, Found), Error> {
        let find = async |position: Option<Position>| -> Result<Found, Error> {
            let Some(position) = position else { return Ok(Found::new()) };
            let found = admin.list_offsets(partitions, position).await.into_values();
            found.map(|found| Ok(found?.map(|found| found.offset))).collect()
        };
        let time = match self.target {
            Target::Time(time) => Some(time),
            Target::Ago(millis) => Some(admin.client().env().clock.unix_millis().saturating_sub(millis)),
            _ => None,
        };
        // A broker takes a time before 1970 for a command, such as "latest".
        let time = time.map(|time| Position::Time(time.max(0)));
        tokio::try_join!(find(Some(Position::Earliest)), find(Some(Position::Latest)), find(time))
    }
}

type Found = Vec<Option<i64>>;

fn check(partitions: &[TopicPartition], topics: &BTreeMap<String, TopicDescription>) -> Result<(), Impossible> {
    let state = |it: &TopicPartition| topics.get(&it.topic)?.partitions.get(usize::try_from(it.index).ok()?);
    let refuse = |problem, has_it: &dyn Fn(&TopicPartition) -> bool| {
        let partitions: Vec<_> = partitions.iter().filter(|partition| has_it(partition)).cloned().collect();
        if partitions.is_empty() { Ok(()) } else { Err(Impossible { partitions, problem }) }
    };
    refuse("do not exist", &|partition| state(partition).is_none())?;
    refuse("have no leader", &|partition| state(partition).is_some_and(|state| state.leader.is_none()))
}

async fn commit(admin: &Admin, plans: &mut [Plan]) {
    let commits = |plan: &Plan| {
        let offsets =
            plan.offsets.iter().map(|it| (TopicPartition::new(&it.topic, it.partition), it.new_offset.into()));
        (plan.group.clone(), offsets.collect::<BTreeMap<_, Committed>>())
    };
    let commits: Vec<_> = plans.iter().filter(|plan| !plan.offsets.is_empty()).map(commits).collect();
    let results =
        in_batches("groups", &commits, async |some| admin.alter_group_offsets(&some.iter().cloned().collect()).await)
            .await;
    for plan in plans {
        if let Some(Err(error)) = results.get(&plan.group) {
            plan.error = Some(format!("Cannot reset the group '{}': {}", plan.group, java::message(error)));
            plan.is_refusal = is_refusal(error);
            plan.offsets.clear();
        }
    }
}

#[derive(Serialize)]
pub struct Plans {
    executed: bool,
    groups: Vec<Plan>,
    #[serde(skip)]
    format: Format,
}

enum Format {
    Table,
    Csv { with_group: bool },
}

#[derive(Default, Serialize)]
struct Plan {
    group: String,
    error: Option<String>,
    #[serde(skip)]
    is_refusal: bool,
    warnings: Vec<String>,
    offsets: Vec<Move>,
}

#[derive(Serialize)]
struct Move {
    topic: String,
    partition: i32,
    current_offset: Option<i64>,
    new_offset: i64,
}

impl Plans {
    /// Says of each error whether it was a refusal.
    pub fn errors(&self) -> impl Iterator<Item = bool> {
        self.groups.iter().filter(|plan| plan.error.is_some()).map(|plan| plan.is_refusal)
    }
}

impl Plan {
    fn remarks(&self) -> impl Iterator<Item = String> {
        let warnings = self.warnings.iter().map(|warning| format!("Warn: {warning}"));
        warnings.chain(self.error.iter().map(|error| format!("Error: {error}")))
    }
}

impl Display for Plans {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let moves = self.groups.iter().flat_map(|plan| plan.offsets.iter().map(|it| (plan.group.as_str(), it)));
        if let Format::Csv { with_group } = self.format {
            for (group, Move { topic, partition, new_offset, .. }) in moves {
                writeln!(f, "{}", offsets_file::line(with_group.then_some(group), topic, *partition, *new_offset))?;
            }
            return writeln!(f);
        }
        self.groups.iter().flat_map(Plan::remarks).try_for_each(|remark| writeln!(f, "\n{remark}"))?;
        let mut table = Table::new(["GROUP", "TOPIC", "PARTITION", "NEW-OFFSET"]);
        moves.for_each(|(group, it)| {
            table.row([group, &it.topic, &it.partition.to_string(), &it.new_offset.to_string()])
        });
        if self.groups.is_empty() { writeln!(f) } else { write!(f, "\n{table}") }
    }
}
