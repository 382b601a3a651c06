//! Ways to harm a store, whether its node runs or not.

use std::path::{Path, PathBuf};

use logboom_storage::disk;
use rand::Rng;
use rand::seq::IndexedRandom;

use crate::cluster::{Cluster, DIR};

/// Each needs a store with a snapshot, and entries after it.
pub const DAMAGES: [fn(&Cluster, i32); 11] = [
    |cluster, host| cluster.disk(host).flip_bit(&path("quorum-state"), 100),
    |cluster, host| cluster.disk(host).flip_bit(&path("snapshot"), 1000),
    |cluster, host| flip_last_bit(cluster, host, &path("snapshot")),
    |cluster, host| cluster.disk(host).flip_bit(&path("bounds"), 50),
    |cluster, host| cluster.disk(host).flip_bit(&segments(cluster, host)[0], 600),
    |cluster, host| flip_last_bit(cluster, host, segments(cluster, host).last().unwrap()),
    |cluster, host| remove(cluster, host, vec![path("quorum-state")]),
    |cluster, host| remove(cluster, host, vec![path("snapshot")]),
    |cluster, host| remove(cluster, host, vec![path("bounds")]),
    |cluster, host| remove(cluster, host, segments(cluster, host)),
    |cluster, host| remove(cluster, host, [segments(cluster, host), vec![path("bounds")]].concat()),
];

pub fn path(name: &str) -> PathBuf {
    Path::new(DIR).join(name)
}

pub fn segments(cluster: &Cluster, host: i32) -> Vec<PathBuf> {
    cluster.files(host).into_keys().filter(|path| path.extension().is_some_and(|it| it == "log")).collect()
}

pub fn flip_last_bit(cluster: &Cluster, host: i32, path: &Path) {
    cluster.disk(host).flip_bit(path, cluster.files(host)[path].len() as u64 * 8 - 1);
}

pub fn remove(cluster: &Cluster, host: i32, paths: Vec<PathBuf>) {
    cluster.with_disk(host, async |disk| {
        for path in &paths {
            disk.remove_dir(path).await.unwrap();
        }
    });
}

/// Flips a bit of some file, halves it or removes it.
pub fn damage_at_random(cluster: &mut Cluster, host: i32) {
    let files = Vec::from_iter(cluster.files(host).into_iter().filter(|(_, bytes)| !bytes.is_empty()));
    let Some((path, bytes)) = files.choose(&mut cluster.random) else { return };
    match cluster.random.random_range(0..4) {
        0 => remove(cluster, host, vec![path.clone()]),
        1 => cluster.with_disk(host, async |disk: &dyn disk::Disk| {
            disk.open(path).await.unwrap().set_size(bytes.len() as u64 / 2).await.unwrap();
        }),
        _ => cluster.disk(host).flip_bit(path, cluster.random.random_range(0..bytes.len() as u64 * 8)),
    }
}
