//! The ports that a node opens, and the peers that it dials.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use logboom_client::Address;
use logboom_raft::{NodeId, Seeds};

use super::{File, items};

#[derive(Clone, Debug, PartialEq)]
pub struct Listener {
    pub name: String,
    /// An empty host is every interface.
    pub bind: Address,
    /// What others are told to dial. Port 0 stands for the port that was bound.
    pub advertised: Address,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PeerPort {
    /// A lone node needs none.
    None,
    /// The controller listener.
    Own(Listener),
    /// The inter-broker listener, by its place among the client listeners.
    Shared(usize),
}

#[derive(Debug)]
pub struct Network {
    pub listeners: Vec<Listener>,
    pub peer_port: PeerPort,
    pub seeds: Seeds,
}

impl Network {
    pub(super) fn new(file: File, node: NodeId) -> Result<Network> {
        let controller_names = file.text("controller.listener.names").to_ascii_uppercase();
        let is_controller = |name: &str| items(&controller_names).any(|controller| controller == name);
        // A broker has no such listener, but would still dial one in the clear.
        items(&controller_names).try_for_each(|name| check_is_plaintext(file, name))?;
        let (controller, listeners): (Vec<Listener>, Vec<Listener>) =
            listeners(file)?.into_iter().partition(|listener| is_controller(&listener.name));
        let voters = voters(file.text("controller.quorum.voters"))?;
        let bootstrap = items(file.text("controller.quorum.bootstrap.servers")).map(str::parse);
        let mut bootstrap =
            bootstrap.collect::<Result<Vec<Address>, _>>().context("bad controller.quorum.bootstrap.servers")?;

        // The others dial a voter where their list says, whatever it would advertise.
        let peer_port = match (controller.into_iter().next(), voters.get(&node).cloned()) {
            (Some(listener), Some(advertised)) => PeerPort::Own(Listener { advertised, ..listener }),
            (Some(listener), None) => PeerPort::Own(listener),
            (None, Some(own)) => {
                PeerPort::Own(Listener { name: "CONTROLLER".into(), bind: own.clone(), advertised: own })
            }
            (None, None) if voters.is_empty() && bootstrap.is_empty() => PeerPort::None,
            (None, None) => PeerPort::Shared(inter_broker(file, &listeners)?),
        };
        if let (PeerPort::Own(own), [only]) = (&peer_port, &bootstrap[..])
            && is_same_port(only, &own.advertised)
        {
            bootstrap.clear();
        }
        let seeds = if !voters.is_empty() {
            seeds_of(&voters)
        } else if !bootstrap.is_empty() {
            Seeds::Bootstrap(bootstrap.iter().map(Address::to_string).collect())
        } else {
            Seeds::Alone
        };
        Ok(Network { listeners, peer_port, seeds })
    }

    pub fn peer_listener(&self) -> Option<&Listener> {
        match &self.peer_port {
            PeerPort::None => None,
            PeerPort::Own(listener) => Some(listener),
            PeerPort::Shared(index) => Some(&self.listeners[*index]),
        }
    }

