//! The `peers` file. A cluster's peers get a free port on its first run, and keep their addresses ever after.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::cuts::Party;

/// The peer port is looked for from this far above the first client port.
const PEER_PORT_DISTANCE: u16 = 1000;

/// As `--peers` takes it.
pub fn read_or_make(dir: &Path, nodes: i32, first_port: u16) -> Result<String> {
    let file = dir.join("peers");
    match std::fs::read_to_string(&file) {
        Ok(peers) => {
            let (dir, held) = (dir.display(), peers.split(',').count());
            ensure!(
                held == nodes as usize,
                "{dir} holds a cluster of {held}; pass --nodes {held}, or another --data-dir"
            );
            let is_ours =
                |(node, peer): (i32, &str)| peer.starts_with(&format!("{node}@{}:", Party::Node(node).host()));
            ensure!(
                (1..).zip(peers.split(',')).all(is_ours),
                "the nodes in {file:?} are not at {} and up, so cuts would miss them; \
                 remove {dir}, or pass another --data-dir",
                Party::Node(1).host()
            );
            Ok(peers)
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let hosts = (1..=nodes).map(|node| (node, Party::Node(node).host()));
            let mut ports = (first_port.saturating_add(PEER_PORT_DISTANCE)..=u16::MAX).chain(1024..first_port);
            let port = ports.find(|&port| hosts.clone().all(|(_, host)| TcpListener::bind((host, port)).is_ok()));
            let port = port.with_context(|| format!("cannot listen on {} for peers", Party::Node(1).host()))?;
            let peers = hosts.map(|(node, host)| format!("{node}@{host}:{port}")).collect::<Vec<_>>().join(",");
            let written = std::fs::create_dir_all(dir).and_then(|()| std::fs::write(&file, &peers));
            written.with_context(|| format!("cannot write to {}", dir.display()))?;
            Ok(peers)
        }
        Err(error) => Err(error).with_context(|| format!("cannot read {}", file.display())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_used_again_only_if_cuts_can_tell_its_nodes_apart() {
        let dir = tempfile::tempdir().unwrap();
        let made = read_or_make(dir.path(), 2, 9092).unwrap();
        assert_eq!(read_or_make(dir.path(), 2, 19092).unwrap(), made);

        std::fs::write(dir.path().join("peers"), "1@127.0.0.1:10092,2@127.0.0.1:10093").unwrap();
        let refusal = read_or_make(dir.path(), 2, 9092).unwrap_err().to_string();
        assert!(refusal.contains("127.0.9.1") && refusal.contains("another --data-dir"), "{refusal}");
    }
}
