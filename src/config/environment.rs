//! `KAFKA_*` variables, read as Kafka's container image reads them.

use std::ffi::OsString;

use anyhow::{Result, anyhow};

use super::properties::Origin;
use super::{Properties, items};

/// They are for the JVM, its logging and Kafka's scripts. Each is here without its `KAFKA_`.
const NOT_SETTINGS: [&str; 16] = [
    "DEBUG",
    "GC_LOG_OPTS",
    "HEAP_OPTS",
    "HOME",
    "JMX_HOSTNAME",
    "JMX_OPTS",
    "JMX_PORT",
    "JVM_PERFORMANCE_OPTS",
    "LOG4J_CMD_OPTS",
    "LOG4J_LOGGERS",
    "LOG4J_OPTS",
    "LOG4J_ROOT_LOGLEVEL",
    "MODE",
    "OPTS",
    "TOOLS_LOG4J_LOGLEVEL",
    "VERSION",
];

impl Properties {
    /// Lays the settings among `variables` over these.
    pub fn overlay_environment(&mut self, variables: impl IntoIterator<Item = (OsString, OsString)>) -> Result<()> {
        let mut found = Properties::default();
        for (variable, value) in variables {
            let variable = variable.to_string_lossy().into_owned();
            let Some(name) = setting_of(&variable, &value.to_string_lossy()) else { continue };
            let origin = Origin::Variable(variable);
            found.insert(&name, value.to_str().ok_or_else(|| anyhow!("{origin} is not UTF-8"))?, origin);
        }
        self.overlay(found);

        // In a container the advertised host is seldom an interface, so the image listens on all of them.
        if let (None, Some((advertised, origin @ Origin::Variable(_)))) =
            (self.get("listeners"), self.0.get("advertised.listeners").cloned())
            && !advertised.trim().is_empty()
        {
            self.insert("listeners", &items(&advertised).map(without_host).collect::<Vec<_>>().join(","), origin);
        }
        Ok(())
    }
}

/// One underscore stands for a dot, two for an underscore and three for a dash.
fn setting_of(variable: &str, value: &str) -> Option<String> {
    if variable == "CLUSTER_ID" {
        return (!value.is_empty()).then(|| "cluster.id".to_owned());
    }
    let name = variable.strip_prefix("KAFKA_").filter(|name| !NOT_SETTINGS.contains(name))?;
    let setting = name.to_lowercase().replace('_', ".").replace("...", "-").replace("..", "_");
    (!is_service_link(variable, value)).then_some(setting)
}

/// Kubernetes tells every pod of each service whose name begins with `kafka`: `KAFKA_SERVICE_HOST`,
/// `KAFKA_PORT=tcp://10.0.0.1:9092`, `KAFKA_PORT_9092_TCP_ADDR` and so on.
fn is_service_link(variable: &str, value: &str) -> bool {
    let is_url = ["tcp://", "udp://", "sctp://"].iter().any(|scheme| value.starts_with(scheme));
    variable.ends_with("_SERVICE_HOST")
        || variable.contains("_SERVICE_PORT")
        || variable.ends_with("_PORT") && is_url
        || variable.split("_PORT_").skip(1).any(|rest| rest.starts_with(|first: char| first.is_ascii_digit()))
}

fn without_host(listener: &str) -> String {
    let parts = listener.split_once("://").and_then(|(name, address)| Some((name, address.rsplit_once(':')?.1)));
    parts.map_or(listener.to_owned(), |(name, port)| format!("{name}://:{port}"))
}
