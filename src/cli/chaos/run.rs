//! `logboom chaos` with no subcommand: everything around a [`Run`] that touches the terminal or the user's files.

use std::cell::Cell;
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use logboom::chaos::History;
use logboom::chaos::local::{Cluster, is_layout};
use logboom::chaos::report::Report;
use logboom::chaos::run::{PARTITIONS, Run, first_record};
use logboom::chaos::scenario::{self, Bounds, Classic, Fault, Scenario, Verb};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{oneshot, watch};

use super::{conclude, no_such_scenario, node_count, port};
use crate::cli::common::{Stdout, advise, block_on, key_value};
use crate::cli::stop_signal;

const DRAWN_DURATION: Duration = Duration::from_secs(60);
/// How long a run goes on after its scenario's last step.
const AFTERMATH: Duration = Duration::from_secs(3);
/// Below the ports that Linux hands to outgoing connections, one of which could take that of a node that is down.
const PORTS: Range<u16> = 10_000..20_000;
/// The history is kept in memory, and at this rate grows by gigabytes a minute.
const MAX_LOAD: i64 = 100_000;
const MAX_TRIES_FOR_PORTS: usize = 100;
/// `timeout` and the like signal a process and then its group, which is one request to stop.
const SIGNAL_ECHO: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
pub struct RunArgs {
    /// How long the faults and the load go on, such as 90s, 10m or 1h [default: 60s, or as long as the scenario]
    #[arg(long, value_name = "TIME", value_parser = scenario::time)]
    duration: Option<Duration>,
    /// A built-in scenario's name, a file, or the steps themselves [default: faults drawn from the seed]
    #[arg(long, value_name = "NAME|FILE|STEPS")]
    scenario: Option<String>,
    /// Decides the faults, and what a scenario leaves to chance [default: a new one]
    #[arg(long)]
    seed: Option<u64>,
    #[arg(long, default_value_t = 3, value_parser = node_count())]
    nodes: i32,
    /// Records written each second. With 0, there are no clients but yours
    #[arg(long, value_name = "RATE", default_value_t = 200, value_parser = clap::value_parser!(u32).range(..=MAX_LOAD))]
    load: u32,
    /// A setting for every node, under its Kafka name
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = setting)]
    overrides: Vec<(String, String)>,
    /// Where to write the HTML report
    #[arg(long, value_name = "FILE", default_value = "logboom-chaos.html")]
    report: PathBuf,
    /// Keep the data, the logs and the history even if every check passes
    #[arg(long)]
    keep: bool,
    /// Check and print the scenario, and start nothing
    #[arg(long)]
    dry_run: bool,

    /// The first node's client port. The others follow it [default: any that are free]
    #[arg(long, value_parser = port(), help_heading = "For your own application")]
    port: Option<u16>,
    /// Begin only when it has written a record, or Enter is pressed
    #[arg(long, help_heading = "For your own application")]
    wait: bool,
    /// After the faults, keep the healed cluster up until Ctrl-C
    #[arg(long, help_heading = "For your own application")]
    stay: bool,
}

