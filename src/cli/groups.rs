//! `logboom groups`

use std::fmt::{self, Display};

use anyhow::Result;
use clap::ValueEnum;
use logboom_client::admin::GroupListing;
use serde::Serialize;

use super::common::{ConnectArgs, OutputArgs, Table, block_on};

/// List groups of every type, Connect's among them.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  logboom groups --list
  logboom groups --list --group-type classic --protocol connect")]
pub struct Groups {
    /// Print each group's id, type and protocol
    #[arg(long, required = true)]
    list: bool,
    /// Only groups that rebalance in this way
    #[arg(long, value_name = "TYPE", ignore_case = true)]
    group_type: Option<Kind>,
    /// Only groups whose members are of this kind, such as consumer or connect
    #[arg(long, value_name = "NAME")]
    protocol: Option<String>,
    /// Only groups of consumers, of either type
    #[arg(long, conflicts_with_all = ["group_type", "protocol", "share", "streams"])]
    consumer: bool,
    /// Short for --group-type share
    #[arg(long, conflicts_with_all = ["group_type", "protocol", "streams"])]
    share: bool,
    /// Short for --group-type streams
    #[arg(long, conflicts_with_all = ["group_type", "protocol"])]
    streams: bool,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(ValueEnum, Clone, Copy, PartialEq, derive_more::Display, Serialize)]
enum Kind {
    Classic,
    Consumer,
    Share,
    Streams,
    #[value(skip)]
    Unknown,
}

impl Groups {
    pub fn run(self) -> Result<()> {
        block_on(async {
            let all = self.connect.admin().await?.list_groups().await?;
            let groups = all.into_iter().filter_map(|(group, told)| self.listed(group, told));
            self.output.print(&Listing { groups: groups.collect() })
        })
    }

    fn listed(&self, group: String, told: GroupListing) -> Option<Listed> {
        let kind = Kind::from_str(&told.kind, true).unwrap_or(Kind::Unknown);
        let wanted = self.group_type.or(self.share.then_some(Kind::Share)).or(self.streams.then_some(Kind::Streams));
        let is_wanted = wanted.is_none_or(|wanted| wanted == kind)
            && self.protocol.as_ref().is_none_or(|protocol| *protocol == told.protocol_type)
            && (!self.consumer || told.is_of_consumers());
        is_wanted.then_some(Listed { group, kind, protocol: told.protocol_type })
    }
}

#[derive(Serialize)]
struct Listing {
    groups: Vec<Listed>,
}

#[derive(Serialize)]
struct Listed {
    group: String,
    #[serde(rename = "type")]
    kind: Kind,
    protocol: String,
}

impl Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(["GROUP", "TYPE", "PROTOCOL"]);
        self.groups.iter().for_each(|listed| table.row([&listed.group, &listed.kind.to_string(), &listed.protocol]));
        table.fmt(f)
    }
}
