//! `logboom consumer-groups --validate-regex`

use std::fmt::{self, Display};

use regex::Regex;
use serde::Serialize;

#[derive(Serialize)]
pub struct Verdict<'a> {
    pattern: &'a str,
    error: Option<String>,
}

pub fn validate(pattern: &str) -> Verdict<'_> {
    // The lines before the last only draw the pattern again.
    let cause = |told: String| told.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned();
    Verdict { pattern, error: Regex::new(pattern).err().map(|error| cause(error.to_string())) }
}

impl Display for Verdict<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = self.error.as_ref().map_or("valid".into(), |error| format!("invalid: {error}"));
        writeln!(f, "The regular expression `{}` is {verdict}.", self.pattern)
    }
}
