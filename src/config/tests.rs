use logboom_raft::Image;

use super::*;

fn config(text: &str) -> Result<Config> {
    Config::new(Properties::parse(text.as_bytes())?)
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = Properties::parse("node.id=1\nbroker.rack=zürich\n".as_bytes()).unwrap();
    let messy = "\u{feff}Node.ID : 1 \r\n\r\n# a comment\r\n\tbroker.rack =  zürich\t\r\n";
    assert_eq!(Properties::parse(messy.as_bytes()).unwrap(), clean);
}

#[test]
fn with_no_settings_a_node_is_alone_on_loopback() {
    let network = config("").unwrap().network;
    assert_eq!(network.listeners[0].bind.to_string(), "127.0.0.1:9092");
    assert!(matches!((network.peer_port, network.seeds), (PeerPort::None, Seeds::Alone)));
}

#[test]
fn a_node_that_is_its_own_only_bootstrap_server_founds_a_cluster() {
    let file = "node.id=1\ncontroller.quorum.bootstrap.servers=localhost:9093\n\
        listeners=PLAINTEXT://:9092,CONTROLLER://:9093\n\
        advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093";
    let network = config(file).unwrap().network;
    assert!(matches!(network.seeds, Seeds::Alone));
    assert_eq!(network.remote_peer_address(), None);
}

#[test]
fn the_finest_unit_of_retention_wins() {
    let retention = |file: &str| {
        TopicSettings::resolve(&config(file).unwrap(), &Image::default(), &Configs::new()).log.retention_ms
    };
    assert_eq!(retention("log.retention.hours=2"), Some(7_200_000));
    assert_eq!(retention("log.retention.hours=2\nlog.retention.minutes=1"), Some(60_000));
    assert_eq!(retention("log.retention.hours=2\nlog.retention.ms=5"), Some(5));
    assert_eq!(retention("log.retention.hours=-1"), None);
    assert_eq!(retention("log.cleanup.policy=compact"), None);
}

#[test]
fn what_cannot_be_honoured_is_refused_with_its_cause() {
    for (file, cause) in [
        ("listeners=SSL://:9092", "asks for SSL"),
        ("listeners=A://:9092\nlistener.security.protocol.map=A:SASL_SSL", "asks for SASL_SSL"),
        ("listeners=A://:9092", "add A:PLAINTEXT"),
        ("listeners=PLAINTEXT://0.0.0.0:9092", "advertised.listeners"),
        ("listeners=localhost:9092", "NAME://host:port"),
        ("advertised.listeners=OUT://a:1", "names OUT, but listeners does not"),
        ("authorizer.class.name=x", "cannot enforce"),
        ("zookeeper.connect=z:2181", "controller.quorum.voters="),
        ("controller.quorum.voters=1@a:1", "needs an id"),
        ("node.id=1\ncontroller.quorum.voters=1@a:1,1@b:1", "node id 1 twice"),
        ("node.id=1\ncontroller.quorum.voters=a:1", "id@host:port"),
        ("node.id=-1", "Invalid value \"-1\" for node.id"),
        ("num.partitions=3 # three", "Invalid value \"3 # three\" for num.partitions"),
        ("process.roles=broker", "lacks controller"),
        ("log.dirs=a,b", "several directories"),
    ] {
        let error = format!("{:#}", config(file).err().expect(file));
        assert!(error.contains(cause), "{file}: {error}");
    }
}
