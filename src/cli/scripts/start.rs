//! `kafka-server-start.sh`

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use logboom_client::env::Env;
use tracing::warn;

use super::installation::{Installation, Roles};
use crate::cli::common::{Reported, Stdout};
use crate::cli::serve::{Serve, run_node};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  logboom server-start -daemon config/server.properties --override num.partitions=6")]
#[command(about = "Run one node, so that server-stop can find it", mut_arg("file", |file| file.required(true)))]
pub struct ServerStart {
    /// Run in the background, and log to logs/server.log, or to $LOG_DIR/server.log
    #[arg(long)]
    daemon: bool,
    /// This is the process that --daemon leaves behind
    #[arg(long, hide = true)]
    detached: bool,
    #[command(flatten)]
    serve: Serve,
}

impl ServerStart {
    pub fn run(self) -> Result<()> {
        let installation = Installation::of_this_script()?;
        if self.daemon && !self.detached {
            return detach(&installation);
        }
        let config = self.serve.config()?;
        let roles = Roles { broker: config.is_broker, controller: config.may_vote };
        let _registration = installation.register(config.node.0, roles).inspect_err(|error| {
            let dir = installation.log_dir();
            warn!("the stop script will not find this node, as {dir:?} is not writable ({error}); set LOG_DIR");
        });
        if self.detached {
            // In a session of its own, it outlives the terminal.
            rustix::process::setsid()?;
            Stdout.write_all(b"\n")?;
        }
        run_node(config, Env::real())
    }
}

/// Returns once the node has accepted its settings and can be stopped. To wait until it serves would hang a script
/// that starts the voters one after another.
fn detach(installation: &Installation) -> Result<()> {
    let path = installation.log_dir().join("server.log");
    let open = |()| File::options().create(true).append(true).open(&path);
    let log = fs::create_dir_all(installation.log_dir()).and_then(open);
    let log = log.with_context(|| format!("cannot write to {}; set LOG_DIR to another directory", path.display()))?;
    let logged_before = log.metadata()?.len();

    let mut words = std::env::args_os();
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0(words.next().unwrap_or_default()).args(words).arg("--detached");
    let mut node = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log).spawn()?;
    if node.stdout.take().is_some_and(|mut started| started.read_exact(&mut [0]).is_ok()) {
        return Ok(());
    }
    node.wait()?;
    let mut log = File::open(&path)?;
    log.seek(SeekFrom::Start(logged_before))?;
    io::copy(&mut log, &mut io::stderr())?;
    Err(Reported.into())
}
