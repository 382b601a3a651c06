"""What the tests ask of a cluster themselves."""

from contextlib import closing

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from harness.wait import PATIENCE_SECONDS, wait_for
from kafka import KafkaAdminClient

PARTITIONS = 4


class Observer:
    def __init__(self, cluster):
        self._cluster = cluster
        # Nodes that are starting or dead are expected here: redial soon, and do not log each refusal.
        self.config = {"bootstrap.servers": cluster.bootstrap, "reconnect.backoff.max.ms": 200, "log_level": 2}
        self._admin = AdminClient(self.config)

    def create(self, topic, **config):
        self._admin.create_topics([NewTopic(topic, PARTITIONS, 3, config=config)])[topic].result(PATIENCE_SECONDS)
        self.wait_for_full_isr(topic)

    def write(self, topic, values, **config):
        """Writes the values round robin, and waits for their acknowledgements."""
        errors = []
        producer = Producer({**self.config, "enable.idempotence": True, **config})
        for n, value in enumerate(values):
            producer.produce(topic, value, partition=n % PARTITIONS, on_delivery=lambda error, _: errors.append(error))
        producer.flush(PATIENCE_SECONDS)
        assert errors == [None] * len(values)

    def consumer(self, group, **config):
        defaults = {"group.id": group, "enable.auto.commit": False, "auto.offset.reset": "earliest"}
        return Consumer({**self.config, **defaults, **config})

    def committed(self, topic, group=None):
        """The group's offset for each partition. The group is named after the topic, unless given."""
        partitions = [TopicPartition(topic, partition) for partition in range(PARTITIONS)]

        def fetch():
            found = consumer.committed(partitions, timeout=5)
            return not any(entry.error for entry in found) and [entry.offset for entry in found]

        with closing(self.consumer(group or topic)) as consumer:
            return self._wait_for("committed offsets", fetch)

    def wait_for_brokers(self):
        self._wait_for("three brokers", lambda: len(self._admin.list_topics(timeout=1).brokers) == 3)

    def wait_for_full_isr(self, topic):
        def in_sync():
            found = self._admin.list_topics(timeout=1).topics.get(topic)
            return found and [len(p.isrs) for p in found.partitions.values() if p.leader >= 0] == [3] * PARTITIONS

        self._wait_for(f"three in-sync replicas of each partition of {topic}", in_sync)

    def wait_for_members(self, group, count):
        """Waits until that many members share the partitions evenly."""

        def settled():
            found = admin.describe_groups([group])[group]
            if found["group_state"] != ("Stable" if count else "Empty"):
                return False
            assignments = (member["member_assignment"]["assigned_partitions"] for member in found["members"])
            shares = [sum(len(topic["partitions"]) for topic in assignment) for assignment in assignments]
            return shares == [PARTITIONS // count for _ in range(count)]

        # confluent-kafka's admin client can crash the interpreter when it asks about a group that has no coordinator.
        with closing(KafkaAdminClient(bootstrap_servers=self._cluster.bootstrap.split(","))) as admin:
            self._wait_for(f"{group} to settle with {count} members", settled)

    def _wait_for(self, what, probe):
        """Takes an error to mean "not yet", as it does while nodes start and coordinators move."""

        def attempt():
            self._cluster.check()
            try:
                return probe()
            except KafkaException as error:
                print(f"waiting for {what}: {error}")
                return None

        return wait_for(what, attempt)
