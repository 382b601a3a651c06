//! `logboom dev`. Its nodes end when it does.

use std::os::unix::process::CommandExt;
use std::path::Path;

use logboom_client::Address;

use super::{Port, Process, eventually, logboom};

/// Starts it as the leader of a process group, as a shell would, and returns it with the addresses that it printed.
pub async fn start_dev(ports: &[Port], data_dir: &Path) -> (Process, Vec<Address>) {
    let mut command = logboom();
    command.args(["dev", "--nodes", &ports.len().to_string(), "--port", &ports[0].number.to_string()]);
    let process = Process::spawn(command.arg("--data-dir").arg(data_dir).process_group(0));
    let addresses = printed_addresses(&process).await;
    (process, addresses)
}

pub async fn printed_addresses(process: &Process) -> Vec<Address> {
    let servers = eventually("it prints bootstrap.servers", async || {
        Some(process.stdout().split_once("bootstrap.servers=")?.1.split_once('\n')?.0.to_owned())
    });
    servers.await.split(',').map(|address| address.parse().unwrap()).collect()
}
