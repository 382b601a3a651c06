//! ApiVersions: what this broker serves, and the levels of the cluster's features.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse, ProduceRequest};
use kafka_protocol::protocol::{Request, VersionRange};
use logboom_raft::cluster::Feature;

use super::{APIS, Context, text};

const FIRST_WITH_SOFTWARE: i16 = 3;
/// Older clients fail on a feature whose least level is 0.
const FIRST_WITH_LEVEL_ZERO: i16 = 4;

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

    let features = &context.broker.image().features;
    let supported = Feature::ALL.into_iter().filter_map(|feature| {
        let (min, max) = feature.supported().into_inner();
        let key = SupportedFeatureKey::default().with_name(text(feature)).with_min_version(min).with_max_version(max);
        (min > 0 || context.version >= FIRST_WITH_LEVEL_ZERO).then_some(key)
    });
    let finalized = Feature::ALL.into_iter().filter_map(|feature| {
        let (key, level) = (FinalizedFeatureKey::default().with_name(text(feature)), features.level(feature));
        (level > 0).then(|| key.with_min_version_level(level).with_max_version_level(level))
    });
    ApiVersionsResponse::default()
        .with_api_keys(APIS.iter().map(advertise).collect())
        .with_supported_features(supported.collect())
        .with_finalized_features_epoch(features.epoch)
        .with_finalized_features(finalized.collect())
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