impl RunArgs {
    pub fn run(self) -> Result<()> {
        let seed = self.seed.unwrap_or_else(|| rand::random::<u32>().into());
        let scenario = self.scenario(seed);
        if !self.dry_run {
            clear(&self.report).with_context(|| format!("cannot write {:?}; pass another --report", self.report))?;
        }
        let (scenario, duration) = scenario?;
        let script = format!("# {}\n{scenario}", self.command(seed));
        if self.dry_run {
            return Ok(Stdout.write_all(script.as_bytes())?);
        }
        let dir = tempfile::Builder::new().prefix("logboom-chaos-").tempdir();
        let dir = dir.context("cannot make a temporary directory; set TMPDIR")?;
        let first_port = self.port.or_else(|| free_ports(self.nodes)).context("no ports are free; pass --port")?;
        let mut cluster = Cluster::plan(dir.path(), self.nodes, first_port, seed)?;
        cluster.settings = self.overrides.iter().map(|(key, value)| format!("{key}={value}")).collect();

        let (interrupt, interrupted) = watch::channel(false);
        let say = |line: &str| _ = writeln!(Stdout, "{line}");
        let (is_drawn, records_per_second, stays) = (self.scenario.is_none(), self.load, self.stay);
        let has_told_violation = Cell::new(false);
        let run = Run { scenario, is_drawn, duration, records_per_second, stays, interrupted, say, has_told_violation };
        let result = block_on(async {
            let result = tokio::select! {
                biased;
                error = second_signal(interrupt) => error.and_then(|()| bail!("interrupted twice, so there is no verdict")),
                result = self.conduct(&run, &mut cluster, seed) => result,
            };
            cluster.kill().await;
            result
        });
        let (history, mut report) = match result {
            Err(error) if self.keep || run.has_told_violation.get() => {
                let dir = dir.keep();
                warn_unless(fs::write(dir.join("scenario.txt"), script), &dir);
                say(&format!("Data and logs: {}", dir.display()));
                return Err(error);
            }
            result => result?,
        };
        (report.command, report.scenario) = (self.command(seed), (!is_drawn).then(|| run.scenario.to_string()));

        // Whatever cannot be written now, the verdict must still be told.
        let mut details = summary(&report);
        if self.keep || !report.verdict.passed() {
            let dir = dir.keep();
            let saved = File::create(dir.join("history.jsonl")).and_then(|file| history.write(file));
            warn_unless(saved.and_then(|()| fs::write(dir.join("scenario.txt"), script)), &dir);
            _ = writeln!(details, "Data, logs and history: {}", dir.display());
        }
        if warn_unless(fs::write(&self.report, report.render()), &self.report) {
            _ = writeln!(details, "Report: {}", self.report.display());
        }
        _ = writeln!(details, "To repeat: {}", report.command);
        say("");
        conclude(&report.verdict, &details, report.is_incomplete)
    }

    async fn conduct(&self, run: &Run, cluster: &mut Cluster, seed: u64) -> Result<(History, Report)> {
        let ready = async {
            run.prepare(cluster).await?;
            let (nodes, seconds, load) = (self.nodes, run.duration.as_secs_f64(), self.load);
            (run.say)(&format!("seed {seed}, nodes {nodes}, duration {seconds} s, load {load} records/s"));
            (run.say)(&format!("logs in {}", cluster.dir().display()));
            (run.say)(&format!("bootstrap.servers={}\n", cluster.bootstrap_servers()));
            if self.wait {
                (run.say)("Waiting for your application's first record. Press Enter to begin without it.");
                tokio::select! {
                    () = first_record(cluster) => {}
                    () = enter() => {}
                }
            }
            anyhow::Ok(())
        };
        tokio::select! {
            ready = ready => ready?,
            () = run.interruption() => bail!("interrupted before the run began"),
        }
        run.carry_out(cluster).await
    }

    fn scenario(&self, seed: u64) -> Result<(Scenario, Duration)> {
        ensure!(self.duration != Some(Duration::ZERO), "--duration must be more than 0");
        let Some(named) = &self.scenario else {
            let duration = self.duration.unwrap_or(DRAWN_DURATION);
            let mut drawn = Scenario::drawn(seed, self.nodes, duration);
            // Only the load's own segments may rot.
            drawn.0.retain(|step| self.load > 0 || !matches!(step.fault, Fault::Each(Verb::Rot, _)));
            return Ok((drawn, duration));
        };
        let partitions = (self.load > 0).then_some(PARTITIONS);
        let bounds = Bounds { nodes: self.nodes, duration: self.duration, partitions };
        let scenario = match (Path::new(named).exists(), Classic::named(named)) {
            (true, _) => File::open(named).map_err(Into::into).and_then(|file| Scenario::read(file, bounds)),
            (false, Some(classic)) => Scenario::read(classic.text.as_bytes(), bounds),
            (false, None) if named.contains(char::is_whitespace) && !named.contains('/') => {
                Scenario::read(named.as_bytes(), bounds)
            }
            (false, None) => return Err(no_such_scenario(named, "file and no built-in scenario")),
        };
        let scenario = scenario.with_context(|| format!("cannot use the scenario {named:?}"))?;
        let duration = self.duration.unwrap_or(scenario.end() + AFTERMATH);
        Ok((scenario, duration))
    }

