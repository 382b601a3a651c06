//! DescribeCluster: the cluster's id and its brokers.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

use super::topology::{ALL_CLUSTER_OPERATIONS, Topology};
use super::{Context, text};

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub async fn handle(context: &Context, request: DescribeClusterRequest) -> DescribeClusterResponse {
    let mut response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKERS {
        let known = request.endpoint_type == CONTROLLERS;
        let error = if known { ResponseError::MismatchedEndpointType } else { ResponseError::UnsupportedEndpointType };
        let why = "This is a broker's listener, and describes only brokers.";
        return response.with_error_code(error.code()).with_error_message(Some(text(why)));
    }
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = ALL_CLUSTER_OPERATIONS;
    }
    let image = context.broker.image();
    let listed = image.brokers.values().filter(|broker| !broker.fenced || request.include_fenced_brokers);
    let brokers = listed.filter_map(|broker| {
        let endpoint = broker.endpoint(&context.listener)?;
        let described =
            DescribeClusterBroker::default().with_broker_id(broker.id.0.into()).with_is_fenced(broker.fenced);
        Some(
            described
                .with_host(text(&endpoint.host))
                .with_port(endpoint.port.into())
                .with_rack(broker.rack.as_ref().map(text)),
        )
    });
    response
        .with_cluster_id(text(context.broker.quorum.cluster_id()))
        .with_controller_id(Topology::new(context, &image).controller())
        .with_brokers(brokers.collect())
}
