//! `logboom completions`

use std::io::Write;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;
use super::common::Stdout;

/// Print the script that lets a shell complete subcommands and flags.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(logboom completions bash)")]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        // The generator panics if its writer fails, so it does not get the pipe itself.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "logboom", &mut script);
        Ok(Stdout.write_all(&script)?)
    }
}
