//! What can be done to a cluster, and to whom. Each type prints as the words that parse to it.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Done to each node of the target.
    Each(Verb, Target),
    /// Nothing passes between the two sides, or only nothing from the first to the second.
    Cut { sides: [Target; 2], one_way: bool },
    /// Mends every cut, thaws what is frozen and starts what is down.
    Heal,
    /// Heals, and waits until every replica and voter is back.
    Recover,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Isolate,
    Kill,
    Stop,
    Start,
    Restart,
    Freeze,
    Thaw,
    Wipe,
    Rot,
}

impl Verb {
    pub const ALL: [Verb; 9] = {
        use Verb::*;
        [Isolate, Kill, Stop, Start, Restart, Freeze, Thaw, Wipe, Rot]
    };

    pub fn word(self) -> &'static str {
        match self {
            Verb::Isolate => "isolate",
            Verb::Kill => "kill",
            Verb::Stop => "stop",
            Verb::Start => "start",
            Verb::Restart => "restart",
            Verb::Freeze => "freeze",
            Verb::Thaw => "thaw",
            Verb::Wipe => "wipe",
            Verb::Rot => "rot",
        }
    }
}

/// Roles are looked up when the fault strikes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target(pub Vec<Pick>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pick {
    Node(i32),
    Controller,
    Leader(Which),
    Follower(Which),
    /// Any one node that the fault does not name otherwise.
    Any,
    /// As many more nodes as make the target the largest minority.
    Minority,
    All,
    /// Every node that the fault does not name otherwise.
    Rest,
    /// All of them at once, and only as a side of a cut.
    Clients,
}

/// A partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Which {
    /// Of the load's topic, or else of the first topic that there is.
    Index(i32),
    /// `orders-2`, or `orders` for its first partition.
    Named(String),
}

impl Fault {
    pub fn targets(&self) -> &[Target] {
        match self {
            Fault::Each(_, target) => std::slice::from_ref(target),
            Fault::Cut { sides, .. } => sides,
            Fault::Heal | Fault::Recover => &[],
        }
    }

    pub fn picks(&self) -> impl Iterator<Item = &Pick> {
        self.targets().iter().flat_map(|target| &target.0)
    }

    /// The fault in words, with `name` to word each target, which it is given by position.
    pub fn worded(&self, name: impl Fn(usize) -> String) -> String {
        match self {
            Fault::Each(verb, _) => format!("{} {}", verb.word(), name(0)),
            Fault::Cut { one_way: false, .. } => format!("cut {} from {}", name(0), name(1)),
            Fault::Cut { one_way: true, .. } => format!("cut from {} to {}", name(0), name(1)),
            Fault::Heal => "heal".to_owned(),
            Fault::Recover => "recover".to_owned(),
        }
    }
}

impl Target {
    pub fn nodes(nodes: impl IntoIterator<Item = i32>) -> Target {
        Target(nodes.into_iter().map(Pick::Node).collect())
    }
}

impl From<Pick> for Target {
    fn from(pick: Pick) -> Target {
        Target(vec![pick])
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.worded(|side| self.targets()[side].to_string()))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let are_numbers = self.0.len() > 1 && self.0.iter().all(|pick| matches!(pick, Pick::Node(_)));
        for (position, pick) in self.0.iter().enumerate() {
            f.write_str(match position {
                0 if are_numbers => "nodes ",
                0 => "",
                _ if self.0[position - 1] == Pick::Minority => " with ",
                _ if position + 1 == self.0.len() => " and ",
                _ => ", ",
            })?;
            match pick {
                Pick::Node(node) if are_numbers => write!(f, "{node}")?,
                pick => write!(f, "{pick}")?,
            }
        }
        Ok(())
    }
}

impl fmt::Display for Pick {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let of = |which: &Which| match which {
            Which::Index(0) => String::new(),
            which => format!(" of {which}"),
        };
        match self {
            Pick::Node(node) => write!(f, "node {node}"),
            Pick::Controller => f.write_str("the controller"),
            Pick::Leader(which) => write!(f, "the leader{}", of(which)),
            Pick::Follower(which) => write!(f, "a follower{}", of(which)),
            Pick::Any => f.write_str("a node"),
            Pick::Minority => f.write_str("a minority"),
            Pick::All => f.write_str("all nodes"),
            Pick::Rest => f.write_str("the rest"),
            Pick::Clients => f.write_str("the clients"),
        }
    }
}

impl fmt::Display for Which {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Which::Index(index) => write!(f, "partition {index}"),
            Which::Named(name) => f.write_str(name),
        }
    }
}
