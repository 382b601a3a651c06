//! Reads one step or one fault from plain words.
//!
//! ```text
//! step    = "at" TIME fault
//! fault   = VERB target | "heal" | "recover" | cut
//! cut     = ("cut" | "partition" | "split") (target ["from" target] | "from" target "to" target
//!                                            | "link between" pick "and" pick)
//! target  = pick {["and" | "with"] pick}
//! pick    = ["node"] NUMBER | "controller" | ("leader" | "follower") ["of" ("partition" NUMBER | NAME)]
//!         | "a node" | "a minority" | "all" | "rest" | "clients"
//! ```
//!
//! Letter case, commas and the word "the" count for nothing.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use jiff::SignedDuration;
use logboom_client::nearest;

use super::{Fault, Pick, Step, Target, Verb, Which};

const OTHER_VERBS: [&str; 5] = ["cut", "partition", "split", "heal", "recover"];
const PICK_WORDS: [&str; 8] = ["node", "controller", "leader", "follower", "minority", "all", "rest", "clients"];
const PICK_ADVICE: &str = "write node 2, the controller, the leader, a follower, a node, a minority or all nodes";
/// As in "1 h 2 min 3 s".
const MAX_WORDS_IN_A_TIME: usize = 6;
const MAX_TIME: Duration = Duration::from_hours(30 * 24);
/// An error repeats no more of a word than this.
const MAX_QUOTED_CHARS: usize = 40;

/// Reads `5s`, `1.5 s`, `500 ms`, `2 minutes`, `1h30m` and the like.
pub fn time(text: &str) -> Result<Duration> {
    let time = text.to_lowercase().parse::<SignedDuration>().ok().and_then(|time| Duration::try_from(time).ok());
    time.filter(|&time| time <= MAX_TIME)
        .with_context(|| format!("{} is not a time of up to 30 days; write 5s, 500ms, 2m or 1h", quoted(text)))
}

impl FromStr for Step {
    type Err = Error;

    fn from_str(text: &str) -> Result<Step> {
        let mut words = Words::of(text);
        ensure!(words.skip(&["at"]), "a step begins with its time, as in \"at 5 s kill node 2\", not {}", words.next());
        Ok(Step { at: words.time()?, fault: words.fault()? })
    }
}

impl FromStr for Fault {
    type Err = Error;

    fn from_str(text: &str) -> Result<Fault> {
        Words::of(text).fault()
    }
}

/// Those that are still unread, last first.
struct Words<'a>(Vec<&'a str>);

impl<'a> Words<'a> {
    fn of(text: &'a str) -> Words<'a> {
        let words = text.split(|c: char| c.is_whitespace() || c == ',').map(|word| word.trim_end_matches(['.', ':']));
        Words(words.filter(|word| !word.is_empty() && !word.eq_ignore_ascii_case("the")).rev().collect())
    }

    fn is_at(&self, choices: &[&str]) -> bool {
        self.0.last().is_some_and(|word| choices.iter().any(|choice| word.eq_ignore_ascii_case(choice)))
    }

    /// Passes the next word if it is one of these.
    fn skip(&mut self, choices: &[&str]) -> bool {
        self.is_at(choices) && self.0.pop().is_some()
    }

    /// The next word, for an error to show.
    fn next(&self) -> String {
        self.0.last().map_or("nothing".to_owned(), |word| quoted(word))
    }

    /// Refuses the next word where `wanted` should be, with the choice that it may be a slip for.
    fn unknown<'c>(&self, wanted: &str, choices: impl IntoIterator<Item = &'c str>, advice: &str) -> Error {
        match self.0.last().map(|word| nearest(word, choices)) {
            None => anyhow!("{wanted} is missing; {advice}"),
            Some(Some(meant)) if !self.is_at(&[meant]) => {
                anyhow!("{} is not {wanted}; did you mean {meant:?}?", self.next())
            }
            Some(_) => anyhow!("{} is not {wanted}; {advice}", self.next()),
        }
    }

    fn time(&mut self) -> Result<Duration> {
        let ahead: Vec<&str> = self.0.iter().rev().take(MAX_WORDS_IN_A_TIME).copied().collect();
        let longest = (1..=ahead.len()).rev().find_map(|count| Some((count, time(&ahead[..count].join(" ")).ok()?)));
        let (count, at) = longest.with_context(|| {
            format!("\"at\" needs a time with its unit, such as 5 s, 1.5 s, 500 ms or 2 min, and has {}", self.next())
        })?;
        self.0.truncate(self.0.len() - count);
        Ok(at)
    }

