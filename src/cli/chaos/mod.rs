//! `logboom chaos`: a whole run in [`run`], and single faults against `logboom dev` in [`remote`].

mod remote;
mod run;

use std::fs::File;
use std::io::{BufReader, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::RangedI64ValueParser;
use logboom::chaos::local::MAX_NODES;
use logboom::chaos::scenario::{CLASSICS, Classic, Fault};
use logboom::chaos::{History, Verdict, check};
use logboom_client::nearest;
pub use remote::Remote;

use super::common::{self, Reported, Stdout};

/// The exit status for bad usage, and for anything else that leaves no verdict.
const NO_VERDICT: u8 = 2;

/// Run a local cluster under load and faults, and check that nothing is lost.
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
#[command(after_help = "Examples:
  logboom chaos --duration 60s
  logboom chaos --scenario split-brain --nodes 5
  logboom chaos --scenario 'at 5 s isolate the controller; at 15 s heal'
  logboom chaos --duration 10m --port 9092 --load 0 --wait

The commands from isolate on act on a running `logboom dev`:
  logboom chaos isolate the controller
  logboom chaos partition 1,2 from 3
  logboom chaos heal

The exit status is 0 if every check passed, 1 on a violation, and 2 if there is no verdict.")]
pub struct Chaos {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: run::RunArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the built-in scenarios, or print one
    Scenarios { name: Option<String> },
    /// Check a history that a run, or a client of your own, has written
    Check { file: PathBuf },

    /// Cut nodes from all other nodes. Clients still reach them
    Isolate(Target),
    /// Cut the network: "1,2 from 3", "from 1 to 2" in one direction, "the clients from 2"
    #[command(visible_aliases = ["cut", "split"])]
    Partition(Target),
    /// End nodes with SIGKILL
    Kill(Target),
    /// End nodes cleanly, with SIGTERM
    Stop(Target),
    /// Start nodes that are down
    Start(Target),
    /// Stop nodes, and start them again
    Restart(Target),
    /// Suspend nodes with SIGSTOP
    Freeze(Target),
    /// Let frozen nodes run again
    Thaw(Target),
    /// Kill nodes, erase their data, and start them again
    Wipe(Target),
    /// Flip a byte in one of a node's segments
    Rot(Target),
    /// Mend every cut, thaw what is frozen and start what is down
    Heal(Dev),
    /// Heal, and wait until every replica is back in sync
    Recover(Dev),
    /// Show each node's state, roles and cuts
    Status(Dev),
}

#[derive(clap::Args)]
struct Target {
    /// Such as: 2, "nodes 1 and 3", the controller, the leader of orders-0, a follower, a node, all
    #[arg(required = true, value_name = "TARGET")]
    words: Vec<String>,
    #[command(flatten)]
    dev: Dev,
}

#[derive(clap::Args)]
struct Dev {
    /// That of the `logboom dev`
    #[arg(long, value_name = "DIR", default_value = super::dev::DATA_DIR)]
    data_dir: PathBuf,
}

impl Chaos {
    pub fn run(self) -> Result<()> {
        let Some(command) = self.command else { return self.run.run() };
        match command {
            Command::Scenarios { name } => scenarios(name),
            Command::Check { file } => {
                let read = || anyhow::Ok(History::read(BufReader::new(File::open(&file)?))?);
                conclude(&check(&read().with_context(|| format!("cannot check {file:?}"))?), "", false)
            }
            Command::Isolate(target) => target.suffer("isolate"),
            Command::Partition(target) => target.suffer("partition"),
            Command::Kill(target) => target.suffer("kill"),
            Command::Stop(target) => target.suffer("stop"),
            Command::Start(target) => target.suffer("start"),
            Command::Restart(target) => target.suffer("restart"),
            Command::Freeze(target) => target.suffer("freeze"),
            Command::Thaw(target) => target.suffer("thaw"),
            Command::Wipe(target) => target.suffer("wipe"),
            Command::Rot(target) => target.suffer("rot"),
            Command::Heal(dev) => dev.call(&Fault::Heal.to_string()),
            Command::Recover(dev) => dev.call(&Fault::Recover.to_string()),
            Command::Status(dev) => dev.call(remote::STATUS),
        }
    }
}

impl Target {
    fn suffer(self, verb: &str) -> Result<()> {
        let fault: Fault = format!("{verb} {}", self.words.join(" ")).parse()?;
        self.dev.call(&fault.to_string())
    }
}

impl Dev {
    fn call(self, command: &str) -> Result<()> {
        Ok(writeln!(Stdout, "{}", remote::call(&self.data_dir, command)?)?)
    }
}

fn scenarios(name: Option<String>) -> Result<()> {
    let text = match name {
        Some(name) => {
            Classic::named(&name).ok_or_else(|| no_such_scenario(&name, "built-in scenario"))?.text.to_owned()
        }
        None => CLASSICS.iter().map(|classic| format!("{:<20} {}\n", classic.name, classic.summary())).collect(),
    };
    Ok(Stdout.write_all(text.as_bytes())?)
}

fn no_such_scenario(name: &str, kind: &str) -> anyhow::Error {
    match nearest(name, CLASSICS.iter().map(|classic| classic.name)) {
        Some(meant) => anyhow!("{name:?} is no {kind}; did you mean {meant}?"),
        None => anyhow!("{name:?} is no {kind}; `logboom chaos scenarios` lists those that are built in"),
    }
}

/// Prints the checks, `details`, and the verdict. A closed pipe hides no violation.
fn conclude(verdict: &Verdict, details: &str, is_incomplete: bool) -> Result<()> {
    let (used, unused): (Vec<_>, Vec<_>) = verdict.invariants.iter().cloned().partition(|it| it.checked > 0);
    let checks: u64 = used.iter().map(|invariant| invariant.checked).sum();
    _ = writeln!(Stdout, "{}", Verdict { invariants: used });
    if !unused.is_empty() {
        _ = writeln!(Stdout, "Unused: {}.", common::joined(unused.iter().map(|invariant| invariant.name), ", "));
    }
    _ = write!(Stdout, "{details}");
    if !verdict.passed() {
        _ = writeln!(Stdout, "FAILED: {}", common::joined(verdict.broken().map(|invariant| invariant.name), ", "));
        return Err(Reported.into());
    }
    ensure!(!is_incomplete, "no verdict: {checks} checks found no violation, but a step of the scenario was skipped");
    _ = writeln!(Stdout, "PASSED: {checks} checks, no violation");
    Ok(())
}

/// Unlike Kafka's tools, `chaos` keeps status 1 for one thing: a violation.
pub fn exit_status(result: Result<()>) -> ExitCode {
    let is_violation = result.as_ref().is_err_and(|error| error.is::<Reported>());
    match common::exit_status(result) {
        status if status == ExitCode::SUCCESS || is_violation => status,
        _ => NO_VERDICT.into(),
    }
}

pub fn node_count() -> RangedI64ValueParser<i32> {
    RangedI64ValueParser::new().range(1..=MAX_NODES.into())
}

/// Leaves room for the other nodes' ports above it.
pub fn port() -> RangedI64ValueParser<u16> {
    RangedI64ValueParser::new().range(1..=65_000)
}
