//! Scenarios: which faults strike when, in plain words.
//!
//! ```text
//! at 5 s isolate the controller; at 15 s heal    # a comment
//! ```
//!
//! A scenario comes from a file, from the [`CLASSICS`], or [from a seed](Scenario::drawn). It is checked in full when
//! it is read, so a run never stops halfway for a slip of the pen.

mod classics;
mod drawn;
mod fault;
mod grammar;
#[cfg(test)]
mod tests;

use std::fmt;
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
pub use classics::{CLASSICS, Classic};
pub use fault::{Fault, Pick, Target, Verb, Which};
pub use grammar::time;

/// Room for some 30,000 steps.
const MAX_BYTES: usize = 1 << 20;

/// Steps in order of time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scenario(pub Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// From the start of the run.
    pub at: Duration,
    pub fault: Fault,
}

/// What a scenario has to fit. `None` is no bound.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub nodes: i32,
    pub duration: Option<Duration>,
    pub partitions: Option<i32>,
}

impl Scenario {
    /// An error names the line at fault.
    pub fn read(source: impl Read, bounds: Bounds) -> Result<Scenario> {
        let mut bytes = Vec::new();
        source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= MAX_BYTES, "it is over 1 MiB, too long for a scenario; is it the right file?");
        let text = encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n");

        let mut steps = Vec::new();
        for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
            ensure!(!line.contains('\0'), "line {number}: it is not text; write the scenario as plain UTF-8");
            let uncommented = line.split('#').next().unwrap_or_default();
            for words in uncommented.split(';').filter(|words| !words.trim().is_empty()) {
                let step = words.parse().and_then(|step| bounds.check_step(&step).map(|()| step));
                steps.push(step.with_context(|| format!("line {number}"))?);
            }
        }
        ensure!(!steps.is_empty(), "it has no steps; write some, such as \"at 5 s kill the controller; at 15 s heal\"");
        steps.sort_by_key(|step: &Step| step.at);
        Ok(Scenario(steps))
    }

    /// The time of the last step.
    pub fn end(&self) -> Duration {
        self.0.last().map_or(Duration::ZERO, |step| step.at)
    }
}

impl Bounds {
    fn check_step(self, step: &Step) -> Result<()> {
        if let Some(duration) = self.duration.filter(|&duration| step.at > duration) {
            let (at, duration) = (step.at.as_secs_f64(), duration.as_secs_f64());
            bail!("{at} s is past the end of the run, at {duration} s; pass a longer --duration, or none");
        }
        self.check(&step.fault)
    }

    pub fn check(self, fault: &Fault) -> Result<()> {
        let Bounds { nodes, partitions, .. } = self;
        for pick in fault.picks() {
            match *pick {
                Pick::Node(node) if !(1..=nodes).contains(&node) => {
                    bail!("there is no node {node}; name one from 1 to {nodes}, or start more with --nodes")
                }
                Pick::Follower(_) if nodes < 2 => bail!("a lone node has no follower; start more with --nodes"),
                Pick::Minority if nodes < 3 => bail!("a minority takes 3 nodes or more; start more with --nodes"),
                Pick::Leader(Which::Index(index)) | Pick::Follower(Which::Index(index)) => {
                    if let Some(count) = partitions.filter(|&count| index >= count) {
                        bail!("the load has no partition {index}; name one from 0 to {}", count - 1);
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|step| writeln!(f, "at {} s {}", step.at.as_millis() as f64 / 1000.0, step.fault))
    }
}
