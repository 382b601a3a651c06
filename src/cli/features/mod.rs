//! `logboom features`

mod releases;
mod update;

use std::fmt::{self, Display};

use anyhow::Result;
use clap::Subcommand;
use releases::{Level, METADATA, Release};
use serde::Serialize;
use update::{LevelArgs, SafetyArgs, Update, Verb};

use super::common::{ConnectArgs, OutputArgs, block_on};

/// Show or change the feature levels of a cluster.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  logboom features describe
  logboom features downgrade --feature transaction.version=1 --dry-run
  logboom features version-mapping --release-version 4.0")]
pub struct Features {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Print the levels that a broker supports, and those in force
    Describe {
        /// The broker to ask [default: any]
        #[arg(long, value_name = "ID")]
        node_id: Option<i32>,
    },
    /// Raise features
    Upgrade {
        #[command(flatten)]
        to: LevelArgs,
        /// Only ask whether it could be done
        #[arg(long)]
        dry_run: bool,
    },
    /// Lower features
    Downgrade {
        #[command(flatten)]
        to: LevelArgs,
        #[command(flatten)]
        safety: SafetyArgs,
        /// Only ask whether it could be done
        #[arg(long)]
        dry_run: bool,
    },
    /// Lower features to 0
    Disable {
        /// May be repeated
        #[arg(long, value_name = "NAME", required = true)]
        feature: Vec<String>,
        #[command(flatten)]
        safety: SafetyArgs,
        /// Only ask whether it could be done
        #[arg(long)]
        dry_run: bool,
    },
    /// Print the levels that a release of Kafka starts with. It needs no cluster
    VersionMapping {
        /// Such as 4.0, or 4.0-IV1
        #[arg(long, value_name = "RELEASE", default_value = releases::NEWEST)]
        release_version: Release,
    },
    /// Print what a level needs of other features. It needs no cluster
    FeatureDependencies {
        /// May be repeated
        #[arg(long, value_name = "NAME=LEVEL", required = true)]
        feature: Vec<Level>,
    },
}

impl Features {
    pub fn run(self) -> Result<()> {
        let Features { action, output, connect } = self;
        let update = |verb, levels, safety, dry_run| Update { verb, levels, safety, dry_run }.run(&connect, output);
        match action {
            Action::Describe { node_id } => block_on(async {
                output.print(&Described::from(connect.admin().await?.describe_features(node_id).await?))
            }),
            Action::Upgrade { to, dry_run } => {
                update(Verb::Upgrade, to.levels(Verb::Upgrade), SafetyArgs::default(), dry_run)
            }
            Action::Downgrade { to, safety, dry_run } => {
                update(Verb::Downgrade, to.levels(Verb::Downgrade), safety, dry_run)
            }
            Action::Disable { feature, safety, dry_run } => {
                update(Verb::Disable, feature.iter().map(|name| Level::new(name, 0)).collect(), safety, dry_run)
            }
            Action::VersionMapping { release_version } => output.print(&Mapping { features: release_version.levels() }),
            Action::FeatureDependencies { feature } => {
                let features = feature.into_iter().map(|of| Ok(Dependency { requires: of.requires()?, of }));
                output.print(&Dependencies { features: features.collect::<Result<_>>()? })
            }
        }
    }
}

#[derive(Serialize)]
struct Described {
    epoch: Option<i64>,
    features: Vec<Feature>,
}

#[derive(Serialize)]
struct Feature {
    feature: String,
    supported_min: i16,
    supported_max: i16,
    finalized: i16,
}

impl From<logboom_client::admin::Features> for Described {
    fn from(told: logboom_client::admin::Features) -> Described {
        let features = told.supported.into_iter().map(|(feature, supported)| Feature {
            finalized: told.finalized.get(&feature).copied().unwrap_or(0),
            feature,
            supported_min: *supported.start(),
            supported_max: *supported.end(),
        });
        Described { epoch: told.epoch, features: features.collect() }
    }
}

impl Display for Described {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let epoch = self.epoch.map_or("-".into(), |epoch| epoch.to_string());
        for Feature { feature, supported_min, supported_max, finalized } in &self.features {
            let [min, max, finalized] =
                [supported_min, supported_max, finalized].map(|&level| match feature.as_str() {
                    METADATA => releases::name(level).map_or(format!("UNKNOWN {level}"), str::to_owned),
                    _ => level.to_string(),
                });
            write!(f, "Feature: {feature:40}  SupportedMinVersion: {min:15}  SupportedMaxVersion: {max:15}  ")?;
            writeln!(f, "FinalizedVersionLevel: {finalized:15}  Epoch: {epoch}")?;
        }
        Ok(())
    }
}

#[derive(Serialize)]
struct Mapping {
    features: Vec<Level>,
}

impl Display for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.features.iter().try_for_each(|level| writeln!(f, "{level}"))
    }
}

#[derive(Serialize)]
struct Dependencies {
    features: Vec<Dependency>,
}

#[derive(Serialize)]
struct Dependency {
    #[serde(flatten)]
    of: Level,
    requires: Vec<Level>,
}

impl Display for Dependencies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Dependency { of, requires } in &self.features {
            writeln!(f, "{of} {}", if requires.is_empty() { "has no dependencies." } else { "requires:" })?;
            requires.iter().try_for_each(|level| writeln!(f, "    {level}"))?;
        }
        Ok(())
    }
}
