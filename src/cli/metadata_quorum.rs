//! `logboom metadata-quorum`

use std::fmt::{self, Display};

use anyhow::{Context, Result, bail};
use clap::{ArgGroup, Subcommand};
use logboom_client::admin::{Quorum, QuorumMember};
use logboom_storage::Base64Uuid;
use serde::Serialize;

use super::common::{ConnectArgs, OutputArgs, Table, block_on, joined};

const EXAMPLES: &str = "Examples:
  logboom metadata-quorum describe --status
  logboom metadata-quorum describe --replication --human-readable";

/// Show the quorum of nodes that keeps the cluster's metadata.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct MetadataQuorum {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Show who leads, and how far behind the others are
    #[command(group(ArgGroup::new("view").required(true).args(["status", "replication"])), after_help = EXAMPLES)]
    Describe {
        /// A summary
        #[arg(long)]
        status: bool,
        /// A line for each member
        #[arg(long)]
        replication: bool,
        /// Say how long ago, in place of timestamps
        #[arg(long, conflicts_with = "status")]
        human_readable: bool,
    },
    #[command(hide = true, alias = "remove-controller")]
    AddController {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
}

impl MetadataQuorum {
    pub fn run(self) -> Result<()> {
        let Action::Describe { status, human_readable, .. } = self.action else {
            bail!("Logboom cannot add or remove controllers yet: the voters are the peers that formed the cluster");
        };
        block_on(async {
            let admin = self.connect.admin().await?;
            let (cluster, quorum) = tokio::try_join!(admin.describe_cluster(), admin.describe_quorum())?;
            let members = members(&quorum)?;
            if status {
                return self.output.print(&Status::new(cluster.id, &quorum, members));
            }
            let now = human_readable.then(|| admin.client().env().clock.unix_millis());
            let mut replication = Replication { members, now };
            replication.members.sort_by_key(|member| member.status);
            self.output.print(&replication)
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
enum Role {
    Leader,
    Follower,
    Observer,
}

#[derive(Serialize)]
struct Member {
    id: i32,
    directory_id: Option<String>,
    endpoints: Vec<String>,
    status: Role,
    log_end_offset: i64,
    lag: i64,
    last_fetch_timestamp: Option<i64>,
    last_caught_up_timestamp: Option<i64>,
}

fn members(quorum: &Quorum) -> Result<Vec<Member>> {
    let leader = quorum.voters.iter().find(|voter| voter.id == quorum.leader).context("the quorum has no leader")?;
    let member = |told: &QuorumMember, status| Member {
        id: told.id,
        directory_id: (!told.directory_id.is_nil()).then(|| Base64Uuid(told.directory_id).to_string()),
        endpoints: told.endpoints.clone(),
        status,
        log_end_offset: told.log_end_offset,
        lag: leader.log_end_offset - told.log_end_offset,
        last_fetch_timestamp: told.last_fetch,
        last_caught_up_timestamp: told.last_caught_up,
    };
    let voter = |told: &QuorumMember| member(told, if told.id == leader.id { Role::Leader } else { Role::Follower });
    Ok(quorum
        .voters
        .iter()
        .map(voter)
        .chain(quorum.observers.iter().map(|told| member(told, Role::Observer)))
        .collect())
}

#[derive(Serialize)]
struct Status {
    cluster_id: String,
    leader_id: i32,
    leader_epoch: i32,
    high_watermark: i64,
    max_follower_lag: i64,
    max_follower_lag_time_ms: Option<i64>,
    voters: Vec<Member>,
    observers: Vec<Member>,
}

impl Status {
    fn new(cluster_id: String, quorum: &Quorum, members: Vec<Member>) -> Status {
        let (observers, voters): (Vec<_>, Vec<_>) = members.into_iter().partition(|it| it.status == Role::Observer);
        let slowest = voters.iter().min_by_key(|voter| voter.log_end_offset);
        let leader = voters.iter().find(|voter| voter.status == Role::Leader);
        let caught_up = |member: Option<&Member>| member?.last_caught_up_timestamp;
        Status {
            cluster_id,
            leader_id: quorum.leader,
            leader_epoch: quorum.leader_epoch,
            high_watermark: quorum.high_watermark,
            max_follower_lag: slowest.map_or(0, |voter| voter.lag),
            max_follower_lag_time_ms: caught_up(leader).zip(caught_up(slowest)).map(|(now, then)| now - then),
            voters,
            observers,
        }
    }
}

impl Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |members: &[Member]| format!("[{}]", joined(members, ", "));
        writeln!(f, "ClusterId:              {}", self.cluster_id)?;
        writeln!(f, "LeaderId:               {}", self.leader_id)?;
        writeln!(f, "LeaderEpoch:            {}", self.leader_epoch)?;
        writeln!(f, "HighWatermark:          {}", self.high_watermark)?;
        writeln!(f, "MaxFollowerLag:         {}", self.max_follower_lag)?;
        writeln!(f, "MaxFollowerLagTimeMs:   {}", self.max_follower_lag_time_ms.unwrap_or(-1))?;
        writeln!(f, "CurrentVoters:          {}", list(&self.voters))?;
        writeln!(f, "CurrentObservers:       {}", list(&self.observers))
    }
}

impl Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{\"id\": {}", self.id)?;
        if let Some(directory) = &self.directory_id {
            write!(f, ", \"directoryId\": {directory:?}")?;
        }
        if !self.endpoints.is_empty() {
            write!(f, ", \"endpoints\": {:?}", self.endpoints)?;
        }
        f.write_str("}")
    }
}

#[derive(Serialize)]
struct Replication {
    members: Vec<Member>,
    /// The time to count back from, for `--human-readable`.
    #[serde(skip)]
    now: Option<i64>,
}

impl Display for Replication {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |timestamp: Option<i64>| match (timestamp, self.now) {
            // The leader's clock may be ahead of this one.
            (Some(then), Some(now)) => format!("{} ms ago", (now - then).max(0)),
            _ => timestamp.unwrap_or(-1).to_string(),
        };
        let header =
            ["NodeId", "DirectoryId", "LogEndOffset", "Lag", "LastFetchTimestamp", "LastCaughtUpTimestamp", "Status"];
        let mut table = Table::new(header);
        for member in &self.members {
            table.row([
                member.id.to_string(),
                member.directory_id.clone().unwrap_or_else(|| Base64Uuid(uuid::Uuid::nil()).to_string()),
                member.log_end_offset.to_string(),
                member.lag.to_string(),
                time(member.last_fetch_timestamp),
                time(member.last_caught_up_timestamp),
                format!("{:?}", member.status),
            ]);
        }
        table.fmt(f)
    }
}
