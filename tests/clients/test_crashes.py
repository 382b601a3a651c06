"""A stock producer and consumer keep running while nodes are killed."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from confluent_kafka import KafkaException, Producer, TopicPartition

from harness.wait import PATIENCE_SECONDS, wait_for
from observer import PARTITIONS

# The producer stops adding records here, which bounds its memory while the cluster is down.
MAX_UNACKNOWLEDGED = 2000


class Load:
    """An idempotent producer that counts up from 0 in each partition, and a consumer that commits what it reads.

    So in a log that has lost, repeated and reordered nothing, every record holds its own offset.
    """

    def __init__(self, observer, topic):
        self._observer = observer
        self._topic = topic
        self._stop_producing = threading.Event()
        self._stop_consuming = threading.Event()
        self._threads = []
        # For each partition, the offset after the last that was acknowledged, read and committed.
        self.acknowledged = [0] * PARTITIONS
        self._read = [0] * PARTITIONS
        self._committed = [0] * PARTITIONS
        self.slowest_write = 0

    @contextmanager
    def running(self):
        with ThreadPoolExecutor() as pool:
            self._threads = [pool.submit(self._produce), pool.submit(self._consume)]
            try:
                yield
                self._stop_producing.set()
                self._threads[0].result()
                self._wait_for_commits(self.acknowledged)
            finally:
                self._stop_producing.set()
                self._stop_consuming.set()

    def advance(self):
        """Waits until each partition has had new records written, read and committed."""
        self._wait_for_commits([offset + MAX_UNACKNOWLEDGED // 2 for offset in self.acknowledged])

    def _wait_for_commits(self, offsets):
        def reached():
            for thread in self._threads:
                if thread.done():
                    thread.result()
            return all(committed >= offset for committed, offset in zip(self._committed, offsets, strict=True))

        wait_for(f"the consumer to commit {offsets}", reached)

    def _produce(self):
        def delivered(error, message):
            assert error is None
            assert message.offset() == int(message.value()) == self.acknowledged[message.partition()]
            self.acknowledged[message.partition()] += 1
            self.slowest_write = max(self.slowest_write, message.latency())

        # Without lingering, several batches of each partition are in flight when a node dies.
        producer = Producer({**self._observer.config, "enable.idempotence": True, "acks": "all", "linger.ms": 0})
        sent = 0
        while not self._stop_producing.wait(0.001):
            if len(producer) < MAX_UNACKNOWLEDGED:
                for partition in range(PARTITIONS):
                    producer.produce(self._topic, str(sent), partition=partition, on_delivery=delivered)
                sent += 1
            producer.poll(0)
        producer.flush(PATIENCE_SECONDS)
        assert self.acknowledged == [sent] * PARTITIONS

    def _consume(self):
        def rewound(_consumer, _partitions):
            # A new assignment starts from the group's offsets, which may trail what was read.
            resuming.update(range(PARTITIONS))

        resuming = set()
        with closing(self._observer.consumer(self._topic)) as member:
            member.subscribe([self._topic], on_assign=rewound)
            while not self._stop_consuming.is_set():
                for message in member.consume(1000, timeout=0.02):
                    partition, offset = position_of(message)
                    earliest = self._committed if partition in resuming else self._read
                    assert earliest[partition] <= offset <= self._read[partition]
                    resuming.discard(partition)
                    self._read[partition] = offset + 1
                if self._read != self._committed and commit(member, self._topic, self._read):
                    self._committed = list(self._read)


def position_of(message):
    assert message.error() is None
    assert int(message.value()) == message.offset()
    return message.partition(), message.offset()


def commit(member, topic, offsets):
    """Whether the commit was acknowledged. It may fail while the coordinator moves."""
    positions = [TopicPartition(topic, partition, offset) for partition, offset in enumerate(offsets)]
    try:
        return not any(result.error for result in member.commit(offsets=positions, asynchronous=False))
    except KafkaException as error:
        print(f"commit failed: {error}")
        return False


def read_everything(observer, topic, ends):
    read = [0] * PARTITIONS

    def caught_up():
        for message in reader.consume(100_000, timeout=0.1):
            partition, offset = position_of(message)
            assert offset == read[partition]
            read[partition] += 1
        return read == ends

    with closing(observer.consumer(f"{topic}-audit")) as reader:
        reader.assign([TopicPartition(topic, partition, 0) for partition in range(PARTITIONS)])
        wait_for(f"a new reader to reach {ends}", caught_up)
        assert [reader.get_watermark_offsets(entry)[1] for entry in reader.assignment()] == ends


def test_killing_nodes_loses_repeats_and_reorders_nothing(cluster, observer, name):
    observer.create(name)
    load = Load(observer, name)

    @contextmanager
    def commit_that_must_survive():
        """The load's next commit would hide the loss of its last, so another group commits just once."""
        group, offsets = f"{name}-bookmark", list(load.acknowledged)
        with closing(observer.consumer(group)) as member:
            wait_for("a commit", lambda: commit(member, name, offsets))
        yield
        assert observer.committed(name, group) == offsets

    with load.running():
        load.advance()
        for node in cluster.nodes:
            with commit_that_must_survive():
                load.slowest_write = 0
                node.kill()
                load.advance()
                print(f"after node {node.id} was killed, the slowest write took {load.slowest_write:.2f} s")
            node.start()
            observer.wait_for_full_isr(name)

        with commit_that_must_survive():
            cluster.kill()
            cluster.start()
            load.advance()
        observer.wait_for_full_isr(name)

    assert observer.committed(name) == load.acknowledged
    read_everything(observer, name, load.acknowledged)
