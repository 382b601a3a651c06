use logboom_raft::Image;

use super::*;

fn parse(text: &str) -> Result<Properties> {
    Properties::parse(text.as_bytes(), "server.properties".as_ref())
}

fn config(text: &str) -> Result<Config> {
    Config::new(parse(text)?)
}

fn with_variables(file: &str, variables: &[(&str, &str)]) -> Properties {
    let mut properties = parse(file).unwrap();
    properties.overlay_environment(variables.iter().map(|(name, value)| (name.into(), value.into()))).unwrap();
    properties
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = config("node.id=1\nbroker.rack=zürich\n").unwrap();
    let messy = "\u{feff}Node.ID : 1 \r\n\r\n# a comment\r\n\tbroker.rack =  zürich\t\r\n";
    assert_eq!(config(messy).unwrap().file, clean.file);
}

#[test]
fn a_hash_that_is_no_comment_stays() {
    for (name, value) in [("broker.rack", "rack#1"), ("key.separator", "#"), ("ssl.key.password", "one # two")] {
        assert_eq!(parse(&format!("{name}={value}")).unwrap().get(name), Some(value));
    }
}

#[test]
fn variables_are_named_as_in_kafkas_image() {
    let variables = [("KAFKA_A_B", "1"), ("KAFKA_A__B", "2"), ("KAFKA_A___B", "3"), ("CLUSTER_ID", "4"), ("A_B", "5")];
    let properties = with_variables("", &variables);
    assert_eq!(Vec::from_iter(properties.iter()), [("a-b", "3"), ("a.b", "1"), ("a_b", "2"), ("cluster.id", "4")]);
}

#[test]
fn variables_of_the_jvm_and_of_kubernetes_are_skipped() {
    let variables = [
        ("KAFKA_HEAP_OPTS", "-Xmx1G"),
        ("KAFKA_LOG4J_ROOT_LOGLEVEL", "WARN"),
        ("KAFKA_PORT", "tcp://192.0.2.1:9092"),
        ("KAFKA_PORT_9092_TCP_ADDR", "192.0.2.1"),
        ("KAFKA_SERVICE_HOST", "192.0.2.1"),
        ("KAFKA_SERVICE_PORT_CLIENT", "9092"),
        ("KAFKA_HEADLESS_PORT", "tcp://192.0.2.2:9092"),
        ("CLUSTER_ID", ""),
    ];
    assert_eq!(with_variables("", &variables).iter().next(), None);
    assert!(Config::new(with_variables("", &[("KAFKA_NODE_IP", "192.0.2.3")])).is_ok());
}

#[test]
fn an_advertised_variable_alone_opens_its_ports_on_every_interface() {
    let advertised = [("KAFKA_ADVERTISED_LISTENERS", "PLAINTEXT://kafka:9092, OUT://[::1]:29092")];
    assert_eq!(with_variables("", &advertised).get("listeners"), Some("PLAINTEXT://:9092,OUT://:29092"));
    assert_eq!(with_variables("listeners=A://a:1", &advertised).get("listeners"), Some("A://a:1"));
}

#[test]
fn a_stronger_source_wins_under_either_name() {
    let file = "node.id=1\nlog.dirs=file\nlog.retention.ms=5\nnum.partitions=1\nbroker.rack=file";
    let variables = [
        ("KAFKA_BROKER_ID", "2"),
        ("KAFKA_LOG_DIR", "variable"),
        ("KAFKA_LOG_RETENTION_HOURS", "1"),
        ("KAFKA_NUM_PARTITIONS", "2"),
    ];
    let mut properties = with_variables(file, &variables);
    let config = Config::new(properties.clone()).unwrap();
    assert_eq!((config.node, config.data_dir, config.default_partitions), (NodeId(2), "variable".into(), 2));
    assert_eq!((&*config.file["log.retention.ms"], config.rack.as_deref()), ("3600000", Some("file")));

    properties.overlay([("node.id".to_owned(), "3".to_owned())].into_iter().collect());
    assert_eq!(Config::new(properties).unwrap().node, NodeId(3));
}

#[test]
fn a_cluster_id_may_have_spare_bits_set() {
    let cluster = config("cluster.id=MkU3OEVBNTcwNTJENDM2Qk").unwrap().cluster.unwrap();
    assert_eq!(cluster.to_string(), "MkU3OEVBNTcwNTJENDM2Qg");
}

#[test]
fn what_means_nothing_here_is_dropped() {
    let file = "num.io.threads=8\nssl.key.password=x\nlistener.name.a.plain.sasl.jaas.config=x\nvendor.license=x\n\
        authorizer.class.name=\nsecurity.inter.broker.protocol=PLAINTEXT\nbroker.id.generation.enable=true";
    assert_eq!(config(file).unwrap().file, Configs::new());
    assert_eq!(check::ignored_names().find(|name| Setting::of_broker(name).is_some()), None);
}

#[test]
fn the_line_offered_in_place_of_zookeeper_works() {
    for id in [0, 2, 1001] {
        let file = format!("broker.id={id}\nzookeeper.connect=z:2181/kafka\n");
        let error = config(&file).err().unwrap().to_string();
        let offered = Vec::from_iter(error.lines().filter(|line| line.starts_with("  controller.quorum.voters=")));
        assert_eq!(offered.len(), 2, "{error}");
        for line in offered {
            let seeds = config(&(file.clone() + line)).unwrap().network.seeds;
            assert!(matches!(seeds, Seeds::Voters(voters) if voters.contains_key(&NodeId(id))), "{line}");
        }
    }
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
        ("\nnum.partitions=none", "server.properties:2: Invalid value \"none\" for num.partitions"),
        ("#\r\n\r\nlog.dirs=/data # big", "server.properties:3: the value of \"log.dirs\" ends in a # comment"),
        ("broker.rack= # none yet", "ends in a # comment"),
        ("num.partitons=3", "server.properties:1: \"num.partitons\" is not a setting; did you mean num.partitions?"),
        ("authoriser.class.name=x", "did you mean authorizer.class.name?"),
        ("node.id=1\nbroker.id=2", "one setting"),
        ("log.dirs=\"/data\"", "the quotes would be part of the value"),
        ("cluster.id=mine", "random-uuid"),
        ("log.dirs=${env:DATA}", "not expanded"),
        ("security.inter.broker.protocol=SSL", "cannot enforce"),
        ("create.topic.policy.class.name=x", "cannot enforce"),
        ("max.connections.per.ip=0", "cannot enforce"),
        ("listener.security.protocol.map=CONTROLLER:SSL", "asks for SSL"),
        ("process.roles=broker", "lacks controller"),
        ("log.dirs=", "is empty"),
        ("log.retention.hours=0", "would delete every record"),
        ("log.dirs=a,b", "several directories"),
    ] {
        let error = format!("{:#}", config(file).err().expect(file));
        assert!(error.contains(cause), "{file}: {error}");
    }
}

#[test]
fn a_backslash_in_a_comment_is_harmless_and_latin_1_is_refused() {
    let parse = |bytes: &[u8]| Properties::parse(bytes, "f".as_ref());
    assert_eq!(parse(b"# C:\\users\nnode.id=1").unwrap().get("node.id"), Some("1"));
    assert!(parse(b"\nlog.dirs=z\xfcrich").err().unwrap().to_string().starts_with("f:2: this is not UTF-8"));
}
