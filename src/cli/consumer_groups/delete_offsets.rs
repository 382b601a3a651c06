//! `logboom consumer-groups --delete-offsets`

use std::fmt::{self, Display};

use logboom_client::admin::single;
use logboom_client::{Admin, Error, TopicPartition};
use serde::Serialize;

use super::reset::Scope;
use crate::cli::common::{Table, is_refusal, java};

#[derive(Serialize)]
pub struct Deletions {
    group: String,
    /// Why the request failed, in whole or in part.
    error: Option<String>,
    offsets: Vec<Deletion>,
}

#[derive(Serialize)]
struct Deletion {
    topic: String,
    /// `None` for a topic whose partitions could not be looked up.
    partition: Option<i32>,
    error: Option<String>,
    #[serde(skip)]
    is_refusal: bool,
}

pub async fn delete(admin: &Admin, group: &str, scopes: &[Scope]) -> Deletions {
    let (mut partitions, mut offsets) = (Vec::new(), Vec::new());
    for Scope { topic, partitions: named } in scopes {
        let indexes = match named {
            Some(indexes) => Ok(indexes.clone()),
            None => single(admin.describe_topics(&[topic]).await)
                .map(|described| described.partitions.iter().map(|it| it.partition).collect()),
        };
        match indexes {
            Ok(indexes) => partitions.extend(indexes.into_iter().map(|index| TopicPartition::new(topic, index))),
            Err(error) => offsets.push(Deletion::new(topic.clone(), None, Some(&error))),
        }
    }
    let (error, results) = match admin.delete_group_offsets(group, &partitions).await {
        Ok(results) => {
            let advice = "Encountered some partition-level error, see the follow-up details.";
            (results.values().any(Result::is_err).then(|| advice.to_owned()), results)
        }
        Err(error) => {
            (Some(java::message(&error)), partitions.into_iter().map(|it| (it, Err(error.clone()))).collect())
        }
    };
    let deletion = |(of, result): (TopicPartition, Result<(), Error>)| {
        Deletion::new(of.topic, Some(of.index), result.as_ref().err())
    };
    offsets.extend(results.into_iter().map(deletion));
    offsets.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
    Deletions { group: group.to_owned(), error, offsets }
}

impl Deletion {
    fn new(topic: String, partition: Option<i32>, error: Option<&Error>) -> Deletion {
        Deletion { topic, partition, error: error.map(java::exception), is_refusal: error.is_some_and(is_refusal) }
    }
}

impl Deletions {
    /// For each failure, whether it was a refusal.
    pub fn errors(&self) -> impl Iterator<Item = bool> {
        self.offsets.iter().filter(|deletion| deletion.error.is_some()).map(|deletion| deletion.is_refusal)
    }
}

impl Display for Deletions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.error {
            None => writeln!(f, "Request succeeded for deleting offsets from group {}.", self.group),
            Some(error) => writeln!(f, "\nError: {error}"),
        }?;
        let mut table = Table::new(["TOPIC", "PARTITION", "STATUS"]);
        for Deletion { topic, partition, error, .. } in &self.offsets {
            let status = error.as_ref().map_or("Successful".into(), |error| format!("Error: {error}"));
            table.row([topic, &partition.map_or("-".into(), |index| index.to_string()), &status]);
        }
        write!(f, "\n{table}")
    }
}
