//! Kafka's releases, as feature levels. Brokers deal only in the numbers, and people in the names.

use std::fmt::{self, Display};
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use crate::cli::common::joined;

pub const METADATA: &str = "metadata.version";
const ELIGIBLE_LEADERS: &str = "eligible.leader.replicas.version";

/// The level of `metadata.version` that the first of [`NAMES`] stands for. Each of the rest is one higher.
const OLDEST: i16 = 7;
const NAMES: &str = "3.3-IV3 3.4-IV0 3.5-IV0 3.5-IV1 3.5-IV2 3.6-IV0 3.6-IV1 3.6-IV2 3.7-IV0 3.7-IV1 3.7-IV2 3.7-IV3 \
    3.7-IV4 3.8-IV0 3.9-IV0 4.0-IV0 4.0-IV1 4.0-IV2 4.0-IV3 4.1-IV0 4.1-IV1 4.2-IV0 4.2-IV1 4.3-IV0 4.4-IV0 4.4-IV1 4.4-IV2";
pub const NEWEST: &str = "4.4-IV2";

/// For each level from 1 up, the `metadata.version` from which a new cluster has it.
const FEATURES: [(&str, &[i16]); 6] = [
    ("kraft.version", &[21]),
    ("transaction.version", &[24, 24]),
    ("group.version", &[22]),
    (ELIGIBLE_LEADERS, &[26]),
    ("share.version", &[28, 31]),
    ("streams.version", &[29]),
];

fn names() -> impl Iterator<Item = (i16, &'static str)> {
    (OLDEST..).zip(NAMES.split(' '))
}

/// What a level of `metadata.version` is called.
pub fn name(level: i16) -> Option<&'static str> {
    names().find(|&(at, _)| at == level).map(|(_, name)| name)
}

/// A level of `metadata.version`, as it was given: `4.0-IV1`, or `4.0` or `4.0.1` for that release's last.
#[derive(Clone)]
pub struct Release {
    given: String,
    pub level: i16,
}

impl FromStr for Release {
    type Err = String;

    fn from_str(given: &str) -> Result<Release, String> {
        let major_and_minor = joined(given.split('.').take(2), ".");
        let is_meant = |name: &str| name == given || name.split('-').next() == Some(&major_and_minor);
        match names().filter(|(_, name)| is_meant(name)).last() {
            Some((level, _)) => Ok(Release { given: given.to_owned(), level }),
            None => Err(format!("give a release such as 4.0, or one of {NAMES}")),
        }
    }
}

impl Release {
    /// Every feature of a new cluster of this release.
    pub fn levels(&self) -> Vec<Level> {
        let metadata = Level { feature: METADATA.into(), level: self.level, release: Some(self.given.clone()) };
        let others = FEATURES.iter().map(|(feature, since)| {
            let reached = (1..).zip(*since).filter(|&(_, &since)| since <= self.level).last();
            Level::new(feature, reached.map_or(0, |(level, _)| level))
        });
        [metadata].into_iter().chain(others).collect()
    }
}

#[derive(Clone, Serialize)]
pub struct Level {
    pub feature: String,
    pub level: i16,
    release: Option<String>,
}

impl Level {
    pub fn new(feature: &str, level: i16) -> Level {
        let release = name(level).filter(|_| feature == METADATA).map(str::to_owned);
        Level { feature: feature.to_owned(), level, release }
    }

    /// The least that other features must be at. It fails for a level that Kafka does not have.
    pub fn requires(&self) -> Result<Vec<Level>> {
        let Level { feature, level, release } = self;
        let exists = match FEATURES.iter().find(|(name, _)| name == feature) {
            Some((_, since)) => usize::try_from(*level).is_ok_and(|level| level <= since.len()),
            None if feature == METADATA => release.is_some(),
            None => bail!("{feature:?} is not a feature; there are {METADATA}, {}", FEATURES.map(|it| it.0).join(", ")),
        };
        ensure!(exists, "{feature} has no level {level}; `features version-mapping` prints the highest");
        Ok(Vec::from_iter((feature == ELIGIBLE_LEADERS && *level == 1).then(|| Level::new(METADATA, 23))))
    }
}

impl FromStr for Level {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Level> {
        let parts = text.split_once('=').and_then(|(feature, level)| Some((feature, level.trim().parse().ok()?)));
        let (feature, level) = parts.context("write it as NAME=NUMBER, such as group.version=1")?;
        Ok(Level::new(feature.trim(), level))
    }
}

impl Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.feature, self.level)?;
        self.release.iter().try_for_each(|release| write!(f, " ({release})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_means_its_last_level() {
        let level = |given: &str| given.parse::<Release>().ok().map(|release| release.level);
        let given = ["3.3-IV3", "4.0-IV1", "4.0", "4.1.1", NEWEST, "4", "4.0-IV9", "3.2"];
        assert_eq!(given.map(level), [Some(7), Some(23), Some(25), Some(27), Some(33), None, None, None]);
        assert_eq!(names().last().unwrap().1, NEWEST);
    }
}
