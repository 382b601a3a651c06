//! `logboom broker-api-versions`

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::ops::RangeInclusive;

use anyhow::Result;
use kafka_protocol::messages::ApiKey::{self, *};
use serde::Serialize;

use super::common::{ConnectArgs, OutputArgs, block_on, joined};

/// Only a controller's port serves these, so a broker does not lack them.
const OF_CONTROLLERS: [ApiKey; 12] = [
    Vote,
    BeginQuorumEpoch,
    EndQuorumEpoch,
    AlterPartition,
    Envelope,
    FetchSnapshot,
    BrokerRegistration,
    BrokerHeartbeat,
    AllocateProducerIds,
    ControllerRegistration,
    AssignReplicasToDirs,
    UpdateRaftVoter,
];

/// Print which requests each broker serves, and in which versions.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  logboom broker-api-versions --bootstrap-server a:9092")]
pub struct BrokerApiVersions {
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    connect: ConnectArgs,
}

impl BrokerApiVersions {
    pub fn run(self) -> Result<()> {
        block_on(async {
            let admin = self.connect.admin().await?;
            let cluster = admin.describe_cluster().await?;
            let served = admin.api_versions(&cluster).await.into_values();
            let brokers = cluster.brokers.into_iter().zip(served).map(|((id, broker), served)| Broker {
                id,
                address: broker.address.to_string(),
                rack: broker.rack,
                error: served.as_ref().err().map(ToString::to_string),
                apis: served.as_ref().map(apis).unwrap_or_default(),
            });
            self.output.print(&Brokers { brokers: brokers.collect() })
        })
    }
}

/// What a broker serves, and what it might be expected to.
fn apis(served: &BTreeMap<i16, RangeInclusive<i16>>) -> Vec<Api> {
    let expected = ApiKey::iter().filter(|api| !OF_CONTROLLERS.contains(api)).map(|api| api as i16);
    let apis = BTreeSet::from_iter(expected.chain(served.keys().copied())).into_iter().map(|key| {
        let api = ApiKey::try_from(key).ok();
        let versions = served.get(&key).map(|range| (*range.start(), *range.end()));
        let shared = |(api, (min, max)): (ApiKey, (i16, i16))| {
            let known = api.valid_versions();
            Some(max.min(known.max)).filter(|&newest| newest >= min.max(known.min))
        };
        Api { key, name: api.map(|api| format!("{api:?}")), versions, usable: api.zip(versions).and_then(shared) }
    });
    apis.collect()
}

#[derive(Serialize)]
struct Brokers {
    brokers: Vec<Broker>,
}

#[derive(Serialize)]
struct Broker {
    id: i32,
    address: String,
    rack: Option<String>,
    error: Option<String>,
    apis: Vec<Api>,
}

#[derive(Serialize)]
struct Api {
    key: i16,
    name: Option<String>,
    /// The oldest and the newest.
    versions: Option<(i16, i16)>,
    /// The newest that this program knows too.
    usable: Option<i16>,
}

impl Display for Brokers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Broker { id, address, rack, error, apis } in &self.brokers {
            write!(f, "{address} (id: {id} rack: {} isFenced: false) -> ", rack.as_deref().unwrap_or("null"))?;
            match error {
                Some(error) => writeln!(f, "ERROR: {error}")?,
                None => writeln!(f, "(\n\t{}\n)", joined(apis, ",\n\t"))?,
            }
        }
        Ok(())
    }
}

impl Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({}): ", self.name.as_deref().unwrap_or("UNKNOWN"), self.key)?;
        let Some((min, max)) = self.versions else { return f.write_str("UNSUPPORTED") };
        if min == max { write!(f, "{min}") } else { write!(f, "{min} to {max}") }?;
        match (self.usable, ApiKey::try_from(self.key)) {
            (Some(version), _) => write!(f, " [usable: {version}]"),
            (None, Ok(api)) if min > api.valid_versions().max => f.write_str(" [unusable: node too new]"),
            (None, Ok(_)) => f.write_str(" [unusable: node too old]"),
            (None, Err(_)) => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shows_brokers_that_are_older_or_newer() {
        let lines = apis(&BTreeMap::from([(0, 0..=2), (1, 90..=99), (2, 3..=99), (999, 1..=1)]));
        let first = [
            "Produce(0): 0 to 2 [unusable: node too old]",
            "Fetch(1): 90 to 99 [unusable: node too new]",
            "ListOffsets(2): 3 to 99 [usable: 11]",
            "Metadata(3): UNSUPPORTED",
        ];
        assert_eq!(joined(&lines[..4], "\n"), first.join("\n"));
        assert_eq!(lines.last().unwrap().to_string(), "UNKNOWN(999): 1");
    }
}
