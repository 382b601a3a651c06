//! The flags that say where the cluster is and how to talk to it.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use logboom::Properties;
use logboom_client::config::{ConfigError, is_slip};
use logboom_client::{Admin, ClientConfig, Config};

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
    #[arg(long, value_name = "FILE", aliases = ["consumer.config", "producer.config", "admin.config"])]
    #[arg(global = true)]
    command_config: Option<PathBuf>,
    /// A client setting, which wins over the file
    #[arg(long, value_name = "KEY=VALUE", aliases = ["consumer-property", "producer-property"], global = true)]
    #[arg(value_parser = key_value)]
    command_property: Vec<(String, String)>,
    #[arg(long, hide = true, global = true)]
    bootstrap_controller: Option<String>,
}

impl ConnectArgs {
    /// Client settings under Kafka's names, weakest first. `bootstrap.servers` is always among them.
    pub fn settings(&self) -> Result<Vec<(String, String)>> {
        ensure!(
            self.bootstrap_controller.is_none(),
            "a controller's port takes no requests from tools; give --bootstrap-server the address of any broker"
        );
        let bootstrap = |servers: &str| ("bootstrap.servers".to_owned(), servers.to_owned());
        let mut settings = vec![bootstrap(LOCAL_NODE)];
        if let Some(path) = &self.command_config {
            settings.extend(read_properties(path)?);
        }
        settings.extend(self.command_property.iter().cloned());
        settings.extend(self.bootstrap_server.as_deref().map(bootstrap));
        Ok(settings)
    }

    /// A tool's `defaults` under the user's settings.
    pub fn config<C: Config>(&self, mut defaults: C) -> Result<C> {
        for (name, value) in self.settings()? {
            match defaults.set(&name, &value) {
                // A shared file may hold other programs' settings. It goes unquoted, as it may be a stray password.
                Err(ConfigError::Unknown { nearest, .. }) if !nearest.is_some_and(|real| is_slip(&name, real)) => {
                    super::advise("A client setting that Logboom does not know is ignored.");
                }
                set => set?,
            }
        }
        Ok(defaults)
    }

    /// An admin client that has been in touch with the cluster.
    pub async fn admin(&self) -> Result<Admin> {
        self.admin_with(|_| {}).await
    }

    /// Like [`ConnectArgs::admin`], for a tool with flags that win over the user's settings.
    pub async fn admin_with(&self, flags: impl FnOnce(&mut ClientConfig)) -> Result<Admin> {
        let mut config = self.config(ClientConfig::default())?;
        flags(&mut config);
        let admin = Admin::new(config);
        admin.client().reach().await?;
        Ok(admin)
    }
}

pub fn read_properties(path: &Path) -> Result<Vec<(String, String)>> {
    Ok(Properties::read(path)?.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Tool {
        #[command(flatten)]
        connect: ConnectArgs,
    }

    fn bootstrap(flags: &[&str]) -> String {
        let config = Tool::parse_from([&["tool"], flags].concat()).connect.config(ClientConfig::default()).unwrap();
        super::super::joined(config.bootstrap_servers, ",")
    }

    #[test]
    fn a_flag_wins_over_a_property_over_the_file_over_the_local_node() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}bootstrap.servers : file:1 \r\n").unwrap();
        let path = file.path().to_str().unwrap();
        let flags =
            ["--broker-list", "a:1,b:1", "--producer-property", "bootstrap.servers=p:1", "--consumer.config", path];
        assert_eq!([0, 2, 4, 6].map(|from| bootstrap(&flags[from..])), ["a:1,b:1", "p:1", "file:1", "localhost:9092"]);
    }
}
