//! `logboom consumer-groups --validate-regex`

use std::fmt::{self, Display};

use serde::Serialize;

#[derive(Serialize)]
pub struct Verdict<'a> {
    pattern: &'a str,
    error: Option<String>,
}

/// Judges as a node does, in the syntax that consumers use.
pub fn validate(pattern: &str) -> Verdict<'_> {
    Verdict { pattern, error: logboom::compile_pattern(pattern).err() }
}

impl Display for Verdict<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = self.error.as_ref().map_or("valid".into(), |error| format!("invalid: {error}"));
        writeln!(f, "The regular expression `{}` is {verdict}.", self.pattern)
    }
}
