//! docs/guarantees.md backs each promise with a test. This keeps it from citing one that has been renamed or removed.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use regex::Regex;

fn sources_under(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| sources_under(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|extension| extension == "rs") => fs::read_to_string(path).unwrap(),
        Err(_) => String::new(),
    }
}

fn names<'a>(pattern: &str, text: &'a str) -> BTreeSet<&'a str> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found.extract::<1>().1[0]).collect()
}

#[test]
fn every_test_that_the_guarantees_cite_exists() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let sources = ["client", "raft", "src", "storage", "tests"].map(|dir| sources_under(&root.join(dir))).concat();
    let tests = names(r"#\[(?:tokio::)?test.*\]\s+(?:async )?fn ([a-z0-9_]+)", &sources);
    let cited = names("`([a-z0-9]+(?:_[a-z0-9]+){2,})`", include_str!("../docs/guarantees.md"));
    assert!(!cited.is_empty());
    assert_eq!(&cited - &tests, BTreeSet::new(), "docs/guarantees.md cites tests that do not exist");
}
