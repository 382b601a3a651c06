//! DescribeConfigs: every setting of a topic, a broker or a group, with where its value comes from.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::*;
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use logboom_raft::Image;
use logboom_raft::cluster::{self, ConfigScope, Configs, MIN_ISR};
use rustc_hash::FxHashSet;

use super::failure::Failure;
use super::resource::{BROKER_LOGGER, scope};
use super::{Context, loggers, text};
use crate::broker::Broker;
use crate::config::{Kind, SETTINGS, Setting, Source, Value};

pub async fn handle(context: &Context, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let image = context.broker.image();
    let mut seen = FxHashSet::default();
    let resources = request.resources.iter().filter(|asked| seen.insert((asked.resource_type, &asked.resource_name)));
    let results = resources.map(|asked| {
        let outcome = describe(&context.broker, &image, asked);
        let (code, message) = Failure::fields(&outcome);
        let mut entries = outcome.unwrap_or_default();
        if let Some(names) = asked.configuration_keys.as_ref().filter(|names| !names.is_empty()) {
            entries.retain(|entry| names.contains(&entry.name));
        }
        if !request.include_synonyms {
            entries.iter_mut().for_each(|entry| entry.synonyms.clear());
        }
        if !request.include_documentation {
            entries.iter_mut().for_each(|entry| entry.documentation = None);
        }
        DescribeConfigsResult::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name.clone())
            .with_configs(entries)
    });
    DescribeConfigsResponse::default().with_results(results.collect())
}

fn describe(
    broker: &Broker,
    image: &Image,
    asked: &DescribeConfigsResource,
) -> Result<Vec<DescribeConfigsResourceResult>, Failure> {
    if asked.resource_type == BROKER_LOGGER {
        return loggers::describe(broker, &asked.resource_name);
    }
    let of_broker = SETTINGS.iter().filter_map(|setting| Some((setting, setting.broker?)));
    Ok(match scope(image, asked.resource_type, &asked.resource_name)? {
        ConfigScope::Topic(id) => {
            let topic = image.topic(id).ok_or(ResponseError::UnknownTopicOrPartition)?;
            let replicas = topic.partition(0).map_or(1, |partition| partition.replicas.len());
            of_topic(broker, image, &topic.configs, replicas).collect()
        }
        ConfigScope::Group(id) => {
            let describe = |setting: &Setting| {
                Some(entry(
                    setting,
                    setting.group?,
                    setting.values(&broker.config, image, image.group_configs(&id)),
                    None,
                ))
            };
            SETTINGS.iter().filter_map(describe).collect()
        }
        ConfigScope::Broker(id) if id == broker.id => {
            let replicas = broker.default_replication_factor(image) as usize;
            let describe = |(setting, name): (&Setting, &'static str)| {
                let worked_out = match name {
                    "broker.id" | "node.id" => Some(id.to_string()),
                    "cluster.id" => Some(broker.quorum.cluster_id().to_string()),
                    "default.replication.factor" => Some(replicas.to_string()),
                    MIN_ISR => Some(cluster::default_min_isr(replicas).to_string()),
                    _ => None,
                };
                entry(setting, name, setting.values(&broker.config, image, None), worked_out)
            };
            of_broker.map(describe).chain(ignored(image, ConfigScope::Broker(id), Source::Broker)).collect()
        }
        ConfigScope::Broker(id) => {
            let why = format!("This is broker {}; ask broker {id} for its own configs.", broker.id);
            return Err(Failure::new(ResponseError::InvalidRequest, why));
        }
        ConfigScope::Cluster | ConfigScope::ControllerDefaults => {
            let set =
                |setting: &Setting| setting.values(&broker.config, image, None).find(|v| v.source == Source::Cluster);
            of_broker
                .filter_map(|(setting, name)| Some(entry(setting, name, [set(setting)?].into_iter(), None)))
                .chain(ignored(image, ConfigScope::Cluster, Source::Cluster))
                .collect()
        }
    })
}

pub fn of_topic<'a>(
    broker: &'a Broker,
    image: &'a Image,
    configs: &'a Configs,
    replicas: usize,
) -> impl Iterator<Item = DescribeConfigsResourceResult> {
    SETTINGS.iter().filter_map(move |setting| {
        let name = setting.topic?;
        let worked_out = (name == MIN_ISR).then(|| cluster::default_min_isr(replicas).to_string());
        let mut entry = entry(setting, name, setting.values(&broker.config, image, Some(configs)), worked_out);
        // Kafka lists a default among the synonyms only if it is a broker's.
        entry.synonyms.retain(|synonym| setting.broker.is_some() || synonym.source != Source::Default as i8);
        Some(entry)
    })
}

/// The settings of Kafka's that were set and mean nothing here. Their values are not kept.
fn ignored(image: &Image, scope: ConfigScope, source: Source) -> impl Iterator<Item = DescribeConfigsResourceResult> {
    let names = image.configs(scope).into_iter().flat_map(Configs::keys);
    names.filter(|name| Setting::of_broker(name).is_none()).map(move |name| {
        DescribeConfigsResourceResult::default()
            .with_name(text(name))
            .with_value(None)
            .with_is_sensitive(true)
            .with_config_source(source as i8)
            .with_documentation(Some("It means nothing to Logboom, and is ignored.".into()))
    })
}

/// `worked_out` is the default of a setting that has no fixed one.
fn entry<'a>(
    setting: &Setting,
    name: &'static str,
    values: impl Iterator<Item = Value<'a>>,
    worked_out: Option<String>,
) -> DescribeConfigsResourceResult {
    let synonym = |name: &'static str, value: &str, source: Source| {
        DescribeConfigsSynonym::default().with_name(name.into()).with_value(Some(text(value))).with_source(source as i8)
    };
    let values = values.map(|value| synonym(value.name, value.text, value.source));
    let synonyms: Vec<_> = values.chain(worked_out.map(|value| synonym(name, &value, Source::Default))).collect();
    let config_type = match setting.kind {
        Kind::Bool => 1,
        Kind::Text | Kind::Id | Kind::OneOf(_) => 2,
        Kind::Int(_) | Kind::Between(..) => 3,
        Kind::Long(_) => 5,
        Kind::Ratio | Kind::Rate => 6,
        Kind::List | Kind::ListOf(_) => 7,
    };
    DescribeConfigsResourceResult::default()
        .with_name(name.into())
        .with_value(synonyms.first().and_then(|strongest| strongest.value.clone()))
        .with_config_source(synonyms.first().map_or(Source::Default as i8, |strongest| strongest.source))
        .with_read_only(!setting.dynamic && setting.group != Some(name))
        .with_config_type(config_type)
        .with_documentation(Some(text(setting.documentation())))
        .with_synonyms(synonyms)
}
