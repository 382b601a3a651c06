//! A broker's loggers as a resource with configs. There is one logger, and its level lasts until the broker stops.

use kafka_protocol::ResponseError::{InvalidConfig, InvalidRequest};
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use tracing::level_filters::LevelFilter;

use super::alteration::{Alteration, Operation};
use super::failure::Failure;
use super::text;
use crate::broker::Broker;
use crate::config::Source;
use crate::logging;

const ROOT: &str = "root";

pub fn describe(broker: &Broker, name: &str) -> Result<Vec<DescribeConfigsResourceResult>, Failure> {
    check_is_own(broker, name)?;
    let root = DescribeConfigsResourceResult::default()
        .with_name(ROOT.into())
        .with_value(Some(text(logging::level().to_string().to_uppercase())))
        .with_config_source(Source::Logger as i8)
        .with_documentation(None);
    Ok(vec![root])
}

pub fn alter(broker: &Broker, alteration: &Alteration, validate_only: bool) -> Result<(), Failure> {
    check_is_own(broker, alteration.resource.1)?;
    if alteration.replaces {
        return Err(Failure::new(InvalidRequest, "Loggers are changed with IncrementalAlterConfigs."));
    }
    let mut level = None;
    for &(name, operation, value) in &alteration.changes {
        if name.as_str() != ROOT {
            return Err(Failure::new(InvalidConfig, format!("Logger {name} does not exist. The only one is {ROOT}.")));
        }
        if operation != Operation::Set || level.is_some() {
            return Err(Failure::new(
                InvalidRequest,
                "The root logger's level can only be set, and once in a request.",
            ));
        }
        level = Some(match value.map(|value| value.as_str()) {
            Some("FATAL" | "ERROR") => LevelFilter::ERROR,
            Some("WARN") => LevelFilter::WARN,
            Some("INFO") => LevelFilter::INFO,
            Some("DEBUG") => LevelFilter::DEBUG,
            Some("TRACE") => LevelFilter::TRACE,
            _ => return Err(Failure::new(InvalidConfig, "A level is FATAL, ERROR, WARN, INFO, DEBUG or TRACE.")),
        });
    }
    if let Some(level) = level.filter(|_| !validate_only) {
        logging::set_level(level);
    }
    Ok(())
}

fn check_is_own(broker: &Broker, name: &str) -> Result<(), Failure> {
    let why = || format!("This is broker {}; ask broker {name:?} about its own loggers.", broker.id);
    if name.parse() == Ok(broker.id.0) { Ok(()) } else { Err(Failure::new(InvalidRequest, why())) }
}
