//! The scenarios that are built into the binary.

pub struct Classic {
    pub name: &'static str,
    pub text: &'static str,
}

macro_rules! classics {
    ($($name:literal,)*) => {
        &[$(Classic { name: $name, text: include_str!(concat!("classics/", $name, ".txt")) }),*]
    };
}

pub const CLASSICS: &[Classic] = classics![
    "isolated-leader",
    "isolated-controller",
    "split-brain",
    "bridge",
    "one-way",
    "flapping",
    "lost-quorum",
    "clients-cut-off",
    "rolling-restart",
    "killed-leader",
    "kill-all",
    "frozen-leader",
    "frozen-controller",
    "wiped-node",
    "bit-rot",
];

impl Classic {
    pub fn named(name: &str) -> Option<&'static Classic> {
        CLASSICS.iter().find(|classic| classic.name.eq_ignore_ascii_case(name))
    }

    /// The comment on its first line.
    pub fn summary(&self) -> &'static str {
        self.text.lines().next().unwrap_or_default().trim_start_matches("# ")
    }
}
