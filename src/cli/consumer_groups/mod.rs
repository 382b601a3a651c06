//! `logboom consumer-groups`
//!
//! Kafka's tool prints a refusal about a group on standard output and still exits with 0, and scripts count on both.
//! So does this one, unless it prints JSON. A cluster that cannot be reached and bad input always end with 1.

mod delete_offsets;
mod describe;
mod list;
mod offsets_file;
mod pattern;
mod reset;
mod target;

use std::fmt::{self, Display};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ArgGroup;
use kafka_protocol::ResponseError::UnknownTopicOrPartition;
use logboom_client::{Admin, Error};
use serde::Serialize;

use super::common::{ConnectArgs, OutputArgs, Reported, block_on, in_batches, is_refusal, java, joined};

const ACTIONS: [&str; 6] = ["list", "describe", "delete", "reset_offsets", "delete_offsets", "validate_regex"];

/// List, describe or delete consumer groups, or move or delete their offsets.
#[derive(clap::Args)]
#[command(group(ArgGroup::new("action").required(true).args(ACTIONS)))]
#[command(after_help = "Examples:
  logboom consumer-groups --describe --group billing
  logboom consumer-groups --list --state stable,empty
  logboom consumer-groups --reset-offsets --group billing --topic orders:0,1 --by-duration PT1H --execute
  logboom consumer-groups --delete-offsets --group billing --topic orders")]
pub struct ConsumerGroups {
    /// Print the ids of groups
    #[arg(long)]
    list: bool,
    /// Print each partition's committed offset, lag and owner
    #[arg(long)]
    describe: bool,
    /// Delete groups that have no members, with their offsets
    #[arg(long, conflicts_with = "topic")]
    delete: bool,
    /// Move the offsets of groups that have no members
    #[arg(long)]
    reset_offsets: bool,
    /// Delete one group's offsets for topics that its members do not subscribe to
    #[arg(long, requires = "topic")]
    #[arg(conflicts_with_all = ["all_groups", "all_topics", "from_file", "export", "offsets", "members", "state", "kind"])]
    delete_offsets: bool,
    /// Say whether a consumer could subscribe with this pattern. It needs no cluster
    #[arg(long, value_name = "REGEX")]
    validate_regex: Option<String>,

    /// A group's id. May be repeated
    #[arg(long, value_name = "ID", conflicts_with_all = ["list", "all_groups"])]
    group: Vec<String>,
    /// Every consumer group
    #[arg(long)]
    all_groups: bool,
    /// Describe offsets and lag, which is the default
    #[arg(long, conflicts_with_all = ["members", "state", "list", "delete", "reset_offsets"])]
    offsets: bool,
    /// Describe the members
    #[arg(long, conflicts_with_all = ["state", "list", "delete", "reset_offsets"])]
    members: bool,
    /// Describe or list the state. A list can be limited to some states, as in stable,empty
    #[arg(long, value_name = "STATES", num_args = 0..=1, default_missing_value = "")]
    #[arg(conflicts_with_all = ["delete", "reset_offsets"])]
    state: Option<String>,
    /// List the type. The list can be limited to classic or consumer
    #[arg(long = "type", value_name = "TYPES", num_args = 0..=1, default_missing_value = "")]
    #[arg(conflicts_with_all = ["describe", "delete", "reset_offsets"])]
    kind: Option<String>,
    /// Describe epochs and assignments too
    #[arg(long, conflicts_with_all = ["list", "delete", "reset_offsets"])]
    verbose: bool,
    /// How long to keep trying each request [default: 30000]
    #[arg(long, value_name = "MS")]
    timeout: Option<u32>,

    #[command(flatten)]
    reset: reset::ResetArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    connect: ConnectArgs,
}

