//! `logboom chaos`: whole runs, bad input, and faults by hand.

mod bad_input;
mod by_hand;
mod runs;

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use rustix::process::Pid;
use tempfile::TempDir;

use crate::harness::*;

/// One command, with a directory of its own to work in and for its temporary files.
struct Chaos {
    process: Process,
    home: TempDir,
}

impl Chaos {
    fn start(arguments: &[&str]) -> Chaos {
        Chaos::start_in(TempDir::new().unwrap(), &[], arguments)
    }

    fn start_in(home: TempDir, variables: &[(&str, &str)], arguments: &[&str]) -> Chaos {
        let mut command = logboom();
        command.envs(variables.iter().copied());
        command.arg("chaos").args(arguments).current_dir(&home).env("TMPDIR", home.path()).process_group(0);
        Chaos { process: Process::spawn(&mut command), home }
    }

    async fn says(&self, words: &str) {
        eventually(&format!("it says {words:?}"), async || self.process.stdout().contains(words).then_some(())).await;
    }

    /// Returns all that it printed.
    async fn exits_with(&mut self, status: i32) -> String {
        let exit = self.process.exit().await;
        let said = self.process.stdout() + &self.process.log();
        assert_eq!(exit.code(), Some(status), "{said}");
        assert_eq!(nodes_in(self.home.path()), [], "{said}");
        said
    }

    fn kept(&self) -> PathBuf {
        self.files().into_iter().find(|file| file.is_dir()).expect("it has kept its directory")
    }

    fn files(&self) -> Vec<PathBuf> {
        let mut files: Vec<_> = fs::read_dir(&self.home).unwrap().map(|entry| entry.unwrap().path()).collect();
        files.sort();
        files
    }
}

/// The live processes whose data is below `dir`.
fn nodes_in(dir: &Path) -> Vec<Pid> {
    let is_node = |entry: &fs::DirEntry| {
        let command = fs::read_to_string(entry.path().join("cmdline")).unwrap_or_default();
        command.contains("local-node") && command.contains(dir.to_str().unwrap())
    };
    let entries = fs::read_dir("/proc").unwrap().flatten().filter(is_node);
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)).collect()
}

fn assert_says(said: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(said.contains(phrase), "{phrase:?} is not in:\n{said}");
    }
}
