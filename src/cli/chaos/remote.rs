//! Faults by hand: `logboom chaos isolate ...` talks to `logboom dev` through a socket in its data directory.
//!
//! The caller writes a command in a scenario's words and closes its side. The reply is a `Result` in JSON.

use std::fmt::Write as _;
use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream as BlockingStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Error, Result, bail, ensure};
use logboom::chaos::local::{Cluster, Strike, View, Watcher};
use logboom::chaos::run::MAX_RECOVERY;
use logboom::chaos::scenario::{Bounds, Fault};
use logboom_storage::disk::if_found;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use crate::cli::common::{advise, joined};

const SOCKET: &str = "chaos.sock";
pub const STATUS: &str = "status";
const MAX_COMMAND_BYTES: u64 = 64 << 10;
/// Commands are served one at a time, so no caller may dawdle.
const MAX_WAIT_FOR_CALLER: Duration = Duration::from_secs(5);
/// How long `status` waits for nodes that may never answer.
const MAX_WAIT_FOR_STATUS: Duration = Duration::from_secs(1);

/// Has the `logboom dev` in `dir` carry out a command, and returns what it says.
pub fn call(dir: &Path, command: &str) -> Result<String> {
    let mut stream = match through(dir, BlockingStream::connect) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
            bail!("no `logboom dev` is running in {dir:?}; start one, or pass its --data-dir")
        }
        stream => stream.with_context(|| format!("cannot reach the `logboom dev` in {dir:?}"))?,
    };
    let mut reply = String::new();
    stream.write_all(command.as_bytes())?;
    stream.shutdown(std::net::Shutdown::Write)?;
    _ = stream.read_to_string(&mut reply);
    let reply: Result<String, String> = serde_json::from_str(&reply).ok().context("`logboom dev` gave no answer")?;
    reply.map_err(Error::msg)
}

/// A socket's path may have only 107 bytes, so it is reached by way of its open directory.
fn through<T>(dir: &Path, open: impl FnOnce(PathBuf) -> std::io::Result<T>) -> std::io::Result<T> {
    let dir = File::open(dir)?;
    open(format!("/proc/self/fd/{}/{SOCKET}", dir.as_raw_fd()).into())
}

/// The socket, which goes when this is dropped.
pub struct Remote {
    listener: UnixListener,
    path: PathBuf,
    _lock: File,
}

impl Remote {
    pub fn open(dir: &Path) -> Result<Remote> {
        let (lock, path) = (File::open(dir)?, dir.join(SOCKET));
        ensure!(lock.try_lock().is_ok(), "another `logboom dev` is using {dir:?}; stop it, or pass another --data-dir");
        let listen = || {
            if_found(fs::remove_file(&path))?;
            let listener = through(dir, UnixListener::bind)?;
            fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| listener)
        };
        Ok(Remote {
            listener: listen().with_context(|| format!("cannot make the socket {path:?}"))?,
            path,
            _lock: lock,
        })
    }

    pub async fn accept(&self) -> Result<Caller> {
        Ok(Caller(self.listener.accept().await?.0))
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

pub struct Caller(UnixStream);

impl Caller {
    pub async fn serve(mut self, cluster: &mut Cluster) {
        let reply = async { obey(&self.command().await?, cluster).await }.await;
        let reply = serde_json::to_vec(&reply.map_err(|error| format!("{error:#}"))).expect("it is text");
        _ = timeout(MAX_WAIT_FOR_CALLER, self.0.write_all(&reply)).await;
    }

    async fn command(&mut self) -> Result<String> {
        // The socket had looser permissions for a moment.
        let is_owner = self.0.peer_cred()?.uid() == rustix::process::geteuid().as_raw();
        ensure!(is_owner, "only the user who started `logboom dev` may break it");
        let mut command = String::new();
        timeout(MAX_WAIT_FOR_CALLER, (&mut self.0).take(MAX_COMMAND_BYTES).read_to_string(&mut command)).await??;
        Ok(command)
    }
}

async fn obey(command: &str, cluster: &mut Cluster) -> Result<String> {
    let watcher = Watcher::start(&cluster.addresses);
    if command == STATUS {
        return Ok(status(cluster, &watcher.until(MAX_WAIT_FOR_STATUS, View::is_whole).await));
    }
    let fault: Fault = command.parse()?;
    Bounds { nodes: cluster.size(), duration: None, partitions: None }.check(&fault)?;
    let aimed = cluster.aim(&fault, &watcher).await?;
    let done = match cluster.strike(&aimed).await? {
        Strike::Hit(details) => joined([aimed.label()].into_iter().chain(details), "\n"),
        Strike::Miss(why) => bail!("\"{fault}\" did nothing, as {why}"),
    };
    advise(&done);
    if fault == Fault::Recover
        && let Some(ailment) = watcher.until(MAX_RECOVERY, View::is_whole).await.ailment
    {
        bail!("the cluster has not recovered within {MAX_RECOVERY:?}: {ailment}");
    }
    Ok(done)
}

fn status(cluster: &Cluster, view: &View) -> String {
    let mut text = String::new();
    for node in cluster.ids() {
        let mut facts = vec![cluster.state(node).to_string()];
        facts.extend((view.controller == Some(node)).then(|| "controller".to_owned()));
        let led = view.partitions.values().filter(|placement| placement.leader == Some(node)).count();
        facts.extend((led > 0).then(|| format!("leads {led} of {} partitions", view.partitions.len())));
        match cluster.cut_off(node) {
            [Some(from), Some(to)] if from == to => facts.push(format!("cut from {from}")),
            [from, to] => {
                facts.extend(from.map(|from| format!("cannot hear {from}")));
                facts.extend(to.map(|to| format!("cannot reach {to}")));
            }
        }
        _ = writeln!(text, "node {node}  {}  {}", cluster.address(node), facts.join("; "));
    }
    text + &view.ailment.as_ref().map_or("The cluster is whole.".to_owned(), |why| format!("Not whole: {why}."))
}
