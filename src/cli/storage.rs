//! `logboom storage`

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use futures::executor::block_on;
use logboom::{Config, DataDir, Founders, Identity, Properties};
use logboom_raft::Seeds;
use logboom_storage::Base64Uuid;
use logboom_storage::disk::RealDisk;
use serde::Serialize;
use tracing::warn;

use super::common::{OutputArgs, Reported};

const ALREADY_FORMATTED: &str = "All of the log directories are already formatted.";

/// Look at a data directory, or give a new one its cluster id. A node starts without being formatted, too.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  logboom storage format --standalone -t 4L6g3nShT-eMCtK--X86sw -c server.properties"
)]
pub struct Storage {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Say whose the data directory is
    Info(ConfigFile),
    /// Record a cluster id in a new data directory. It never overwrites anything
    Format(Format),
    /// Print a new cluster id
    RandomUuid,
}

#[derive(clap::Args)]
struct ConfigFile {
    /// The node's server.properties. KAFKA_* variables win over it, as they do for the node
    #[arg(long, short, value_name = "FILE")]
    config: PathBuf,
}

#[derive(clap::Args)]
struct Format {
    #[command(flatten)]
    file: ConfigFile,
    /// The same for every node, from `random-uuid`
    #[arg(long, short = 't', value_name = "ID", allow_hyphen_values = true)]
    cluster_id: String,
    /// Succeed if this node's directory already has that cluster id
    #[arg(long, short = 'g')]
    ignore_formatted: bool,
    /// This node founds the cluster, as its only voter
    #[arg(long, short, group = "founders")]
    standalone: bool,
    /// These nodes form the cluster, as id@host:port:directory,... The directory ids are not needed
    #[arg(long, short = 'I', value_name = "LIST", group = "founders", value_parser = initial_controllers)]
    initial_controllers: Option<Founders>,
    /// This node finds its cluster by its settings
    #[arg(long, short = 'N', group = "founders")]
    no_initial_controllers: bool,
    /// Ignored: a new cluster has the highest feature levels
    #[arg(long, short, value_name = "VERSION")]
    release_version: Option<String>,
    /// Ignored: a new cluster has the highest feature levels
    #[arg(long, short, value_name = "NAME=LEVEL")]
    feature: Vec<String>,
    #[arg(long, short = 'S', hide = true)]
    add_scram: Vec<String>,
}

impl Storage {
    pub fn run(self) -> Result<()> {
        match self.action {
            Action::RandomUuid => self.output.print(&Sentence(random_uuid().to_string())),
            Action::Format(format) => self.output.print(&Sentence(block_on(format.run())?)),
            Action::Info(file) => {
                let info = Info::of(Config::new(file.read()?)?);
                self.output.print(&info)?;
                if info.problem.is_some() { Err(Reported.into()) } else { Ok(()) }
            }
        }
    }
}

impl ConfigFile {
    fn read(&self) -> Result<Properties> {
        super::serve::file_and_variables(Some(&self.config))
    }
}

impl Format {
    async fn run(self) -> Result<String> {
        ensure!(self.add_scram.is_empty(), "--add-scram asks for SASL, which Logboom cannot enforce; leave it out");
        if self.release_version.is_some() || !self.feature.is_empty() {
            warn!("--release-version and --feature are ignored; change levels later, with `logboom features`");
        }
        let mut properties = self.file.read()?;
        properties.set("cluster.id", &self.cluster_id);
        let config = Config::new(properties)?;
        let (dir, cluster) = (config.data_dir.display(), config.cluster.context("--cluster-id is empty")?);
        let founders = self.founders(&config)?;

        // This takes no lock, so a start script may format on every run, also beside a running node.
        let known = async {
            let identity = Identity::read(&RealDisk, &config.data_dir).await?;
            identity.map(|identity| identity.check(config.node, Some(cluster))).transpose()
        };
        if known.await.with_context(|| format!("cannot format {dir}"))?.is_some() {
            ensure!(
                self.ignore_formatted,
                "Log directory {dir} is already formatted. Pass --ignore-formatted to allow that."
            );
            return Ok(ALREADY_FORMATTED.into());
        }
        let mut data_dir = DataDir::open(Arc::new(RealDisk), &config).await?;
        // Its identity is lost. The node will have it back from its peers, if the start script gets that far.
        if data_dir.has_data && self.ignore_formatted {
            return Ok(ALREADY_FORMATTED.into());
        }
        let kind = match founders.seeds() {
            None => "metadata",
            Some(Seeds::Voters(voters)) if !voters.contains_key(&config.node) => "dynamic metadata",
            Some(_) => "dynamic metadata voter",
        };
        data_dir.format(cluster, random_uuid().0, founders).await?;
        Ok(format!("Formatting {kind} directory {dir}."))
    }

