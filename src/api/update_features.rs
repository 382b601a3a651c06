//! UpdateFeatures: changes all the levels that it names, or none.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::update_features_response::UpdatableFeatureResult;
use kafka_protocol::messages::{UpdateFeaturesRequest, UpdateFeaturesResponse};
use logboom_raft::cluster::{Feature, Features, Refusal, Request};

use super::failure::Failure;
use super::{Context, admin};
use crate::broker::Broker;

const LAST_WITH_RESULTS: i16 = 1;

// The kinds of update.
const UPGRADE: i8 = 1;
const SAFE_DOWNGRADE: i8 = 2;
const UNSAFE_DOWNGRADE: i8 = 3;

pub async fn handle(context: &Context, request: UpdateFeaturesRequest) -> UpdateFeaturesResponse {
    let outcome = update(&context.broker, &request).await;
    let (code, message) = Failure::fields(&outcome);
    let mut response = UpdateFeaturesResponse::default().with_error_code(code).with_error_message(message);
    if outcome.is_ok() && context.version <= LAST_WITH_RESULTS {
        let done = UpdatableFeatureResult::default().with_error_message(None);
        response.results =
            request.feature_updates.into_iter().map(|it| done.clone().with_feature(it.feature)).collect();
    }
    response
}

/// Starts over if someone else changes a level first.
async fn update(broker: &Broker, request: &UpdateFeaturesRequest) -> Result<(), Failure> {
    let deadline = admin::deadline(request.timeout_ms);
    loop {
        let old = admin::current_image(broker, deadline).await?.features.clone();
        let mut new = Features { epoch: old.epoch + 1, ..old.clone() };
        for update in &request.feature_updates {
            let (name, level) = (&update.feature, update.max_version_level);
            let feature = check(&old, update).map_err(|why| {
                let why = format!("No level was changed, as {name} cannot be set to {level}: {why}.");
                Failure::new(ResponseError::InvalidUpdateVersion, why)
            })?;
            new.chosen.insert(feature, level);
        }
        if request.validate_only || Feature::ALL.into_iter().all(|feature| new.level(feature) == old.level(feature)) {
            return Ok(());
        }
        match admin::submit(broker, Request::SetFeatures(new), deadline).await? {
            Err(Refusal::Stale) => continue,
            reply => reply?,
        };
        broker.wait_until_shown().await;
        return Ok(());
    }
}

fn check(current: &Features, update: &FeatureUpdateKey) -> Result<Feature, String> {
    let feature = Feature::named(&update.feature).ok_or("this cluster has no such feature")?;
    let may_lower = match update.upgrade_type {
        UPGRADE => update.allow_downgrade,
        SAFE_DOWNGRADE | UNSAFE_DOWNGRADE => true,
        other => return Err(format!("{other} is not a type of upgrade")),
    };
    let (level, supported) = (update.max_version_level, feature.supported());
    if !supported.contains(&level) {
        return Err(format!("this cluster supports only levels {}-{}", supported.start(), supported.end()));
    }
    if level < current.level(feature) && !may_lower {
        return Err(format!("it is at {}, so ask for a downgrade", current.level(feature)));
    }
    Ok(feature)
}
