//! ListConfigResources: what has configs that DescribeConfigs could show.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};

use super::resource::{BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP, TOPIC};
use super::{Context, text};

const TYPES: [i8; 5] = [GROUP, CLIENT_METRICS, BROKER_LOGGER, BROKER, TOPIC];

pub async fn handle(context: &Context, request: ListConfigResourcesRequest) -> ListConfigResourcesResponse {
    let asked = match context.version {
        // It began as a request for these alone.
        0 => vec![CLIENT_METRICS],
        _ => request.resource_types,
    };
    if !asked.iter().all(|kind| TYPES.contains(kind)) {
        return ListConfigResourcesResponse::default().with_error_code(ResponseError::UnsupportedVersion.code());
    }
    let image = context.broker.image();
    let resources = TYPES.into_iter().filter(|kind| asked.is_empty() || asked.contains(kind)).flat_map(|kind| {
        let names = match kind {
            GROUP => image.configured_groups().map(text).collect(),
            BROKER | BROKER_LOGGER => {
                image.brokers.values().filter(|broker| !broker.fenced).map(|broker| text(broker.id)).collect()
            }
            TOPIC => image.topics().map(|topic| text(&topic.name)).collect(),
            _ => Vec::new(),
        };
        names.into_iter().map(move |name| ConfigResource::default().with_resource_type(kind).with_resource_name(name))
    });
    ListConfigResourcesResponse::default().with_config_resources(resources.collect())
}
