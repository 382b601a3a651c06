//! Kafka's protocol: a file for each request, and the table that sends a request to its file.

mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod admin;
mod alter_configs;
mod alteration;
mod api_versions;
mod codec;
mod connection;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod create_partitions;
mod create_topics;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_producers;
mod describe_quorum;
mod describe_topic_partitions;
mod describe_transactions;
mod elect_leaders;
mod end_txn;
mod failure;
mod fetch;
mod find_coordinator;
mod heartbeat;
mod incremental_alter_configs;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_config_resources;
mod list_groups;
mod list_offsets;
mod list_partition_reassignments;
mod list_transactions;
mod loggers;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod partition;
mod produce;
mod repeats;
mod resource;
mod sync_group;
mod topology;
mod txn_offset_commit;
mod update_features;
mod write_txn_markers;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, bail};
use bytes::Bytes;
use codec::Incoming;
pub use connection::serve;
pub use fetch::FetchSessions;
use futures::future::BoxFuture;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Message, Request, StrBytes, VersionRange};

use crate::broker::Broker;
use crate::transactions::ConnectionRank;
use crate::wire::Chunks;

/// Who is asking, and through what.
#[derive(Clone)]
pub struct Context {
    pub broker: Arc<Broker>,
    pub version: i16,
    pub client_id: StrBytes,
    pub client_address: SocketAddr,
    pub listener: Arc<str>,
    pub rank: ConnectionRank,
}

impl Context {
    pub fn new(broker: Arc<Broker>, listener: Arc<str>, client_address: SocketAddr) -> Context {
        let rank = broker.transactions.ranks.new_connection();
        Context { broker, version: 0, client_id: StrBytes::new(), client_address, listener, rank }
    }

    /// Tools expect the slash that Java prints before an address.
    fn client_host(&self) -> Arc<str> {
        format!("/{}", self.client_address.ip().to_canonical()).into()
    }
}

/// A reply's frame, once there is one. An error ends the connection.
type Reply = BoxFuture<'static, Result<Chunks>>;

/// One table gives both what is advertised and what is served, so the two cannot differ.
macro_rules! apis {
    ($($request:ident => $module:ident,)*) => {
        const APIS: &[(i16, VersionRange)] = &[
            (ProduceRequest::KEY, ProduceRequest::VERSIONS),
            (FetchRequest::KEY, FetchRequest::VERSIONS),
            $(($request::KEY, $request::VERSIONS),)*
        ];

        async fn answer(context: Context, incoming: Incoming) -> Result<Reply> {
            Ok(match incoming.key {
                // These two carry records, and write their own replies.
                ProduceRequest::KEY => {
                    let frame_bytes = incoming.frame_bytes;
                    let (request, to) = incoming.decode()?;
                    Box::pin(produce::start(context, request, frame_bytes, to).await)
                }
                FetchRequest::KEY => {
                    let (request, to) = incoming.decode()?;
                    Box::pin(async move { fetch::handle(&context, request, to).await })
                }
                $($request::KEY => {
                    let (request, to) = incoming.decode::<$request>()?;
                    Box::pin(async move { to.encode(&$module::handle(&context, request).await) })
                })*
                key => bail!("API key {key} is not served"),
            })
        }
    };
}

apis! {
    ListOffsetsRequest => list_offsets,
    MetadataRequest => metadata,
    OffsetCommitRequest => offset_commit,
    OffsetFetchRequest => offset_fetch,
    FindCoordinatorRequest => find_coordinator,
    JoinGroupRequest => join_group,
    HeartbeatRequest => heartbeat,
    LeaveGroupRequest => leave_group,
    SyncGroupRequest => sync_group,
    DescribeGroupsRequest => describe_groups,
    ListGroupsRequest => list_groups,
    ApiVersionsRequest => api_versions,
    CreateTopicsRequest => create_topics,
    DeleteTopicsRequest => delete_topics,
    DeleteRecordsRequest => delete_records,
    InitProducerIdRequest => init_producer_id,
    OffsetForLeaderEpochRequest => offset_for_leader_epoch,
    AddPartitionsToTxnRequest => add_partitions_to_txn,
    AddOffsetsToTxnRequest => add_offsets_to_txn,
    EndTxnRequest => end_txn,
    TxnOffsetCommitRequest => txn_offset_commit,
    WriteTxnMarkersRequest => write_txn_markers,
    DescribeConfigsRequest => describe_configs,
    AlterConfigsRequest => alter_configs,
    DescribeLogDirsRequest => describe_log_dirs,
    CreatePartitionsRequest => create_partitions,
    DeleteGroupsRequest => delete_groups,
    ElectLeadersRequest => elect_leaders,
    IncrementalAlterConfigsRequest => incremental_alter_configs,
    ListPartitionReassignmentsRequest => list_partition_reassignments,
    OffsetDeleteRequest => offset_delete,
    DescribeQuorumRequest => describe_quorum,
    UpdateFeaturesRequest => update_features,
    DescribeClusterRequest => describe_cluster,
    DescribeTransactionsRequest => describe_transactions,
    ListTransactionsRequest => list_transactions,
    ConsumerGroupHeartbeatRequest => consumer_group_heartbeat,
    ConsumerGroupDescribeRequest => consumer_group_describe,
    ListConfigResourcesRequest => list_config_resources,
    DescribeProducersRequest => describe_producers,
    DescribeTopicPartitionsRequest => describe_topic_partitions,
}

/// Begins a request. A Produce has been appended by the time this returns; any other runs when its reply is polled.
async fn start(connection: &Context, frame: Bytes) -> Result<Reply> {
    let incoming = match Incoming::parse(frame, APIS)? {
        Ok(incoming) => incoming,
        Err(too_new) => return Ok(Box::pin(std::future::ready(too_new.encode(&api_versions::too_new())))),
    };
    answer(Context { version: incoming.version, client_id: incoming.client_id.clone(), ..connection.clone() }, incoming)
        .await
}

/// Copies text into one of the protocol's string types.
fn text<T: From<StrBytes>>(text: impl ToString) -> T {
    StrBytes::from_string(text.to_string()).into()
}
