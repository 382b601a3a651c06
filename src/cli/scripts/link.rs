//! `logboom link`

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::CommandFactory;

use crate::cli::Cli;
use crate::cli::common::Stdout;

/// Every other subcommand is one of Kafka's scripts.
const OUR_OWN: [&str; 6] = ["chaos", "completions", "dev", "link", "local-node", "serve"];

/// Make kafka-topics.sh and Kafka's other scripts, as links to this binary.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  logboom link kafka/bin")]
pub struct Link {
    /// Is made if it is missing. Links to another logboom are replaced, and nothing else is
    dir: PathBuf,
}

impl Link {
    pub fn run(self) -> Result<()> {
        let (binary, cli) = (std::env::current_exe()?, Cli::command());
        let tools = cli.get_subcommands().map(|tool| tool.get_name()).filter(|name| !OUR_OWN.contains(name));
        let links: Vec<PathBuf> = tools.map(|name| self.dir.join(format!("kafka-{name}.sh"))).collect();
        for link in &links {
            let is_ours = |target: PathBuf| target == binary || target.ends_with("logboom");
            ensure!(
                link.symlink_metadata().is_err() || link.read_link().is_ok_and(is_ours),
                "{} exists, and is not a link to logboom; remove it, or use another directory",
                link.display()
            );
        }
        fs::create_dir_all(&self.dir).with_context(|| format!("cannot make {}", self.dir.display()))?;
        for link in &links {
            replace(link, &binary).with_context(|| format!("cannot make {}", link.display()))?;
        }
        Ok(writeln!(Stdout, "Made {} links to {} in {}.", links.len(), binary.display(), self.dir.display())?)
    }
}

fn replace(link: &Path, target: &Path) -> std::io::Result<()> {
    logboom_storage::disk::if_found(fs::remove_file(link))?;
    std::os::unix::fs::symlink(target, link)
}
