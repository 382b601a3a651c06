//! The names of the settings of Java's clients, which tell a setting that we have no use for from a misspelt one.

const PREFIXES: &[&str] = &["ssl.", "sasl.", "config.providers", "internal.", "metrics.", "share."];

const OF_ALL: &str = "auto.include.jmx.reporter bootstrap.controllers bootstrap.resolve.timeout.ms client.dns.lookup \
    connections.max.idle.ms enable.metrics.push metadata.cluster.check.enable \
    metadata.recovery.rebootstrap.trigger.ms metadata.recovery.strategy metric.reporters security.providers \
    socket.connection.setup.timeout.max.ms";

const OF_PRODUCERS: &str = "acks batch.size buffer.memory buffer.memory.allocation.strategy compression.gzip.level \
    compression.lz4.level compression.type compression.zstd.level delivery.timeout.ms enable.idempotence \
    key.serializer key.serializer.encoding linger.ms max.block.ms max.in.flight.requests.per.connection \
    max.request.size metadata.max.idle.ms partitioner.adaptive.partitioning.enable \
    partitioner.availability.timeout.ms partitioner.class partitioner.ignore.keys partitioner.rack.aware retries \
    serializer.encoding transaction.timeout.ms transaction.two.phase.commit.enable transactional.id value.serializer \
    value.serializer.encoding";

const OF_CONSUMERS: &str = "allow.auto.create.topics auto.commit.interval.ms auto.offset.reset check.crcs client.rack \
    deserializer.encoding enable.auto.commit exclude.internal.topics fetch.max.bytes fetch.max.wait.ms \
    fetch.min.bytes group.id group.instance.id group.protocol group.remote.assignor heartbeat.interval.ms \
    isolation.level key.deserializer key.deserializer.encoding max.partition.fetch.bytes max.poll.interval.ms \
    max.poll.records partition.assignment.strategy session.timeout.ms value.deserializer \
    value.deserializer.encoding";

pub(super) fn settings() -> impl Iterator<Item = &'static str> {
    [OF_ALL, OF_PRODUCERS, OF_CONSUMERS].into_iter().flat_map(str::split_whitespace)
}

pub(super) fn is_setting(name: &str) -> bool {
    PREFIXES.iter().any(|prefix| name.starts_with(prefix)) || settings().any(|setting| setting == name)
}
