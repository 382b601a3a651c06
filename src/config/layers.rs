//! Where a setting's value comes from while the cluster runs.

use std::str::FromStr;

use logboom_raft::Image;
use logboom_raft::cluster::{ConfigScope, Configs, MIN_ISR, UNCLEAN_ELECTION};

use super::{Config, Setting};

/// Numbered as DescribeConfigs numbers them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Topic = 1,
    Broker = 2,
    Cluster = 3,
    File = 4,
    Default = 5,
    Logger = 6,
    Group = 8,
}

pub struct Value<'a> {
    /// The name that it was set under.
    pub name: &'static str,
    pub text: &'a str,
    pub source: Source,
}

impl Setting {
    /// Each value that applies, strongest first. `own` are the configs of a topic or a group.
    pub fn values<'a>(
        &self,
        config: &'a Config,
        image: &'a Image,
        own: Option<&'a Configs>,
    ) -> impl Iterator<Item = Value<'a>> + use<'a> {
        let file = if self.is_agreed() { image.configs(ConfigScope::ControllerDefaults) } else { Some(&config.file) };
        let layers = [
            (Source::Topic, self.topic, own),
            (Source::Group, self.group, own),
            (Source::Broker, self.broker, image.configs(ConfigScope::Broker(config.node))),
            (Source::Cluster, self.broker, image.configs(ConfigScope::Cluster)),
            (Source::File, self.broker, file),
        ];
        let set = layers
            .into_iter()
            .filter_map(|(source, name, configs)| Some(Value { name: name?, text: configs?.get(name?)?, source }));
        let default = self.broker.or(self.topic).zip(self.default);
        set.chain(default.map(|(name, text)| Value { name, text, source: Source::Default }))
    }

    /// Whether elections depend on it, so that it must be the same on every broker.
    pub fn is_agreed(&self) -> bool {
        matches!(self.broker, Some(MIN_ISR | UNCLEAN_ELECTION))
    }
}

impl Config {
    /// A broker setting's value as of `image`. It must have a default.
    pub(crate) fn current<T: FromStr>(&self, image: &Image, name: &str) -> T {
        let value = Setting::of_broker(name).and_then(|setting| setting.values(self, image, None).next());
        value.and_then(|value| value.text.parse().ok()).expect("the setting has a default, and its value was checked")
    }
}
