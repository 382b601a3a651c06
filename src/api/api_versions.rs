//! ApiVersions: what this broker serves.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse, ProduceRequest};
use kafka_protocol::protocol::{Request, VersionRange};

use super::{APIS, Context, text};

const FIRST_WITH_SOFTWARE: i16 = 3;
/// Kafka 4.4-IV2. Admin tools read the broker's release from it.
const METADATA_VERSION: i16 = 33;

pub async fn handle(context: &Context, request: ApiVersionsRequest) -> ApiVersionsResponse {
    let refuse = |error: ResponseError| ApiVersionsResponse::default().with_error_code(error.code());
    let software = [&request.client_software_name, &request.client_software_version];
    if context.version >= FIRST_WITH_SOFTWARE && !software.iter().all(|word| is_plain(word)) {
        return refuse(ResponseError::InvalidRequest);
    }
    // A client may say whom it meant to reach, in case the address has passed to another broker (KIP-1242).
    match (request.cluster_id, request.node_id) {
        (None, -1) => {}
        (None, _) | (_, -1) => return refuse(ResponseError::InvalidRequest),
        (Some(cluster), node)
            if *cluster == context.broker.quorum.cluster_id().to_string() && node == context.broker.id.0 => {}
        _ => return refuse(ResponseError::RebootstrapRequired),
    }

    let name = || text("metadata.version");
    let supported =
        SupportedFeatureKey::default().with_min_version(METADATA_VERSION).with_max_version(METADATA_VERSION);
    let finalized = FinalizedFeatureKey::default()
        .with_min_version_level(METADATA_VERSION)
        .with_max_version_level(METADATA_VERSION);
    ApiVersionsResponse::default()
        .with_api_keys(APIS.iter().map(advertise).collect())
        .with_supported_features(vec![supported.with_name(name())])
        .with_finalized_features_epoch(0)
        .with_finalized_features(vec![finalized.with_name(name())])
}

/// The answer to a version of this request that is newer than the broker.
pub fn too_new() -> ApiVersionsResponse {
    let own = APIS.iter().filter(|(key, _)| *key == ApiVersionsRequest::KEY).map(advertise);
    ApiVersionsResponse::default()
        .with_error_code(ResponseError::UnsupportedVersion.code())
        .with_api_keys(own.collect())
}

fn advertise(&(key, versions): &(i16, VersionRange)) -> ApiVersion {
    // Kafka too claims Produce 0 without serving it: librdkafka compresses only for a broker that does.
    let min = if key == ProduceRequest::KEY { 0 } else { versions.min };
    ApiVersion::default().with_api_key(key).with_min_version(min).with_max_version(versions.max)
}

/// Letters and digits, with dots and dashes between them.
fn is_plain(word: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    word.starts_with(is_edge) && word.ends_with(is_edge) && word.chars().all(|c| is_edge(c) || c == '.' || c == '-')
}
