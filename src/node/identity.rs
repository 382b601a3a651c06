//! `meta.properties`: whose a data directory is.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use logboom_raft::{ClusterId, NodeId, Seeds};
use logboom_storage::Base64Uuid;
use logboom_storage::disk::{self, Disk};
use uuid::Uuid;

use crate::{Properties, config};

pub const FILE: &str = "meta.properties";
/// Kafka keeps a file of the same name. This line tells ours from it.
const FORMAT: (&str, &str) = ("logboom.format", "1");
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
    /// Takes no lock, as the file is only ever replaced whole.
    pub async fn read(disk: &dyn Disk, dir: &Path) -> Result<Option<Identity>> {
        let Some(bytes) = disk::read_file(disk, &dir.join(FILE)).await? else { return Ok(None) };
        let file = Properties::parse(&bytes, FILE.as_ref()).with_context(|| format!("its {FILE} is damaged"))?;
        match file.get(FORMAT.0) {
            Some(version) if version == FORMAT.1 => {}
            Some(other) => bail!("it is in format {other:?}, which this release does not know; run a newer Logboom"),
            None => bail!("it is not Logboom's, and may be Apache Kafka's; use an empty directory"),
        }
        let uuid = |name: &str| file.get(name)?.parse().ok().map(|Base64Uuid(uuid)| uuid);
        let fields = || {
            Some(Identity {
                cluster: ClusterId(uuid("cluster.id")?),
                node: NodeId(file.get("node.id")?.parse().ok()?),
                directory: uuid("directory.id")?,
                founders: file.get(FOUNDERS).map(str::parse).transpose().ok()?,
            })
        };
        fields().map(Some).with_context(|| format!("its {FILE} is damaged; restore that file, or empty the directory"))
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
        let Identity { cluster, node, directory, founders } = self;
        let ((format, version), directory) = (FORMAT, Base64Uuid(*directory));
        let mut text = format!("{format}={version}\ncluster.id={cluster}\nnode.id={node}\ndirectory.id={directory}\n");
        text.extend(founders.as_ref().map(|founders| format!("{FOUNDERS}={founders}\n")));
        let written = disk::replace_file(disk, &dir.join(FILE), text.as_bytes()).await;
        written.with_context(|| format!("cannot write to {}", dir.display()))
    }
}