    /// Reads to the end.
    fn fault(&mut self) -> Result<Fault> {
        let fault = if let Some(verb) = Verb::ALL.into_iter().find(|verb| self.skip(&[verb.word()])) {
            let target = self.target()?;
            ensure!(!target.0.contains(&Pick::Clients), "clients can only be cut off: \"cut the clients from node 2\"");
            Fault::Each(verb, target)
        } else if self.skip(&["cut", "partition", "split"]) {
            self.cut()?
        } else if self.skip(&["heal"]) {
            Fault::Heal
        } else if self.skip(&["recover"]) {
            Fault::Recover
        } else {
            let verbs: Vec<&str> = Verb::ALL.map(Verb::word).into_iter().chain(OTHER_VERBS).collect();
            return Err(self.unknown("a fault", verbs.clone(), &format!("write one of {}", verbs.join(", "))));
        };
        ensure!(
            self.0.is_empty(),
            "{} cannot follow \"{fault}\"; end the step there, and begin the next after \";\" or on a new line",
            self.next()
        );
        Ok(fault)
    }

    fn cut(&mut self) -> Result<Fault> {
        let one_way = self.skip(&["from"]);
        let sides = if one_way {
            let from = self.target()?;
            ensure!(self.skip(&["to"]), "a cut in one direction is written \"cut from node 1 to node 2\"");
            [from, self.target()?]
        } else if self.skip(&["link"]) | self.skip(&["between"]) {
            let first = self.pick()?;
            ensure!(self.skip(&["and"]), "one link is written \"cut the link between node 1 and node 2\"");
            [first.into(), self.pick()?.into()]
        } else {
            let first = self.target()?;
            ensure!(!self.is_at(&["to"]), "write \"cut from A to B\" for one direction, or \"cut A from B\" for both");
            self.skip(&["off"]);
            [first, if self.skip(&["from"]) { self.target()? } else { Pick::Rest.into() }]
        };
        let is_definite = |pick: &&Pick| !matches!(pick, Pick::Any | Pick::Minority | Pick::Follower(_));
        if let Some(pick) = sides[0].0.iter().filter(is_definite).find(|pick| sides[1].0.contains(pick)) {
            bail!("both sides of the cut name {pick}; take it out of one");
        }
        Ok(Fault::Cut { sides, one_way })
    }

    fn target(&mut self) -> Result<Target> {
        let mut picks = vec![self.pick()?];
        while self.skip(&["and", "with"]) || !self.0.is_empty() && !self.is_at(&["from", "to", "off", "at", "for"]) {
            picks.push(self.pick()?);
        }
        Ok(Target(picks))
    }

    fn pick(&mut self) -> Result<Pick> {
        const NODE: [&str; 4] = ["node", "nodes", "broker", "brokers"];
        let is_any = self.skip(&["a", "any", "another"]);
        Ok(if self.skip(&["controller"]) {
            Pick::Controller
        } else if self.skip(&["leader"]) {
            Pick::Leader(self.which()?)
        } else if self.skip(&["follower"]) {
            Pick::Follower(self.which()?)
        } else if self.skip(&["minority"]) {
            Pick::Minority
        } else if self.skip(&["rest", "others"]) {
            Pick::Rest
        } else if self.skip(&["clients"]) {
            Pick::Clients
        } else if self.skip(&["all", "every"]) {
            self.skip(&NODE);
            Pick::All
        } else if self.skip(&NODE) {
            if is_any { Pick::Any } else { Pick::Node(self.number("a node's number")?) }
        } else if self.0.last().is_some_and(|word| word.starts_with(|c: char| c.is_ascii_digit())) {
            Pick::Node(self.number("a node's number")?)
        } else {
            return Err(self.unknown("a target", PICK_WORDS, PICK_ADVICE));
        })
    }

    fn which(&mut self) -> Result<Which> {
        if !self.skip(&["of"]) {
            return Ok(Which::Index(0));
        }
        if self.skip(&["partition"]) {
            return Ok(Which::Index(self.number("a partition's number")?));
        }
        let name = self.0.pop_if(|name| logboom_raft::cluster::check_topic_name(name).is_ok());
        let name = name.ok_or_else(|| self.unknown("a partition", [], "write partition 2, or orders-2"))?;
        Ok(Which::Named(name.to_owned()))
    }

    fn number(&mut self, wanted: &str) -> Result<i32> {
        let number = self.0.last().and_then(|word| word.parse::<u16>().ok());
        let number = number.ok_or_else(|| self.unknown(wanted, [], "write a whole number, such as 2"))?;
        self.0.pop();
        Ok(number.into())
    }
}

fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(MAX_QUOTED_CHARS).collect::<String>())
}
