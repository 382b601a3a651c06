//! Changes of configs and of feature levels.

use super::Decision;
use crate::cluster::{ConfigScope, Configs, Features, Reason, Record, Refusal};

/// Nothing but an operator removes a group's configs, and every node keeps them in memory.
pub const MAX_CONFIGURED_GROUPS: usize = 100_000;

impl Decision<'_> {
    pub(super) fn set_configs(
        &mut self,
        scope: ConfigScope,
        expected: Option<Configs>,
        configs: Configs,
    ) -> Result<(), Refusal> {
        if let ConfigScope::Topic(id) = scope {
            self.stored_topic(id)?;
        }
        let current = self.image.configs(scope.clone()).cloned().unwrap_or_default();
        if current == configs {
            return Ok(());
        }
        if expected.is_some_and(|expected| expected != current) {
            return Err(Refusal::Stale);
        }
        let adds_group = matches!(scope, ConfigScope::Group(_)) && current.is_empty();
        if adds_group && self.image.group_configs.len() >= MAX_CONFIGURED_GROUPS {
            return Err(Refusal::TooManyConfiguredGroups);
        }
        self.record(Record::ConfigsSet { scope: scope.clone(), configs });
        // In the same entry, since a lower min ISR lets leaders commit what the ELR does not have.
        match scope {
            ConfigScope::Group(_) => {}
            ConfigScope::Topic(id) => self.change_topic(id, |_, _| Some(Reason::Reconfigured)),
            _ => self.change_all(|_, _| Some(Reason::Reconfigured)),
        }
        Ok(())
    }

    pub(super) fn set_features(&mut self, features: Features) -> Result<(), Refusal> {
        if features.epoch == self.image.features.epoch + 1 {
            self.record(Record::FeaturesSet(features));
        } else if features != self.image.features {
            return Err(Refusal::Stale);
        }
        Ok(())
    }
}
