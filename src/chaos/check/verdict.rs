//! What the checks found, and how it is printed.

use std::fmt;

use crate::chaos::history::{Micros, Seconds};

/// One fault tends to break an invariant thousands of times, and the first few tell the story.
const MAX_EXPLAINED: usize = 5;

#[derive(Clone, Debug, Default)]
pub struct Verdict {
    pub invariants: Vec<Invariant>,
}

impl Verdict {
    pub fn passed(&self) -> bool {
        self.broken().next().is_none()
    }

    pub fn broken(&self) -> impl Iterator<Item = &Invariant> {
        self.invariants.iter().filter(|invariant| invariant.violated > 0)
    }
}

/// One promise, and how it fared.
#[derive(Clone, Debug)]
pub struct Invariant {
    /// Stable, so that scripts can look for it.
    pub name: &'static str,
    pub description: &'static str,
    /// How many records, calls or facts were held to it. Zero means that the run did not exercise it.
    pub checked: u64,
    /// How many violations there were, of which `violations` explains the first few.
    pub violated: u64,
    pub violations: Vec<Violation>,
}

impl Invariant {
    pub fn new(name: &'static str, description: &'static str) -> Invariant {
        Invariant { name, description, checked: 0, violated: 0, violations: Vec::new() }
    }

    /// Counts one check, and a violation unless it `holds`.
    pub fn demand(&mut self, holds: bool, explain: impl FnOnce() -> Violation) {
        self.checked += 1;
        self.violated += u64::from(!holds);
        if !holds && self.violations.len() < MAX_EXPLAINED {
            self.violations.push(explain());
        }
    }

    /// Counts one check, and the violation that it found, if any.
    pub fn refute(&mut self, violation: Option<Violation>) {
        match violation {
            Some(violation) => self.demand(false, || violation),
            None => self.checked += 1,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub summary: String,
    /// The few events that prove it, in order of time.
    pub proof: Vec<Event>,
}

impl Violation {
    pub fn new(summary: impl Into<String>) -> Violation {
        Violation { summary: summary.into(), proof: Vec::new() }
    }

    /// Adds a call, a final read or any other event to the proof.
    pub fn with(mut self, event: impl Into<Event>) -> Violation {
        let event = event.into();
        if !self.proof.contains(&event) {
            self.proof.push(event);
            self.proof.sort_by_key(|event| event.start);
        }
        self
    }

    pub fn with_all<E: Into<Event>>(self, events: impl IntoIterator<Item = E>) -> Violation {
        events.into_iter().fold(self, Violation::with)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub start: Micros,
    pub end: Micros,
    pub what: String,
}

impl Event {
    pub fn at(time: Micros, what: impl Into<String>) -> Event {
        Event { start: time, end: time, what: what.into() }
    }
}

/// A line for each invariant, and then the proof of each violation.
impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for Invariant { name, description, checked, violated, .. } in &self.invariants {
            let state = match (checked, violated) {
                (0, 0) => "unused",
                (_, 0) => "ok",
                _ => "BROKEN",
            };
            writeln!(f, "{state:<6} {name:<20} {checked:>9}  {description}")?;
        }
        self.broken().try_for_each(|invariant| write!(f, "\n{invariant}"))
    }
}

/// Its violations.
impl fmt::Display for Invariant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for violation in &self.violations {
            writeln!(f, "{}: {violation}", self.name)?;
        }
        match self.violated.saturating_sub(self.violations.len() as u64) {
            0 => Ok(()),
            more => writeln!(f, "{}: and {more} more", self.name),
        }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.summary)?;
        self.proof.iter().try_for_each(|event| write!(f, "\n  {event}"))
    }
}

impl std::error::Error for Violation {}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let until = if self.end > self.start { format!("to {} s", Seconds(self.end)) } else { "s".to_owned() };
        write!(f, "{:>11} {until:<16} {}", Seconds(self.start), self.what)
    }
}
