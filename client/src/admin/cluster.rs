//! The brokers, what they serve, and the metadata quorum.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use futures::future::join_all;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::describe_quorum_response::ReplicaState;
use kafka_protocol::messages::{ApiVersionsRequest, DescribeClusterRequest, DescribeQuorumRequest};
use uuid::Uuid;

use super::{Admin, Each, known};
use crate::error::only;
use crate::metadata::advertised;
use crate::{Address, Error, text};

const METADATA_TOPIC: &str = "__cluster_metadata";
/// Later versions of ApiVersions want to know who is asking, and add nothing to the list.
const LAST_ANONYMOUS: i16 = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cluster {
    pub id: String,
    /// The live ones, by id.
    pub brokers: BTreeMap<i32, Broker>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broker {
    pub address: Address,
    pub rack: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quorum {
    pub leader: i32,
    pub leader_epoch: i32,
    pub high_watermark: i64,
    pub voters: Vec<QuorumMember>,
    pub observers: Vec<QuorumMember>,
}

/// A member as the leader sees it. Times are in milliseconds since 1970.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuorumMember {
    pub id: i32,
    /// Nil if it is not known.
    pub directory_id: Uuid,
    /// -1 until the leader hears from it.
    pub log_end_offset: i64,
    pub last_fetch: Option<i64>,
    pub last_caught_up: Option<i64>,
    /// Each as `LISTENER://host:port`.
    pub endpoints: Vec<String>,
}

impl Admin {
    pub async fn describe_cluster(&self) -> Result<Cluster, Error> {
        self.client.retrying(|| self.try_describe_cluster()).await
    }

    pub(super) async fn try_describe_cluster(&self) -> Result<Cluster, Error> {
        let reply = self.client.ask_any(&DescribeClusterRequest::default()).await?;
        Error::check(reply.error_code, reply.error_message.as_ref())?;
        let brokers = reply.brokers.into_iter().map(|told| {
            let rack = told.rack.map(|rack| rack.to_string());
            Ok((told.broker_id.0, Broker { address: advertised(&told.host, told.port)?, rack }))
        });
        Ok(Cluster { id: reply.cluster_id.to_string(), brokers: brokers.collect::<Result<_, Error>>()? })
    }

    /// The versions that each broker serves, by API key. Each gets one attempt, so this also shows who is up.
    pub async fn api_versions(&self, cluster: &Cluster) -> Each<i32, BTreeMap<i16, RangeInclusive<i16>>> {
        let ask = async |address| {
            let broker = self.client.connect(address).await?.up_to::<ApiVersionsRequest>(LAST_ANONYMOUS);
            let reply = self.client.ask(&broker, &ApiVersionsRequest::default()).await?;
            Error::check(reply.error_code, None)?;
            Ok(reply.api_keys.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect())
        };
        let results = join_all(cluster.brokers.values().map(|broker| ask(&broker.address))).await;
        cluster.brokers.keys().copied().zip(results).collect()
    }

    pub async fn describe_quorum(&self) -> Result<Quorum, Error> {
        self.client.retrying(|| self.try_describe_quorum()).await
    }

    async fn try_describe_quorum(&self) -> Result<Quorum, Error> {
        let log = TopicData::default().with_topic_name(text(METADATA_TOPIC));
        let log = log.with_partitions(vec![PartitionData::default()]);
        let reply = self.client.ask_any(&DescribeQuorumRequest::default().with_topics(vec![log])).await?;
        Error::check(reply.error_code, reply.error_message.as_ref())?;
        let log = only(only(reply.topics)?.partitions)?;
        Error::check(log.error_code, log.error_message.as_ref())?;
        let member = |told: &ReplicaState| {
            let listeners = reply.nodes.iter().filter(|node| node.node_id == told.replica_id);
            let endpoints = listeners
                .flat_map(|node| &node.listeners)
                .map(|listener| format!("{}://{}", listener.name, Address::new(listener.host.as_str(), listener.port)));
            QuorumMember {
                id: told.replica_id.0,
                directory_id: told.replica_directory_id,
                log_end_offset: told.log_end_offset,
                last_fetch: known(told.last_fetch_timestamp),
                last_caught_up: known(told.last_caught_up_timestamp),
                endpoints: endpoints.collect(),
            }
        };
        Ok(Quorum {
            leader: log.leader_id.0,
            leader_epoch: log.leader_epoch,
            high_watermark: log.high_watermark,
            voters: log.current_voters.iter().map(member).collect(),
            observers: log.observers.iter().map(member).collect(),
        })
    }
}
