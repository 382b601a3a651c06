//! The data directory: one process at a time, and always the same node of the same cluster.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use logboom_raft::{ClusterId, NodeId, Seeds};
use logboom_storage::disk::{self, Disk};
use uuid::Uuid;

use super::identity::{self, Founders, Identity};
use crate::Config;

pub const QUORUM_DIR: &str = "__cluster_metadata-0";

pub struct DataDir {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    /// The directories that had to be made in order to lock this one, innermost first.
    created: Vec<PathBuf>,
    node: NodeId,
    identity: Option<Identity>,
    /// By the configuration, or by formatting.
    pub(super) chosen_cluster: Option<ClusterId>,
    _lock: Box<dyn Send + Sync>,
}

impl DataDir {
    /// Locks the directory and checks that it is new, or this node's. It writes no file.
    pub async fn open(disk: Arc<dyn Disk>, config: &Config) -> Result<DataDir> {
        let (path, node, chosen) = (config.data_dir.clone(), config.node, config.cluster);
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
                let identity = Identity::read(&*disk, &path).await?;
                match &identity {
                    Some(identity) => identity.check(node, chosen)?,
                    None => check_is_unused(&*disk, &path).await?,
                }
                let chosen_cluster = identity.as_ref().map(|identity| identity.cluster).or(chosen);
                anyhow::Ok(DataDir { disk, path, created, node, identity, chosen_cluster, _lock })
            }
        };
        disk::run(&disk, job).await.context(context)
    }

    /// The cluster that this directory has been a part of.
    pub(super) fn joined_cluster(&self) -> Option<ClusterId> {
        self.identity.as_ref().filter(|identity| identity.founders.is_none()).map(|identity| identity.cluster)
    }

    /// What formatting put in place of the configured peers, for the first start.
    pub(super) fn first_seeds(&self) -> Option<Seeds> {
        self.identity.as_ref()?.founders.as_ref()?.seeds()
    }

    /// Records a cluster for a new directory to found or join.
    pub async fn format(&mut self, cluster: ClusterId, directory: Uuid, founders: Founders) -> Result<()> {
        ensure!(self.identity.is_none(), "{} is already formatted", self.path.display());
        self.write(Identity { cluster, node: self.node, directory, founders: Some(founders) }).await
    }

    /// Marks the directory as this node's, once it has joined its cluster. `directory` is its id if it has none.
    pub(super) async fn claim(&mut self, cluster: ClusterId, directory: Uuid) -> Result<()> {
        if self.joined_cluster().is_none() {
            let directory = self.identity.as_ref().map_or(directory, |formatted| formatted.directory);
            let identity = Identity { cluster, node: self.node, directory, founders: None };
            // A first start that was cut short may have left the metadata of another.
            let checked = identity.check(self.node, self.chosen_cluster);
            checked.with_context(|| format!("cannot use the data directory {}", self.path.display()))?;
            self.write(identity).await?;
        }
        Ok(())
    }

    async fn write(&mut self, identity: Identity) -> Result<()> {
        let (disk, path, written) = (self.disk.clone(), self.path.clone(), identity.clone());
        disk::run(&self.disk, async move { written.write(&*disk, &path).await }).await?;
        self.identity = Some(identity);
        Ok(())
    }

    /// After a refusal to start, takes back the directories that were made only to be locked.
    pub(super) async fn abandon(self) {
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

async fn check_is_unused(disk: &dyn Disk, path: &Path) -> Result<()> {
    // A first start that was cut short leaves the quorum's files, or half of the identity file.
    let is_harmless = |name: &str| {
        [QUORUM_DIR, "lost+found"].contains(&name) || name.starts_with(identity::FILE) || name.starts_with('.')
    };
    match disk.list(path).await?.iter().find(|name| !is_harmless(name)) {
        Some(name) => {
            bail!("it holds {name:?} and no {}, so it is not Logboom's; use an empty directory", identity::FILE)
        }
        None => Ok(()),
    }
}
