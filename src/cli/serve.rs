//! `logboom serve`

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use logboom::{Config, Node, Platform, Properties};
use logboom_client::Address;
use logboom_client::env::Env;
use logboom_storage::disk::RealDisk;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Handle, Runtime};

use super::common::key_value;

const SECRET_VARIABLE: &str = "LOGBOOM_CLUSTER_SECRET";

/// Run one node.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  logboom serve --node-id 1 --peers 1@a:9093,2@b:9093,3@c:9093 --listen a:9092 --data-dir /var/lib/logboom
  logboom serve server.properties --override num.partitions=6

Peers that are not on loopback need the same secret, in LOGBOOM_CLUSTER_SECRET or cluster.secret.file.")]
pub struct Serve {
    /// Kafka's server.properties. KAFKA_* variables win over it, and flags over those
    file: Option<PathBuf>,
    /// This node's id, from 0 up [default: 1, if it has no peers]
    #[arg(long, value_name = "ID")]
    node_id: Option<u32>,
    /// Every voter, this one included, as id@host:port,... [default: this node alone]
    #[arg(long, value_name = "LIST", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    peers: Option<String>,
    /// Where to take clients [default: 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<Address>,
    /// What to tell clients to dial [default: as --listen]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<Address>,
    /// Where to take peers [default: this node's entry in --peers, or else the client port]
    #[arg(long, value_name = "HOST:PORT")]
    peer_listen: Option<Address>,
    /// [default: logboom-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Any setting, under its Kafka name
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = key_value)]
    overrides: Vec<(String, String)>,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        run_node(self.config()?, Env::real())
    }

    pub(super) fn config(&self) -> Result<Config> {
        let properties = self.properties()?;
        let secret = secret(&properties)?;
        let mut config = Config::new(properties)?;
        config.secret = secret;
        config.check_secret()?;
        Ok(config)
    }

    fn properties(&self) -> Result<Properties> {
        let mut properties = file_and_variables(self.file.as_deref())?;
        let clients = self.listen.as_ref().map(|address| format!("PLAINTEXT://{address}"));
        let listeners = match &self.peer_listen {
            None => clients,
            Some(peers) => {
                let clients = clients.as_deref().or(properties.get("listeners")).unwrap_or(Config::DEFAULT_LISTENERS);
                let is_replaced = |listener: &&str| listener.trim().to_ascii_uppercase().starts_with("CONTROLLER:");
                let kept: Vec<&str> = clients.split(',').filter(|listener| !is_replaced(listener)).collect();
                Some(format!("{},CONTROLLER://{peers}", kept.join(",")))
            }
        };
        let flags = [
            ("node.id", self.node_id.map(|id| id.to_string())),
            ("controller.quorum.voters", self.peers.clone()),
            ("listeners", listeners),
            ("advertised.listeners", self.advertise.as_ref().map(|address| format!("PLAINTEXT://{address}"))),
            ("log.dirs", self.data_dir.clone()),
        ];
        properties.overlay(flags.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect());
        properties.overlay(self.overrides.iter().cloned().collect());
        Ok(properties)
    }
}

/// Returns once a signal or a fault has stopped the node.
pub(super) fn run_node(mut config: Config, env: Env) -> Result<()> {
    // Each connection and each open segment takes a descriptor, and the usual soft limit is only 1024.
    let limit = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: limit, maximum: limit });
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    config.store.max_open_files = (descriptors / 4).clamp(64, 16_384) as usize;
    config.max_connections = config.max_connections.min((descriptors / 2) as usize);

    let platform = Platform { env, disk: Arc::new(RealDisk), control: control_thread()? };
    let runtime = data_plane()?;
    let result = runtime.block_on(async {
        let mut stop = pin!(super::stop_signal()?);
        tokio::select! {
            node = Node::start(config, platform) => node?.run_until(stop).await,
            () = &mut stop => Ok(()),
        }
    });
    // The process is about to end, so there is no use in taking every connection and log apart first.
    std::mem::forget(runtime);
    result
}

pub(super) fn file_and_variables(file: Option<&Path>) -> Result<Properties> {
    let mut properties = file.map(Properties::read).transpose()?.unwrap_or_default();
    properties.overlay_environment(std::env::vars_os())?;
    Ok(properties)
}

fn secret(properties: &Properties) -> Result<Option<Vec<u8>>> {
    let (source, text) = match (std::env::var_os(SECRET_VARIABLE), properties.get("cluster.secret.file")) {
        (Some(text), _) => (SECRET_VARIABLE, text.to_string_lossy().into_owned()),
        (None, Some(path)) => {
            (path, std::fs::read_to_string(path).with_context(|| format!("cannot read cluster.secret.file {path}"))?)
        }
        (None, None) => return Ok(None),
    };
    let secret = text.trim_start_matches('\u{feff}').trim();
    ensure!(!secret.is_empty(), "the cluster secret in {source} is empty; make one with `openssl rand -base64 32`");
    Ok(Some(secret.into()))
}

/// Half the cores, leaving the rest to the disk threads, the kernel and the control thread. With one, the simpler
/// scheduler runs tasks strictly in turn, so that more requests share each system call.
fn data_plane() -> Result<Runtime> {
    let mut builder = match std::thread::available_parallelism().map_or(1, NonZero::get) / 2 {
        0 | 1 => Builder::new_current_thread(),
        threads => {
            let mut builder = Builder::new_multi_thread();
            builder.worker_threads(threads).thread_name("data");
            builder
        }
    };
    Ok(builder.enable_all().build()?)
}

fn control_thread() -> Result<Handle> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().name("control".into()).spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}
