//! One run of the `logboom` binary.

use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::eventually;

const LOG_LINES_SHOWN: usize = 60;

/// The binary, unaffected by whatever the person running the tests has exported.
pub fn logboom() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_logboom"));
    command.env_remove("LOGBOOM_CLUSTER_SECRET").env_remove("RUST_LOG");
    command
}

/// Killed when dropped. If the test is failing, the end of its log is shown.
pub struct Process {
    child: Child,
    command: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Process {
        let [stdout, stderr] = [(); 2].map(|()| tempfile::Builder::new().append(true).tempfile().unwrap());
        let handle = |file: &NamedTempFile| file.as_file().try_clone().unwrap();
        let child = command.stdin(Stdio::null()).stdout(handle(&stdout)).stderr(handle(&stderr)).spawn().unwrap();
        let words: Vec<_> = command.get_args().map(|word| word.to_string_lossy()).collect();
        Process { child, command: format!("logboom {}", words.join(" ")), stdout, stderr }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "`{}` has stopped by itself", self.command);
        kill_process(self.pid(), signal).unwrap();
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually(&format!("`{}` exits", self.command), async || self.child.try_wait().unwrap()).await
    }

    /// Expects a refusal to start, and returns what it said.
    pub async fn refusal(mut self) -> String {
        assert_eq!(self.exit().await.code(), Some(1));
        self.log()
    }

    pub fn stdout(&self) -> String {
        fs::read_to_string(self.stdout.path()).unwrap()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.stderr.path()).unwrap()).into_owned()
    }

    /// Waits for a line of the log that holds all these words, in either case.
    pub async fn logs(&self, words: &[&str]) {
        let matches = |line: &str| words.iter().all(|word| line.contains(&word.to_lowercase()));
        let what = format!("`{}` logs {words:?}", self.command);
        eventually(&what, async || self.log().to_lowercase().lines().any(matches).then_some(())).await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let ended = self.child.try_wait().ok().flatten();
        let _ = self.child.kill();
        let _ = self.child.wait();
        let log = self.log();
        let panicked = log.contains("panicked at");
        if std::thread::panicking() || panicked {
            let lines: Vec<_> = log.lines().collect();
            let state = ended.map_or("running".to_owned(), |status| status.to_string());
            let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
            eprintln!("---- {} ({state})\n{tail}\n", self.command);
        }
        assert!(std::thread::panicking() || !panicked, "`{}` panicked", self.command);
    }
}
