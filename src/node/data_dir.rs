//! The data directory: one process at a time, and always the same node of the same cluster.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use logboom_raft::{ClusterId, NodeId, Seeds};
use logboom_storage::disk::{self, Disk};
use tokio::time::sleep;
use tracing::warn;
use uuid::Uuid;

use super::identity::{self, Founders, Identity};
use crate::Config;

pub const QUORUM_DIR: &str = "__cluster_metadata-0";
/// Only Logboom has these.
const JOURNAL_FILES: [&str; 2] = ["journal.0", "journal.1"];

pub struct DataDir {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    /// The directories that had to be made in order to lock this one, innermost first.
    created: Vec<PathBuf>,
    node: NodeId,
    identity: Option<Identity>,
    /// A broker has kept its logs here. Without an identity, the peers must say whether they are of their cluster.
    pub has_data: bool,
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
                let names = disk.list(&path).await?;
                let has_data = names.iter().any(|name| JOURNAL_FILES.contains(&name.as_str()));
                match &identity {
                    Some(identity) => identity.check(node, chosen)?,
                    None if has_data => {}
                    None => check_is_unused(&names)?,
                }
                let chosen_cluster = identity.as_ref().map(|identity| identity.cluster).or(chosen);
                anyhow::Ok(DataDir { disk, path, created, node, identity, has_data, chosen_cluster, _lock })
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
        ensure!(!self.has_data, "{} holds a node's data; use an empty directory", self.path.display());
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
            return self.write(identity).await;
        }
        self.repair_identity().await;
        Ok(())
    }

    /// Keeps the identity file sound. Never returns.
    pub(super) async fn scrub<T>(self: Arc<Self>, interval: Duration) -> T {
        loop {
            sleep(interval).await;
            self.repair_identity().await;
        }
    }

    /// A failure, as on a full disk, can wait for the next try: the quorum's store has the identity too.
    async fn repair_identity(&self) {
        let Some(identity) = self.identity.clone() else { return };
        let (disk, path) = (self.disk.clone(), self.path.clone());
        if let Err(error) = disk::run(&self.disk, async move { identity.repair(&*disk, &path).await }).await {
            warn!("{} is damaged or missing: {error:#}", identity::FILE);
        }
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

fn check_is_unused(names: &[String]) -> Result<()> {
    // A first start that was cut short leaves the quorum's files, the disk's reserve, or half of the identity file.
    let is_harmless =
        |name: &str| [QUORUM_DIR, identity::FILE, "lost+found", "."].iter().any(|start| name.starts_with(start));
    match names.iter().find(|name| !is_harmless(name) && *name != disk::RESERVE_FILE) {
        Some(name) => {
            bail!("it holds {name:?} and no sound {}, so it is not Logboom's; use an empty directory", identity::FILE)
        }
        None => Ok(()),
    }
}
