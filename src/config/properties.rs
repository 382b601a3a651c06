//! Settings as text, each with where it was given: Java properties files, variables and flags.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use java_properties::{LineContent, PropertiesIter};

/// Names for one thing, or for one duration in different units. Within one source, the first wins.
const SYNONYMS: [&[&str]; 4] = [
    &["node.id", "broker.id"],
    &["log.dirs", "log.dir"],
    &["log.retention.ms", "log.retention.minutes", "log.retention.hours"],
    &["log.roll.ms", "log.roll.hours"],
];

/// It has no `Debug`, as values may be passwords.
#[derive(Clone, Default)]
pub struct Properties(pub(super) BTreeMap<String, (String, Origin)>);

#[derive(Clone)]
pub(super) enum Origin {
    Line(PathBuf, usize),
    Variable(String),
    Flag,
}

impl Properties {
    pub fn read(path: &Path) -> Result<Properties> {
        Properties::parse(&std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?, path)
    }

    /// `path` is only for errors, which never quote a value.
    pub fn parse(bytes: &[u8], path: &Path) -> Result<Properties> {
        let mut properties = Properties::default();
        for line in PropertiesIter::new_with_encoding(bytes, encoding_rs::UTF_8) {
            let line = match line {
                Ok(line) => line,
                // The parser looks for escapes even in a comment, where Java does not.
                Err(error) if error.line_number().is_some_and(|number| is_comment(bytes, number)) => continue,
                Err(error) => bail!("{}: {error}", path.display()),
            };
            let origin = Origin::Line(path.to_owned(), line.line_number());
            if let LineContent::KVPair(name, value) = line.content() {
                ensure!(
                    is_secret(name) || !has_comment(value),
                    "{origin}: the value of {name:?} ends in a # comment, which Java reads as part of the value; \
                     move the comment to a line of its own"
                );
                ensure!(
                    !value.contains(char::REPLACEMENT_CHARACTER),
                    "{origin}: this is not UTF-8; save the file as that"
                );
                properties.insert(name, value, origin);
            }
        }
        Ok(properties)
    }

    /// The value, without the spaces around it.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|(value, _)| value.trim())
    }

    /// Names are in lower case. Values are as Java would read them, so a separator may be a tab.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, (value, _))| (name.as_str(), value.as_str()))
    }

    /// Sets it as a flag does.
    pub fn set(&mut self, name: &str, value: &str) {
        self.insert(name, value, Origin::Flag);
    }

    pub(super) fn insert(&mut self, name: &str, value: &str, origin: Origin) {
        self.0.insert(name.trim().to_ascii_lowercase(), (value.to_owned(), origin));
    }

    /// What `stronger` sets replaces what is here, under any of its names.
    pub fn overlay(&mut self, stronger: Properties) {
        for names in SYNONYMS.iter().filter(|names| names.iter().any(|name| stronger.0.contains_key(*name))) {
            self.0.retain(|name, _| !names.contains(&name.as_str()));
        }
        self.0.extend(stronger.0);
    }
}

impl FromIterator<(String, String)> for Properties {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(pairs: I) -> Properties {
        let mut properties = Properties::default();
        pairs.into_iter().for_each(|(name, value)| properties.set(&name, &value));
        properties
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Origin::Line(path, line) => write!(f, "{}:{line}", path.display()),
            Origin::Variable(name) => write!(f, "${}", name.escape_debug()),
            Origin::Flag => f.write_str("the command line"),
        }
    }
}

fn is_comment(file: &[u8], line_number: usize) -> bool {
    let line = file.split(|&byte| byte == b'\n').nth(line_number - 1).unwrap_or_default();
    matches!(line.trim_ascii_start(), [b'#' | b'!', ..])
}

/// A `#` within a word, or one that is the whole value, is taken to be meant.
fn has_comment(value: &str) -> bool {
    value.contains(" #") || value.contains("\t#") || value.trim_end().starts_with("# ")
}

/// A password may hold anything.
fn is_secret(name: &str) -> bool {
    ["password", "passphrase", "secret", "secret.key", "jaas.config"].iter().any(|end| name.ends_with(end))
}
