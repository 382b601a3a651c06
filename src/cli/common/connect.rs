//! The flags that say where the cluster is and how to talk to it.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::key_value;

const LOCAL_NODE: &str = "localhost:9092";

/// The aliases are what older releases of Kafka called these flags.
#[derive(clap::Args)]
#[command(next_help_heading = "Connection", about = None, long_about = None)]
pub struct ConnectArgs {
    /// Brokers to start from, with commas between them [default: localhost:9092]
    #[arg(long, value_name = "HOST:PORT", alias = "broker-list", global = true)]
    bootstrap_server: Option<String>,
    /// A properties file of client settings
    #[arg(long, value_name = "FILE", aliases = ["consumer.config", "producer.config"], global = true)]
    command_config: Option<PathBuf>,
    /// A client setting, which wins over the file
    #[arg(long, value_name = "KEY=VALUE", aliases = ["consumer-property", "producer-property"], global = true)]
    #[arg(value_parser = key_value)]
    command_property: Vec<(String, String)>,
}

impl ConnectArgs {
    /// Client settings under Kafka's names, weakest first. `bootstrap.servers` is always among them.
    pub fn settings(&self) -> Result<Vec<(String, String)>> {
        let bootstrap = |servers: &str| ("bootstrap.servers".to_owned(), servers.to_owned());
        let mut settings = vec![bootstrap(LOCAL_NODE)];
        if let Some(path) = &self.command_config {
            let read = || anyhow::Ok(java_properties::read(std::fs::File::open(path)?)?);
            settings.extend(read().with_context(|| format!("cannot read {}", path.display()))?);
        }
        settings.extend(self.command_property.iter().cloned());
        settings.extend(self.bootstrap_server.as_deref().map(bootstrap));
        Ok(settings)
    }
}
