//! One run of one node, and the pipes that tie it to the process that started it.
//!
//! The parent writes a line with the node's cuts to its standard input, and the node echoes it once they hold.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use logboom_client::env::Env;
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use super::cuts::{Cuts, Party, Wires};

/// Only a node that someone else has frozen takes so long.
const MAX_WAIT_FOR_ECHO: Duration = Duration::from_secs(5);
/// Reaches back past a backtrace.
const LOG_TAIL_BYTES: u64 = 64 << 10;

/// The child's side. Returns the environment for `node` to run in, with its first cuts in place.
pub fn obey_parent(node: i32) -> Result<Env> {
    // A frozen node cannot notice that its parent has gone, so the kernel must end it.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // No panic may go unnoticed, even in a build where it would end only one task.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort()
    }));

    let wires = Wires::of(Party::Node(node));
    let env = wires.env();
    let obey = move || -> Result<()> {
        let line = io::stdin().lines().next().context("its input is closed")??;
        wires.cut(serde_json::from_str(&line)?);
        Ok(io::Write::write_all(&mut io::stdout(), format!("{line}\n").as_bytes())?)
    };
    obey().context("this subcommand is for `logboom dev` and `logboom chaos` to start")?;
    std::thread::spawn(move || {
        while obey().is_ok() {}
        std::process::exit(1)
    });
    Ok(env)
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    input: ChildStdin,
    echoes: Lines<BufReader<ChildStdout>>,
    pub is_frozen: bool,
}

impl Process {
    /// The node waits for its first cuts. Call this on the main thread: the node dies with the thread that made it.
    pub fn spawn(command: &mut Command, log: &Path) -> io::Result<Process> {
        let log = File::options().create(true).append(true).open(log)?;
        // In a group of its own it is spared Ctrl-C, which would look like a crash.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).process_group(0).kill_on_drop(true);
        let mut child = command.spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        Ok(Process { child, input, echoes: BufReader::new(output).lines(), is_frozen: false })
    }

    pub fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.child.id()? as i32)
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = self.pid() {
            _ = kill_process(pid, signal);
        }
    }

    /// Thaws the node too, but only once the cuts are there for it to read. If it has ended, [`Process::exit`] tells.
    pub async fn run_with(&mut self, cuts: &Cuts) {
        let line = serde_json::to_string(cuts).expect("cuts are plain data");
        let told = async {
            self.input.write_all(format!("{line}\n").as_bytes()).await?;
            self.signal(Signal::CONT);
            self.is_frozen = false;
            while self.echoes.next_line().await?.is_some_and(|echo| echo != line) {}
            io::Result::Ok(())
        };
        _ = timeout(MAX_WAIT_FOR_ECHO, told).await;
    }

    pub async fn exit(&mut self) -> ExitStatus {
        self.child.wait().await.expect("a child can be waited for")
    }
}

/// How a node ended, with what its log says of why.
pub fn describe_exit(status: ExitStatus, log: &Path) -> String {
    let tail = tail(log).unwrap_or_default();
    let panic = tail.rfind("panicked at").filter(|_| status.signal() == Some(Signal::ABORT.as_raw()));
    match (panic, status.code()) {
        (Some(start), _) => tail[start..].lines().take(2).collect::<Vec<_>>().join(" "),
        (None, Some(1)) => format!("ended: {}", tail.lines().last().unwrap_or_default()),
        (None, _) => format!("ended with {status}"),
    }
}

fn tail(path: &Path) -> io::Result<String> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_TAIL_BYTES)))?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
