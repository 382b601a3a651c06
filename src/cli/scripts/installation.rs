//! The directory above the scripts, and the nodes that were started from it.
//!
//! Each such node holds a lock on a file of its own in `logs/`. No pid is written down: the kernel says who holds the
//! lock, and lets go of it when that process ends. So a file that a crash left behind names nobody, whoever has the
//! pid now.

use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{Flock, FlockType, Pid, fcntl_getlk};
use serde::{Deserialize, Serialize};

const EXTENSION: &str = "running";

pub struct Installation {
    home: PathBuf,
    /// Kafka's `LOG_DIR`.
    log_dir: Option<PathBuf>,
}

/// What a node's file holds.
#[derive(Serialize, Deserialize)]
pub struct About {
    /// Installations may share a `LOG_DIR`.
    home: String,
    pub node_id: i32,
    pub roles: Roles,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Roles {
    pub broker: bool,
    pub controller: bool,
}

/// Lists this process until it is dropped, or the process ends.
pub struct Registration {
    path: PathBuf,
    _locked: File,
}

pub struct RunningNode {
    pub about: About,
    file: File,
}

impl Installation {
    /// Without a link, as in `logboom server-start`, it is the current directory.
    pub fn of_this_script() -> Result<Installation> {
        let program = PathBuf::from(env::args_os().next().unwrap_or_default());
        let home = if program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"kafka-")) {
            directory_of(&program).with_context(|| format!("{} is not on the PATH", program.display()))?.join("..")
        } else {
            ".".into()
        };
        let log_dir = env::var_os("LOG_DIR").filter(|dir| !dir.is_empty()).map(PathBuf::from);
        Ok(Installation { home: home.canonicalize()?, log_dir })
    }

    pub fn log_dir(&self) -> PathBuf {
        self.log_dir.clone().unwrap_or_else(|| self.home.join("logs"))
    }

    pub fn register(&self, node_id: i32, roles: Roles) -> io::Result<Registration> {
        let about = About { home: self.home.display().to_string(), node_id, roles };
        let write = |dir: &Path| {
            fs::create_dir_all(dir)?;
            let draft = dir.join(format!("node-{node_id}-{:08x}", rand::random::<u32>()));
            let mut file = File::create_new(&draft)?;
            fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive)?;
            file.write_all(&serde_json::to_vec(&about)?)?;
            // It gets its name only when it is locked, or it could be cleared away as a dead node's.
            let path = draft.with_extension(EXTENSION);
            fs::rename(draft, &path)?;
            Ok(Registration { path, _locked: file })
        };
        // Under the home, it is found by a stop script that was not told of LOG_DIR. But the home may be read-only.
        write(&self.home.join("logs")).or_else(|_: io::Error| write(&self.log_dir()))
    }

    /// Also clears away the files of nodes that have died.
    pub fn running_nodes(&self) -> Result<Vec<RunningNode>> {
        let mut dirs = Vec::from_iter([self.home.join("logs"), self.log_dir()].iter().flat_map(fs::canonicalize));
        dirs.dedup();
        let mut nodes = Vec::new();
        for dir in dirs {
            for entry in fs::read_dir(&dir).with_context(|| format!("cannot read {}", dir.display()))? {
                let path = entry?.path();
                if path.extension().is_none_or(|extension| extension != EXTENSION) {
                    continue;
                }
                let opened = logboom_storage::disk::if_found(File::open(&path));
                let Some(file) = opened.with_context(|| format!("cannot read {}", path.display()))? else { continue };
                let Ok(about) = serde_json::from_reader::<_, About>(&file) else { continue };
                let node = RunningNode { about, file };
                if node.lock()?.is_none() {
                    _ = fs::remove_file(path);
                } else if node.about.home == self.home.display().to_string() {
                    nodes.push(node);
                }
            }
        }
        Ok(nodes)
    }
}

impl RunningNode {
    /// `None` once the node has ended.
    pub fn pid(&self) -> Result<Option<Pid>> {
        let pid = self.lock()?.map(|lock| lock.pid.context("it runs in another container; stop it from there"));
        pid.transpose()
    }

    fn lock(&self) -> io::Result<Option<Flock>> {
        Ok(fcntl_getlk(&self.file, &Flock::from(FlockType::WriteLock))?)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

/// Where the shell found the link.
fn directory_of(program: &Path) -> Option<PathBuf> {
    match program.parent().filter(|dir| !dir.as_os_str().is_empty()) {
        Some(dir) => Some(dir.to_owned()),
        None => env::split_paths(&env::var_os("PATH")?).find(|dir| dir.join(program).is_file()),
    }
}
