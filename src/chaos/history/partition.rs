use std::fmt;
use std::str::FromStr;

use logboom_client::TopicPartition;
use serde::{Deserialize, Serialize};

use super::Name;

/// Written `orders-0`, or `orders#2-0` once the topic has been deleted and created again twice.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Partition {
    pub topic: Name,
    /// Stands for the topic id: it counts the earlier topics of this name.
    pub incarnation: u32,
    pub index: i32,
}

impl From<&TopicPartition> for Partition {
    fn from(partition: &TopicPartition) -> Partition {
        Partition { topic: partition.topic.as_str().into(), incarnation: 0, index: partition.index }
    }
}

impl From<&Partition> for TopicPartition {
    fn from(partition: &Partition) -> TopicPartition {
        TopicPartition::new(&*partition.topic, partition.index)
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.incarnation {
            0 => write!(f, "{}-{}", self.topic, self.index),
            incarnation => write!(f, "{}#{incarnation}-{}", self.topic, self.index),
        }
    }
}

impl FromStr for Partition {
    type Err = String;

    fn from_str(text: &str) -> Result<Partition, String> {
        let parse = || {
            let (topic, index) = text.rsplit_once('-')?;
            let (topic, incarnation) = topic.split_once('#').unwrap_or((topic, "0"));
            let legal = !topic.is_empty() && topic.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it));
            let (incarnation, index) = (incarnation.parse().ok()?, index.parse().ok()?);
            legal.then(|| Partition { topic: topic.into(), incarnation, index })
        };
        parse().ok_or_else(|| format!("{text:?} is not a partition: write \"orders-0\" or \"orders#1-0\""))
    }
}

impl TryFrom<String> for Partition {
    type Error = String;

    fn try_from(text: String) -> Result<Partition, String> {
        text.parse()
    }
}

impl From<Partition> for String {
    fn from(partition: Partition) -> String {
        partition.to_string()
    }
}