    /// This command line, with the seed.
    fn command(&self, seed: u64) -> String {
        let given = std::env::args_os().skip(1).map(|word| on_one_line(&word.to_string_lossy()));
        let seeded = self.seed.is_none().then(|| ["--seed".to_owned(), seed.to_string()]);
        let words: Vec<String> = given.chain(seeded.into_iter().flatten()).collect();
        format!("logboom {}", shlex::try_join(words.iter().map(String::as_str)).expect("no argument holds a NUL"))
    }
}

fn setting(text: &str) -> Result<(String, String)> {
    let (key, value) = key_value(text).map_err(anyhow::Error::msg)?;
    ensure!(!is_layout(&key), "the run places its nodes itself; use --nodes, --port and TMPDIR instead");
    Ok((key, value))
}

/// The same steps, without the comments that would swallow those of later lines.
fn on_one_line(steps: &str) -> String {
    if !steps.contains(['\r', '\n']) {
        return steps.to_owned();
    }
    Vec::from_iter(steps.split(['\r', '\n']).filter_map(|line| line.split('#').next())).join(";")
}

/// What the table of checks leaves out.
fn summary(report: &Report) -> String {
    let mut text: String = report.remarks.iter().map(|remark| format!("{remark}\n")).collect();
    let writes = report.partitions.iter().flat_map(|partition| &partition.writes);
    let records: usize = writes.filter(|write| write.acknowledged).map(|write| write.records).sum();
    _ = writeln!(text, "Faults: {}. Records acknowledged with acks=all: {records}.", report.faults.len());
    if let Some((pause, fault)) = report.pauses().into_iter().zip(&report.faults).max_by_key(|(pause, _)| *pause)
        && records > 0
    {
        let (pause, at) = (pause.as_secs_f64(), fault.during.start.as_secs_f64());
        _ = writeln!(text, "Longest pause in writes: {pause:.2} s, after \"{}\" at {at:.1} s.", fault.label);
    }
    text
}

/// The first signal ends the faults, and leaves time for a verdict.
async fn second_signal(interrupt: watch::Sender<bool>) -> Result<()> {
    let stop = stop_signal()?;
    tokio::select! {
        () = stop => {}
        hung_up = hang_up() => hung_up?,
    }
    interrupt.send_replace(true);
    tokio::time::sleep(SIGNAL_ECHO).await;
    let again = stop_signal()?;
    advise("Working towards a verdict. Ctrl-C again ends at once.");
    again.await;
    Ok(())
}

/// Waits for SIGHUP, but does not undo `nohup` by listening for a signal that is ignored.
async fn hang_up() -> io::Result<()> {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    // SIGHUP is signal 1, and has the lowest bit.
    if ignored.is_some_and(|signals| signals & 1 != 0) {
        return std::future::pending().await;
    }
    signal(SignalKind::hangup())?.recv().await;
    Ok(())
}

/// Never ends if there is no more input.
async fn enter() {
    let (pressed, press) = oneshot::channel();
    std::thread::spawn(|| io::stdin().lines().next().and_then(Result::ok).map(|_| pressed.send(())));
    if press.await.is_err() {
        std::future::pending().await
    }
}

/// The first of `count` in a row.
fn free_ports(count: i32) -> Option<u16> {
    let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
    let mut firsts = std::iter::repeat_with(|| rand::random_range(PORTS)).take(MAX_TRIES_FOR_PORTS);
    firsts.find(|&first| (first..first + count as u16).all(is_free))
}

/// An earlier run's report must not pass for this one's. And if none can be written, it is better to know now.
fn clear(report: &Path) -> io::Result<()> {
    File::create(report)?;
    // A link or a device stays.
    if report.symlink_metadata()?.is_file() { fs::remove_file(report) } else { Ok(()) }
}

/// Whether it was written.
fn warn_unless(written: io::Result<()>, path: &Path) -> bool {
    written.inspect_err(|error| advise(format_args!("cannot write to {path:?}: {error}"))).is_ok()
}
