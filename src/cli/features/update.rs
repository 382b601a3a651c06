//! `logboom features upgrade`, `downgrade` and `disable`

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use anyhow::{Result, ensure};
use logboom_client::admin::FeatureChange;
use serde::Serialize;

use super::releases::{Level, METADATA, Release};
use crate::cli::common::{ConnectArgs, OutputArgs, block_on, java};

#[derive(clap::Args)]
#[group(required = true)]
#[command(about = None, long_about = None)]
pub struct LevelArgs {
    /// Move every feature to its level in this release of Kafka
    #[arg(long, value_name = "RELEASE", conflicts_with_all = ["feature", "metadata"])]
    release_version: Option<Release>,
    /// Move one feature. May be repeated
    #[arg(long, value_name = "NAME=LEVEL")]
    feature: Vec<Level>,
    /// Move only metadata.version, to its level in this release
    #[arg(long, value_name = "RELEASE")]
    metadata: Option<Release>,
}

impl LevelArgs {
    pub fn levels(self, verb: Verb) -> Vec<Level> {
        match self.release_version {
            // An upgrade turns nothing off.
            Some(release) => release.levels().into_iter().filter(|it| verb != Verb::Upgrade || it.level > 0).collect(),
            None => {
                self.metadata.iter().map(|release| Level::new(METADATA, release.level)).chain(self.feature).collect()
            }
        }
    }
}

#[derive(clap::Args, Default)]
#[command(about = None, long_about = None)]
pub struct SafetyArgs {
    /// Go ahead even if metadata is lost for good
    #[arg(long = "unsafe")]
    is_unsafe: bool,
}

#[derive(Clone, Copy, PartialEq, derive_more::Display, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    #[display("upgrade")]
    Upgrade,
    #[display("downgrade")]
    Downgrade,
    #[display("disable")]
    Disable,
}

pub struct Update {
    pub verb: Verb,
    pub levels: Vec<Level>,
    pub safety: SafetyArgs,
    pub dry_run: bool,
}

impl Update {
    pub fn run(self, connect: &ConnectArgs, output: OutputArgs) -> Result<()> {
        let mut levels = BTreeMap::new();
        for Level { feature, level, .. } in self.levels {
            ensure!(levels.insert(feature.clone(), level).is_none(), "{feature:?} is named twice; give it one level");
        }
        let change = match self.verb {
            Verb::Upgrade => FeatureChange::Upgrade,
            _ if self.safety.is_unsafe => FeatureChange::UnsafeDowngrade,
            _ => FeatureChange::Downgrade,
        };
        let results =
            block_on(async { Ok(connect.admin().await?.update_features(&levels, change, self.dry_run).await) })?;
        let failed = results.values().filter(|result| result.is_err()).count();
        let features = results.into_iter().map(|(feature, result)| Outcome {
            level: levels[&feature],
            feature,
            error: result.as_ref().err().map(java::message),
        });
        let printed =
            output.print(&Outcomes { action: self.verb, dry_run: self.dry_run, features: features.collect() });
        ensure!(failed == 0, "{failed} out of {} operation(s) failed", levels.len());
        printed
    }
}

#[derive(Serialize)]
struct Outcomes {
    action: Verb,
    dry_run: bool,
    features: Vec<Outcome>,
}

#[derive(Serialize)]
struct Outcome {
    feature: String,
    level: i16,
    error: Option<String>,
}

impl Display for Outcomes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = self.action;
        let (could, was) = if self.dry_run { ("Can", "can be") } else { ("Could", "was") };
        for Outcome { feature, level, error } in &self.features {
            let to = if verb == Verb::Disable { String::new() } else { format!(" to {level}") };
            match error {
                Some(error) => writeln!(f, "{could} not {verb} {feature}{to}. {error}"),
                None => writeln!(f, "{feature} {was} {verb}d{to}."),
            }?;
        }
        Ok(())
    }
}
