//! AddOffsetsToTxn: in the older protocol, a producer announces that it will commit a group's offsets.

use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
use logboom_raft::coordination::Producer;

use super::Context;
use super::add_partitions_to_txn::add;
use super::failure::error_code;
use crate::transactions::offsets_partition;

pub async fn handle(context: &Context, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse {
    let from = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
    let added = add(context, &request.transactional_id, from, vec![offsets_partition(&request.group_id)]).await;
    AddOffsetsToTxnResponse::default().with_error_code(error_code(&added))
}
