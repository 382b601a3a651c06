//! The logs' directories, named as Kafka names them.

use std::io::{self, ErrorKind, IoSlice};
use std::path::{Path, PathBuf};

use crate::disk::{self, Disk, if_found};
use crate::segment::{OpenFiles, Unsynced};
use crate::{Base64Uuid, PartitionId, TopicId};

pub const METADATA_FILE: &str = "partition.metadata";
const METADATA_PREFIX: &str = "version: 0\ntopic_id: ";
/// The Raft log's directory looks like a partition's.
pub const RAFT_DIR: &str = "__cluster_metadata-0";
const DELETE: &str = "-delete";
const STRAY: &str = "-stray";
/// What is left of a file name's 255 bytes after a suffix.
const MAX_STEM_CHARS: usize = 200;

pub fn path(root: &Path, topic: &str, index: i32) -> PathBuf {
    root.join(format!("{topic}-{index}"))
}

pub async fn create(disk: &dyn Disk, dir: &Path, topic: TopicId) -> io::Result<()> {
    // Fails if the data directory has vanished, which must not be made again with only this in it.
    disk.usage(disk::parent(dir)).await?;
    disk.create_dir_all(dir).await?;
    let (file, text) = (disk.create(&dir.join(METADATA_FILE)).await?, format!("{METADATA_PREFIX}{topic}"));
    file.set_size(0).await?;
    file.write_at(0, &[IoSlice::new(text.as_bytes())]).await
}

/// `None` if the metadata file is missing or garbled.
pub async fn read_topic_id(disk: &dyn Disk, dir: &Path) -> io::Result<Option<TopicId>> {
    let bytes = disk::if_readable(disk::read_file(disk, &dir.join(METADATA_FILE)).await)?.flatten();
    let text = String::from_utf8(bytes.unwrap_or_default());
    let parse = |text: String| text.strip_prefix(METADATA_PREFIX)?.trim_end().parse::<Base64Uuid>().ok();
    Ok(text.ok().and_then(parse).map(|uuid| TopicId(uuid.0)))
}

/// Durably puts back a directory or its metadata file, unless they are as they should be.
pub async fn restore(disk: &dyn Disk, dir: &Path, topic: TopicId) -> io::Result<()> {
    if read_topic_id(disk, dir).await? == Some(topic) {
        return Ok(());
    }
    create(disk, dir, topic).await?;
    let dirs = [dir.into(), disk::parent(dir).into()].into();
    Unsynced { files: vec![dir.join(METADATA_FILE)], dirs }.sync(disk, dir).await.map(drop)
}

/// A directory that is named like a log's.
pub struct Found {
    pub topic: String,
    pub index: i32,
    /// `None` if its metadata file is missing or torn.
    pub id: Option<PartitionId>,
}

pub async fn find(disk: &dyn Disk, root: &Path) -> io::Result<Vec<Found>> {
    let mut found = Vec::new();
    for name in disk.list(root).await?.into_iter().filter(|name| name != RAFT_DIR) {
        let Some((topic, Ok(index))) = name.rsplit_once('-').map(|(topic, index)| (topic, index.parse())) else {
            continue;
        };
        let topic_id = match read_topic_id(disk, &root.join(&name)).await {
            Err(error) if error.kind() == ErrorKind::NotADirectory => continue,
            other => other?,
        };
        if path(root, topic, index).ends_with(&name) {
            let id = topic_id.map(|topic| PartitionId { topic, index });
            found.push(Found { topic: topic.into(), index, id });
        }
    }
    Ok(found)
}

/// Durably frees a directory's name, and marks the directory for [`sweep`] or for an operator to look at.
pub async fn retire(files: &mut OpenFiles, dir: &Path, set_aside: bool, unique: u128) -> io::Result<()> {
    let stem: String = dir.file_name().unwrap_or_default().to_string_lossy().chars().take(MAX_STEM_CHARS).collect();
    let retired = dir.with_file_name(format!("{stem}.{unique:032x}{}", if set_aside { STRAY } else { DELETE }));
    if if_found(files.rename_dir(dir, &retired).await)?.is_some() {
        files.disk.sync_dir(disk::parent(dir)).await?;
    }
    Ok(())
}

/// Removes the directories of deleted logs.
pub async fn sweep(disk: &dyn Disk, root: &Path) -> io::Result<()> {
    for name in disk.list(root).await? {
        let unique = name.strip_suffix(DELETE).and_then(|name| name.rsplit_once('.')).map(|(_, unique)| unique);
        if unique.is_some_and(|unique| unique.len() == 32) {
            if_found(disk.remove_dir(&root.join(name)).await)?;
        }
    }
    Ok(())
}