    /// An address off this host that peers use, if there is one.
    pub fn remote_peer_address(&self) -> Option<Address> {
        let seeds: Vec<&String> = match &self.seeds {
            Seeds::Voters(voters) => voters.values().collect(),
            Seeds::Bootstrap(addresses) => addresses.iter().collect(),
            Seeds::Alone => Vec::new(),
        };
        let own = self.peer_listener().map(|listener| listener.advertised.clone());
        own.into_iter().chain(seeds.iter().filter_map(|seed| seed.parse().ok())).find(|address| !is_loopback(address))
    }
}

fn is_loopback(address: &Address) -> bool {
    address.host.eq_ignore_ascii_case("localhost") || address.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn is_same_port(a: &Address, b: &Address) -> bool {
    let is_localhost = |address: &Address| ["localhost", "127.0.0.1", "::1"].contains(&&*address.host);
    a.port == b.port && (a.host == b.host || is_localhost(a) && is_localhost(b))
}

fn listeners(file: File) -> Result<Vec<Listener>> {
    let mut advertised = named_addresses(file, "advertised.listeners")?;
    let mut listeners = Vec::new();
    for (name, bind) in named_addresses(file, "listeners")? {
        check_is_plaintext(file, &name)?;
        let mut told =
            advertised.extract_if(.., |(other, _)| *other == name).next().map_or(bind.clone(), |found| found.1);
        ensure!(
            !told.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()),
            "listener {name} would tell others to dial {told}, which they cannot; name this host in \
             advertised.listeners, or with --advertise"
        );
        if told.host.is_empty() {
            told.host = gethostname::gethostname().to_string_lossy().into_owned();
        }
        listeners.push(Listener { name, bind, advertised: told });
    }
    if let Some((name, _)) = advertised.first() {
        bail!("advertised.listeners names {name}, but listeners does not; add it there, or remove it");
    }
    Ok(listeners)
}

fn named_addresses(file: File, setting: &str) -> Result<Vec<(String, Address)>> {
    let mut all: Vec<(String, Address)> = Vec::new();
    for item in items(file.optional_text(setting).unwrap_or_default()) {
        let (name, address) =
            item.split_once("://").with_context(|| format!("{setting} has {item:?}; write NAME://host:port"))?;
        let name = name.to_ascii_uppercase();
        ensure!(all.iter().all(|(other, _)| *other != name), "{setting} names {name} twice; give each its own name");
        all.push((name, address.parse().with_context(|| format!("bad {setting}"))?));
    }
    Ok(all)
}

/// Serving in the clear what was meant to be protected would be worse than not starting.
fn check_is_plaintext(file: File, name: &str) -> Result<()> {
    let map = file.text("listener.security.protocol.map").to_ascii_uppercase();
    let mapped = items(&map).filter_map(|item| item.split_once(':')).find(|(listener, _)| listener.trim() == name);
    let is_controller = items(file.text("controller.listener.names")).any(|other| other.eq_ignore_ascii_case(name));
    match mapped.map_or(name, |(_, protocol)| protocol.trim()) {
        "PLAINTEXT" => Ok(()),
        protocol @ ("SSL" | "SASL_PLAINTEXT" | "SASL_SSL") => {
            bail!("listener {name} asks for {protocol}, but Logboom serves only PLAINTEXT; remove that listener")
        }
        _ if mapped.is_none() && is_controller => Ok(()),
        _ => bail!("listener {name} has no known protocol; add {name}:PLAINTEXT to listener.security.protocol.map"),
    }
}

fn inter_broker(file: File, listeners: &[Listener]) -> Result<usize> {
    let named = file.optional_text("inter.broker.listener.name");
    let found = listeners.iter().position(|listener| listener.name.eq_ignore_ascii_case(named.unwrap_or("PLAINTEXT")));
    found.or((named.is_none() && listeners.len() == 1).then_some(0)).context(
        "this node has no port for its peers; set inter.broker.listener.name to one of its listeners, or pass \
         --peer-listen",
    )
}

pub fn seeds_of(voters: &BTreeMap<NodeId, Address>) -> Seeds {
    Seeds::Voters(voters.iter().map(|(&id, address)| (id, address.to_string())).collect())
}

pub fn voters(list: &str) -> Result<BTreeMap<NodeId, Address>> {
    let mut voters = BTreeMap::new();
    for item in items(list) {
        let parts = item
            .split_once('@')
            .and_then(|(id, address)| Some((id.trim().parse().ok().filter(|&id| id >= 0)?, address)));
        let (id, address) = parts.with_context(|| format!("the peer list has {item:?}; write id@host:port"))?;
        let address: Address = address.parse().context("bad peer list")?;
        ensure!(!address.host.is_empty() && address.port != 0, "the peer list has {item:?}; give it a host and a port");
        ensure!(voters.values().all(|other| *other != address), "the peer list gives two nodes the address {address}");
        let repeated = voters.insert(NodeId(id), address).is_some();
        ensure!(!repeated, "the peer list has node id {id} twice; give each node an id of its own");
    }
    Ok(voters)
}
