//! Topic names given as a pattern.

use std::fmt;
use std::str::FromStr;

use regex::Regex;

/// A regular expression for whole names. As in Kafka's tools a comma means "or", and spaces and outer quotes are
/// dropped.
#[derive(Clone)]
pub struct TopicFilter {
    given: String,
    whole: Regex,
}

impl TopicFilter {
    pub fn matches(&self, topic: &str) -> bool {
        self.whole.is_match(topic)
    }
}

impl FromStr for TopicFilter {
    type Err = String;

    fn from_str(given: &str) -> Result<TopicFilter, String> {
        let pattern = given.trim().trim_matches(['"', '\'']).replace(',', "|").replace(' ', "");
        // On its own first, or a stray bracket could close the group that anchors it.
        let whole = Regex::new(&pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
        let whole =
            whole.map_err(|why| format!("it is not a regular expression, in which `.*` matches anything\n{why}"))?;
        Ok(TopicFilter { given: given.to_owned(), whole })
    }
}

impl fmt::Display for TopicFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.given)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_whole_names() {
        let filter: TopicFilter = "'orders, audit-.*'".parse().unwrap();
        let names = ["orders", "orders2", "old-orders", "audit-1"];
        assert_eq!(names.map(|name| filter.matches(name)), [true, false, false, true]);
    }

    #[test]
    fn refuses_a_glob_and_a_stray_bracket() {
        assert!(["*", "a)|(b"].iter().all(|pattern| pattern.parse::<TopicFilter>().is_err()));
    }
}
