//! Java properties, as in Kafka's `server.properties` and `meta.properties`.

use std::collections::BTreeMap;

use anyhow::Result;
use java_properties::PropertiesIter;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Properties(pub(crate) BTreeMap<String, String>);

impl Properties {
    pub fn parse(bytes: &[u8]) -> Result<Properties> {
        let mut properties = Properties::default();
        PropertiesIter::new_with_encoding(bytes, encoding_rs::UTF_8)
            .read_into(|name, value| properties.set(&name, &value))?;
        Ok(properties)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// Names are taken in any letter case, and spaces around either part are dropped.
    pub fn set(&mut self, name: &str, value: &str) {
        self.0.insert(name.trim().to_ascii_lowercase(), value.trim().to_owned());
    }
}

impl FromIterator<(String, String)> for Properties {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(pairs: I) -> Properties {
        let mut properties = Properties::default();
        pairs.into_iter().for_each(|(name, value)| properties.set(&name, &value));
        properties
    }
}