    fn founders(&self, config: &Config) -> Result<Founders> {
        let named = self.initial_controllers.clone().or(self.standalone.then_some(Founders::Standalone));
        match (named, config.seeds()) {
            (Some(_), Seeds::Voters(_)) => {
                bail!("controller.quorum.voters names the voters already; drop --standalone and --initial-controllers")
            }
            (Some(_), _) if !config.may_vote => bail!("this node is only a broker; pass --no-initial-controllers"),
            (Some(founders), _) => Ok(founders),
            // Every such controller would wait for another to found the cluster.
            (None, Seeds::Bootstrap(_)) if config.may_vote && !self.no_initial_controllers => bail!(
                "controller.quorum.voters is not set, so say who forms the cluster: pass --standalone, \
                 --initial-controllers or --no-initial-controllers"
            ),
            (None, _) => Ok(Founders::Configured),
        }
    }
}

/// A voter is known by a store id that it draws itself, so the directory ids are dropped.
fn initial_controllers(list: &str) -> Result<Founders> {
    let voters = list.split(',').map(str::trim).map(|item| match item.rsplit_once(':') {
        Some((voter, directory)) if directory.parse::<Base64Uuid>().is_ok() => voter,
        _ => item,
    });
    Founders::listed(&voters.collect::<Vec<_>>().join(","))
}

/// It never begins with a dash, which other tools would take for a flag.
fn random_uuid() -> Base64Uuid {
    let id = Base64Uuid(uuid::Builder::from_random_bytes(rand::random()).into_uuid());
    if id.to_string().starts_with('-') { random_uuid() } else { id }
}

#[derive(Serialize)]
struct Sentence(String);

impl Display for Sentence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.0)
    }
}

#[derive(Serialize)]
struct Info {
    directory: Option<String>,
    metadata: Option<Metadata>,
    problem: Option<String>,
}

#[derive(Serialize)]
struct Metadata {
    cluster_id: String,
    directory_id: String,
    node_id: i32,
}

impl Info {
    fn of(config: Config) -> Info {
        let (path, dir) = (&config.data_dir, config.data_dir.display());
        let (identity, problem) = match block_on(Identity::read(&RealDisk, path)) {
            _ if !path.exists() => (None, Some(format!("{dir} does not exist"))),
            _ if !path.is_dir() => (None, Some(format!("{dir} is not a directory"))),
            Ok(None) => (None, Some(format!("{dir} is not formatted."))),
            Err(error) => (None, Some(format!("{dir}: {error:#}"))),
            Ok(Some(identity)) => {
                let problem = identity.check(config.node, config.cluster).err().map(|error| format!("{dir}: {error}"));
                (Some(identity), problem)
            }
        };
        let metadata = identity.map(|Identity { cluster, node, directory, .. }| Metadata {
            cluster_id: cluster.to_string(),
            directory_id: Base64Uuid(directory).to_string(),
            node_id: node.0,
        });
        Info { directory: path.is_dir().then(|| dir.to_string()), metadata, problem }
    }
}

impl Display for Info {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(directory) = &self.directory {
            writeln!(f, "Found log directory:\n  {directory}\n")?;
        }
        if let Some(Metadata { cluster_id, directory_id, node_id }) = &self.metadata {
            let fields = format!("cluster.id={cluster_id}, directory.id={directory_id}, node.id={node_id}, version=1");
            writeln!(f, "Found metadata: {{{fields}}}\n")?;
        }
        self.problem.iter().try_for_each(|problem| writeln!(f, "Found problem:\n  {problem}\n"))
    }
}