impl ConsumerGroups {
    pub fn run(self) -> Result<()> {
        if let Some(pattern) = &self.validate_regex {
            return self.output.print(&pattern::validate(pattern));
        }
        ensure!(!self.delete_offsets || self.group.len() == 1, "--delete-offsets takes exactly one --group");
        ensure!(
            self.list || self.all_groups || !self.group.is_empty(),
            "say which group, with --group or --all-groups"
        );
        let has_states = self.state.as_ref().is_some_and(|states| !states.is_empty());
        ensure!(self.list || !has_states, "--state takes a value only with --list");
        let filter = list::Filter::new(self.state.as_deref(), self.kind.as_deref())?;
        let reset = self.reset_offsets.then(|| self.reset.read(&self.group)).transpose()?;

        block_on(async {
            let timeout = Duration::from_millis(self.timeout.unwrap_or(30_000).into());
            let admin = self.connect.admin_with(|config| config.default_api_timeout = timeout).await?;
            if self.list {
                return self.output.print(&list::list(&admin, filter).await?);
            }
            let groups = self.groups(&admin).await?;
            let done = match reset {
                Some(reset) => self.reset(&admin, &groups, reset).await,
                None if self.delete_offsets => self.delete_offsets(&admin, &groups[0]).await,
                None if self.delete => self.delete(&admin, &groups).await,
                None => self.describe(&admin, &groups).await,
            };
            done.or_else(|error| self.tell_as_kafka_does(error))
        })
    }

    async fn groups(&self, admin: &Admin) -> Result<Vec<String>> {
        let mut groups = if self.all_groups { list::ids(admin).await? } else { self.group.clone() };
        groups.sort();
        groups.dedup();
        Ok(groups)
    }

    async fn describe(&self, admin: &Admin, groups: &[String]) -> Result<()> {
        let view = match (self.members, &self.state) {
            (true, _) => describe::View::Members,
            (_, Some(_)) => describe::View::State,
            _ => describe::View::Offsets,
        };
        self.output.print(&describe::describe(admin, groups, view, self.verbose, self.all_groups).await?)
    }

    async fn reset(&self, admin: &Admin, groups: &[String], reset: reset::Reset<'_>) -> Result<()> {
        let plans = reset.run(admin, groups).await?;
        self.conclude(&plans, plans.errors())
    }

    async fn delete_offsets(&self, admin: &Admin, group: &str) -> Result<()> {
        let deletions = delete_offsets::delete(admin, group, &self.reset.topic).await;
        self.conclude(&deletions, deletions.errors())
    }

    async fn delete(&self, admin: &Admin, groups: &[String]) -> Result<()> {
        let results = in_batches("groups", groups, async |groups| admin.delete_groups(groups).await).await;
        let deletion = |(group, result): (&String, &Result<(), Error>)| Deletion {
            group: group.clone(),
            error: result.as_ref().err().map(java::exception),
        };
        let deletions = Deletions { groups: results.iter().map(deletion).collect() };
        self.conclude(&deletions, results.values().filter_map(|result| result.as_ref().err()).map(is_refusal))
    }

    /// `failures` says of each whether it was a refusal.
    fn conclude(&self, report: &(impl Display + Serialize), mut failures: impl Iterator<Item = bool>) -> Result<()> {
        let has_failed = failures.any(|is_refusal| self.output.is_json() || self.reset.export || !is_refusal);
        self.output.conclude(report, if has_failed { Err(Reported.into()) } else { Ok(()) })
    }

    fn tell_as_kafka_does(&self, error: anyhow::Error) -> Result<()> {
        let cause = match (error.downcast_ref::<Error>(), error.downcast_ref::<reset::Impossible>()) {
            _ if self.output.is_json() || self.reset.export => return Err(error),
            (Some(refusal), _) if refusal.code() == Some(UnknownTopicOrPartition) => java::message(refusal),
            (Some(refusal), _) if is_refusal(refusal) => java::exception(refusal),
            (_, Some(impossible)) => impossible.to_string(),
            _ => return Err(error),
        };
        self.output.print(&format!("\nError: Executing consumer group command failed due to {cause}\n"))
    }
}

#[derive(Serialize)]
struct Deletions {
    groups: Vec<Deletion>,
}

#[derive(Serialize)]
struct Deletion {
    group: String,
    error: Option<String>,
}

impl Display for Deletions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let deleted = self.groups.iter().filter(|deletion| deletion.error.is_none());
        let deleted = joined(deleted.map(|deletion| format!("'{}'", deletion.group)), ", ");
        if self.groups.iter().all(|deletion| deletion.error.is_none()) {
            return writeln!(f, "Deletion of requested consumer groups ({deleted}) was successful.");
        }
        writeln!(f, "\nError: Deletion of some consumer groups failed:")?;
        for Deletion { group, error } in &self.groups {
            if let Some(error) = error {
                writeln!(f, "* Group '{group}' could not be deleted due to: {error}")?;
            }
        }
        if !deleted.is_empty() {
            writeln!(f, "\nThese consumer groups were deleted successfully: {deleted}")?;
        }
        Ok(())
    }
}
