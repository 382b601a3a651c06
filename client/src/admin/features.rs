//! Feature levels: what a broker could do, and what the whole cluster has agreed to (KIP-584).

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::{ApiVersionsRequest, UpdateFeaturesRequest};

use super::{Admin, Each, known};
use crate::{Error, text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Features {
    /// The levels that the broker can work at.
    pub supported: BTreeMap<String, RangeInclusive<i16>>,
    /// The levels in force. A feature that is left out is at 0, which is off.
    pub finalized: BTreeMap<String, i16>,
    /// Of two answers, the one with the higher epoch has the newer finalized levels.
    pub epoch: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FeatureChange {
    Upgrade = 1,
    Downgrade = 2,
    /// Even if metadata is lost by it.
    UnsafeDowngrade = 3,
}

impl Admin {
    /// As this broker sees them, or else any.
    pub async fn describe_features(&self, broker: Option<i32>) -> Result<Features, Error> {
        let request = &ApiVersionsRequest::default()
            .with_client_software_name(env!("CARGO_PKG_NAME").into())
            .with_client_software_version(env!("CARGO_PKG_VERSION").into());
        let ask = || async move {
            let reply = self.client.ask(&self.broker_or_any(broker).await?, request).await?;
            Error::check(reply.error_code, None).map(|()| reply)
        };
        let reply = self.client.retrying(ask).await?;
        let supported =
            reply.supported_features.iter().map(|it| (it.name.to_string(), it.min_version..=it.max_version));
        let finalized = reply.finalized_features.iter().map(|it| (it.name.to_string(), it.max_version_level));
        Ok(Features {
            supported: supported.collect(),
            finalized: finalized.collect(),
            epoch: known(reply.finalized_features_epoch),
        })
    }

    /// From Kafka 4.0 on, all of the features change or none does. With `validate_only`, none does.
    pub async fn update_features(
        &self,
        levels: &BTreeMap<String, i16>,
        change: FeatureChange,
        validate_only: bool,
    ) -> Each<String, ()> {
        self.each(levels.keys().cloned(), |names| async move {
            let updates = names.iter().map(|name| {
                let update = FeatureUpdateKey::default().with_feature(text(name));
                update.with_max_version_level(levels[name]).with_upgrade_type(change as i8)
            });
            let request = UpdateFeaturesRequest::default()
                .with_feature_updates(updates.collect())
                .with_validate_only(validate_only)
                .with_timeout_ms(self.client.broker_timeout_ms());
            let reply = self.client.ask_any(&request).await?;
            Error::check(reply.error_code, reply.error_message.as_ref())?;
            // Only the older versions of the reply list the features.
            let mut results: Each<_, _> = names.into_iter().map(|name| (name, Ok(()))).collect();
            for told in reply.results {
                results.insert(told.feature.to_string(), Error::check(told.error_code, told.error_message.as_ref()));
            }
            Ok(results)
        })
        .await
    }
}
