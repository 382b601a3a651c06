//! The data directory: one process at a time, and always the same node of the same cluster.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use logboom_raft::{ClusterId, NodeId};
use logboom_storage::Base64Uuid;
use logboom_storage::disk::{self, Disk};
use uuid::Uuid;

use crate::Properties;

const IDENTITY_FILE: &str = "meta.properties";
pub const QUORUM_DIR: &str = "__cluster_metadata-0";
/// Kafka keeps a file of the same name. This line tells ours from it.
const FORMAT: (&str, &str) = ("logboom.format", "1");

pub struct DataDir {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    /// The directories that had to be made in order to lock this one, innermost first.
    created: Vec<PathBuf>,
    pub identity: Option<Identity>,
    _lock: Box<dyn Send + Sync>,
}

#[derive(Clone, Copy)]
pub struct Identity {
    pub cluster: ClusterId,
    /// A new one tells the controller that this broker's replicas are gone.
    pub directory: Uuid,
}

impl DataDir {
    /// Locks the directory and checks that it is new, or this node's. It writes no file.
    pub async fn open(disk: Arc<dyn Disk>, path: PathBuf, node: NodeId) -> Result<DataDir> {
        let context = format!("cannot use the data directory {}", path.display());
        let job = {
            let disk = disk.clone();
            async move {
                let mut created = Vec::new();
                for dir in path.ancestors().filter(|dir| !dir.as_os_str().is_empty()) {
                    if !disk.list(dir).await.is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
                        break;
                    }
                    created.push(dir.to_owned());
                }
                disk::create_dir_durably(&*disk, &path).await?;
                let _lock = disk.lock_dir(&path).await.map_err(|error| match error.kind() {
                    io::ErrorKind::WouldBlock => {
                        anyhow!("it is locked by another process; stop that, or use another directory")
                    }
                    _ => error.into(),
                })?;
                let identity = identify(&*disk, &path, node).await?;
                anyhow::Ok(DataDir { disk, path, created, identity, _lock })
            }
        };
        disk::run(&disk, job).await.context(context)
    }

    /// Marks a new directory as this node's, once its cluster is known.
    pub async fn claim(&mut self, node: NodeId, new: Identity) -> Result<Identity> {
        if self.identity.is_none() {
            let (format, version) = FORMAT;
            let (cluster, directory) = (new.cluster, Base64Uuid(new.directory));
            let text = format!("{format}={version}\ncluster.id={cluster}\nnode.id={node}\ndirectory.id={directory}\n");
            let (disk, file) = (self.disk.clone(), self.path.join(IDENTITY_FILE));
            let job = async move { disk::replace_file(&*disk, &file, text.as_bytes()).await };
            disk::run(&self.disk, job).await.with_context(|| format!("cannot write to {}", self.path.display()))?;
        }
        Ok(*self.identity.get_or_insert(new))
    }

    /// After a refusal to start, takes back the directories that were made only to be locked.
    pub async fn abandon(self) {
        let DataDir { disk, created, .. } = self;
        disk::run(&disk.clone(), async move {
            for dir in created {
                if disk.list(&dir).await.is_ok_and(|names| names.is_empty()) {
                    _ = disk.remove_dir(&dir).await;
                }
            }
        })
        .await;
    }
}

async fn identify(disk: &dyn Disk, path: &Path, node: NodeId) -> Result<Option<Identity>> {
    let Some(bytes) = disk::read_file(disk, &path.join(IDENTITY_FILE)).await? else {
        // A first start that was cut short leaves the quorum's files, or half of the identity file.
        let is_harmless = |name: &str| {
            [QUORUM_DIR, "lost+found"].contains(&name) || name.starts_with(IDENTITY_FILE) || name.starts_with('.')
        };
        if let Some(name) = disk.list(path).await?.iter().find(|name| !is_harmless(name)) {
            bail!("it holds {name:?} and no {IDENTITY_FILE}, so it is not Logboom's; use an empty directory");
        }
        return Ok(None);
    };
    let file = Properties::parse(&bytes).with_context(|| format!("its {IDENTITY_FILE} is damaged"))?;
    match file.get(FORMAT.0) {
        Some(version) if version == FORMAT.1 => {}
        Some(version) => bail!("it is in format {version:?}, which this release does not know; run a newer Logboom"),
        None => bail!("it is not Logboom's, and may be Apache Kafka's; use an empty directory"),
    }
    let uuid = |name: &str| file.get(name)?.parse().ok().map(|Base64Uuid(uuid)| uuid);
    let read = || Some((NodeId(file.get("node.id")?.parse().ok()?), uuid("cluster.id")?, uuid("directory.id")?));
    let (owner, cluster, directory) =
        read().with_context(|| format!("its {IDENTITY_FILE} is damaged; restore that file, or empty the directory"))?;
    ensure!(owner == node, "it belongs to node {owner}, not node {node}; use that node id, or another directory");
    Ok(Some(Identity { cluster: ClusterId(cluster), directory }))
}
