//! `meta.properties`: whose a data directory is.
//!
//! The quorum's store says the same, so either file can be rebuilt from the other.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use logboom_raft::{ClusterId, NodeId, Seeds, StoreOwner};
use logboom_storage::Base64Uuid;
use logboom_storage::disk::{self, Disk};
use tracing::warn;
use uuid::Uuid;

use super::data_dir::QUORUM_DIR;
use crate::{Properties, config};

pub const FILE: &str = "meta.properties";
/// Kafka keeps a file of the same name. This line tells ours from it.
const FORMAT: (&str, &str) = ("logboom.format", "1");
/// Of all that follows it. It is the first line in every format, so that a file that was cut short still has it.
const CHECKSUM: &str = "logboom.checksum";
const FOUNDERS: &str = "logboom.founders";

#[derive(Clone)]
pub struct Identity {
    pub cluster: ClusterId,
    pub node: NodeId,
    /// Tells an operator this directory from a later one of the same node.
    pub directory: Uuid,
    /// Present from formatting until the node has joined. A directory without it knows that its cluster exists, and
    /// so never founds another.
    pub founders: Option<Founders>,
}

/// Who is to form the cluster, as `storage format` was told.
#[derive(Clone)]
pub enum Founders {
    Configured,
    Standalone,
    /// A checked list of `id@host:port`.
    Listed(String),
}

impl Founders {
    pub fn seeds(&self) -> Option<Seeds> {
        match self {
            Founders::Configured => None,
            Founders::Standalone => Some(Seeds::Alone),
            Founders::Listed(list) => config::voters(list).ok().map(|voters| config::seeds_of(&voters)),
        }
    }

    pub fn listed(list: &str) -> Result<Founders> {
        ensure!(!config::voters(list)?.is_empty(), "the list is empty");
        Ok(Founders::Listed(list.to_owned()))
    }
}

impl fmt::Display for Founders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Founders::Configured => "configured",
            Founders::Standalone => "standalone",
            Founders::Listed(list) => list,
        })
    }
}

impl FromStr for Founders {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Founders> {
        match text {
            "configured" => Ok(Founders::Configured),
            "standalone" => Ok(Founders::Standalone),
            list => Founders::listed(list),
        }
    }
}

impl Identity {
    /// Asks the quorum's store if the file is damaged or missing. Takes no lock, as both are only ever replaced whole.
    pub async fn read(disk: &dyn Disk, dir: &Path) -> Result<Option<Identity>> {
        let read = disk::read_file(disk, &dir.join(FILE)).await;
        if let Ok(Some(bytes)) = &read
            && let Some(identity) = Identity::parse(bytes)?
        {
            return Ok(Some(identity));
        }
        Ok(match StoreOwner::read(disk, &dir.join(QUORUM_DIR)).await {
            Some(StoreOwner { cluster, node, store }) => {
                Some(Identity { cluster, node, directory: store, founders: None })
            }
            None => read.map(|_| None)?,
        })
    }

    /// `None` if the file is damaged, and an error if it is not for this release to touch.
    fn parse(bytes: &[u8]) -> Result<Option<Identity>> {
        let Ok(file) = Properties::parse(bytes, FILE.as_ref()) else { return Ok(None) };
        let is_kafkas = file.get("version").is_some() && file.get(FORMAT.0).is_none();
        ensure!(!is_kafkas, "it is not Logboom's, and may be Apache Kafka's; use an empty directory");
        let body = str::from_utf8(bytes).ok().and_then(|text| text.split_once('\n'));
        if body.is_none_or(|(_, body)| sealed(body).as_bytes() != bytes) {
            return Ok(None);
        }
        let version = file.get(FORMAT.0).unwrap_or_default();
        ensure!(
            version == FORMAT.1,
            "it is in format {version:?}, which this release does not know; run a newer Logboom"
        );
        let uuid = |name: &str| file.get(name)?.parse().ok().map(|Base64Uuid(uuid)| uuid);
        let fields = || {
            Some(Identity {
                cluster: ClusterId(uuid("cluster.id")?),
                node: NodeId(file.get("node.id")?.parse().ok()?),
                directory: uuid("directory.id")?,
                founders: file.get(FOUNDERS).map(str::parse).transpose().ok()?,
            })
        };
        Ok(fields())
    }

    /// Whether it is this node's, and of the cluster that was chosen, if one was.
    pub fn check(&self, node: NodeId, chosen: Option<ClusterId>) -> Result<()> {
        let Identity { cluster, node: owner, .. } = *self;
        ensure!(owner == node, "it belongs to node {owner}, not node {node}; use that node id, or another directory");
        match chosen.filter(|&chosen| chosen != cluster) {
            Some(chosen) => bail!(
                "it belongs to cluster {cluster}, not cluster {chosen}; use that cluster id, or an empty directory"
            ),
            None => Ok(()),
        }
    }

    pub(super) async fn write(&self, disk: &dyn Disk, dir: &Path) -> Result<()> {
        let written = disk::replace_file(disk, &dir.join(FILE), self.text().as_bytes()).await;
        written.with_context(|| format!("cannot write to {}", dir.display()))
    }

    /// Writes the file again unless the device holds just this.
    pub(super) async fn repair(&self, disk: &dyn Disk, dir: &Path) -> Result<()> {
        if disk::read_file_uncached(disk, &dir.join(FILE)).await.ok().flatten() != Some(self.text().into_bytes()) {
            self.write(disk, dir).await?;
            warn!(name: "identity repairs", "rewrote {:?}, which was damaged or missing", dir.join(FILE));
        }
        Ok(())
    }

    fn text(&self) -> String {
        let Identity { cluster, node, directory, founders } = self;
        let ((format, version), directory) = (FORMAT, Base64Uuid(*directory));
        let mut text = format!("{format}={version}\ncluster.id={cluster}\nnode.id={node}\ndirectory.id={directory}\n");
        text.extend(founders.as_ref().map(|founders| format!("{FOUNDERS}={founders}\n")));
        sealed(&text)
    }
}

fn sealed(body: &str) -> String {
    format!("{CHECKSUM}={:08x}\n{body}", crc32c::crc32c(body.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_flipped_bit_or_cut_is_damage_and_never_another_owner() {
        let (cluster, directory) = (ClusterId(Uuid::from_u128(7)), Uuid::from_u128(8));
        let text = Identity { cluster, node: NodeId(12), directory, founders: Some(Founders::Standalone) }.text();
        assert_eq!(Identity::parse(text.as_bytes()).unwrap().unwrap().text(), text);
        for bit in 0..text.len() * 8 {
            let mut rotten = text.clone().into_bytes();
            rotten[bit / 8] ^= 1 << (bit % 8);
            assert!(Identity::parse(&rotten).unwrap().is_none());
            assert!(Identity::parse(&text.as_bytes()[..bit / 8]).unwrap().is_none());
        }
    }

    #[test]
    fn a_file_of_kafkas_or_of_a_later_release_is_not_taken_for_damaged() {
        for (text, cause) in [("version=1\nnode.id=1\n".into(), "Kafka"), (sealed("logboom.format=2\n"), "newer")] {
            assert!(Identity::parse(text.as_bytes()).err().unwrap().to_string().contains(cause));
        }
    }
}
