"""librdkafka's producers and consumers, each on a thread, recording all that they send and see."""

import functools
import itertools
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import closing, suppress

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from faults.admin import PARTITIONS
from faults.history import TOPIC, History, Record
from harness.wait import PATIENCE_SECONDS, wait_for

GROUP = "readers"
# Short enough that requests are given up and sent again within one fault.
TIMEOUTS = {"socket.timeout.ms": 2000, "socket.connection.setup.timeout.ms": 2000}
CONSUMER = {
    "group.id": GROUP,
    "enable.auto.commit": False,
    "auto.offset.reset": "earliest",
    "isolation.level": "read_uncommitted",
    "session.timeout.ms": 6000,
    "heartbeat.interval.ms": 1000,
}
WRITE_INTERVAL_SECONDS = 0.02
MAX_UNACKNOWLEDGED = 1000
QUESTION_INTERVAL_SECONDS = 0.1
COMMIT_INTERVAL_MICROS = 250_000
# Under librdkafka's shortest pause before a retry. A commit that took longer may have been sent twice.
SINGLE_ATTEMPT_MICROS = 50_000
# Every record's value is the next of these.
VALUES = itertools.count()


class Client(threading.Thread, ABC):
    def __init__(self, name: str, config: Mapping[str, str], history: History) -> None:
        super().__init__(name=name, daemon=True)
        self._config = {**config, **TIMEOUTS, "client.id": name}
        self._history = history
        self.stopping = threading.Event()
        # For each partition, when the latest call that succeeded there began.
        self.succeeded = [0 for _ in PARTITIONS]

    def run(self) -> None:
        try:
            self._work()
        except Exception as error:
            self._history.fact("clients_succeed", False, f"{self.name} gave up: {error!r}")
            raise

    @abstractmethod
    def _work(self) -> None: ...


class Writer(Client):
    """An idempotent producer that writes to each partition in turn, and never gives a record up."""

    def _work(self) -> None:
        settings = {"enable.idempotence": True, "message.timeout.ms": 0, "request.timeout.ms": 1500}
        producer = Producer({**self._config, **settings})
        partitions = itertools.cycle(PARTITIONS)
        while not self.stopping.is_set():
            if len(producer) < MAX_UNACKNOWLEDGED:
                value = next(VALUES)
                delivered = functools.partial(self._delivered, self._history.now(), value)
                producer.produce(TOPIC, str(value), partition=next(partitions), on_delivery=delivered)
            self.stopping.wait(WRITE_INTERVAL_SECONDS)
            producer.poll(0)
        if producer.flush(PATIENCE_SECONDS):
            # Their reports put them in the history, as the logs may hold them.
            producer.purge()
            producer.flush(1)
            raise TimeoutError("some records were never acknowledged")

    def _delivered(self, start: int, value: int, error: KafkaError | None, message: Message) -> None:
        partition, offset = message.partition(), message.offset()
        assert partition is not None
        # A batch that librdkafka knows to be written only from a later batch's reply has no offset.
        doubt = error or (offset is None and "acknowledged without an offset")
        fields = {"values": [value], "offset": None if doubt else offset, "idempotent": True}
        self._history.call(self.name, start, "produce", partition, doubt, **fields)
        if not doubt:
            self.succeeded[partition] = start


class Member(Client):
    """A member of the group, which commits what it has read."""

    def _work(self) -> None:
        uncommitted: dict[int, int] = {}

        def assigned(_consumer: Consumer, partitions: list[TopicPartition]) -> None:
            for entry in partitions:
                self._history.call(self.name, self._history.now(), "seek", entry.partition)

        def taken_away(_consumer: Consumer, _partitions: list[TopicPartition]) -> None:
            uncommitted.clear()

        with closing(Consumer({**self._config, **CONSUMER})) as consumer:
            consumer.subscribe([TOPIC], on_assign=assigned, on_revoke=taken_away, on_lost=taken_away)
            commit_at = 0
            while not self.stopping.is_set():
                if found := read(consumer):
                    partition, (offset, value) = found
                    fields = {"records": [(offset, value)], "group": GROUP}
                    self._history.call(self.name, self._history.now(), "poll", partition, **fields)
                    uncommitted[partition] = offset + 1
                if uncommitted and self._history.now() >= commit_at:
                    self._commit(consumer, dict(uncommitted))
                    uncommitted.clear()
                    commit_at = self._history.now() + COMMIT_INTERVAL_MICROS

    def _commit(self, consumer: Consumer, offsets: Mapping[int, int]) -> None:
        start = self._history.now()
        entries = [TopicPartition(TOPIC, *entry) for entry in offsets.items()]
        errors: dict[int, object]
        try:
            errors = {entry.partition: entry.error for entry in consumer.commit(offsets=entries, asynchronous=False)}
        except KafkaException as error:
            errors = dict.fromkeys(offsets, error)
        was_slow = self._history.now() - start > SINGLE_ATTEMPT_MICROS
        for partition, offset in offsets.items():
            record = functools.partial(self._history.call, self.name, start, "commit", partition)
            record(errors[partition], group=GROUP, offset=offset)
            if not errors[partition]:
                self.succeeded[partition] = start
                if was_slow:
                    record("an earlier attempt may still arrive", group=GROUP, offset=offset)


class Watcher(Client):
    """Asks for each partition's end and the group's offset in it, which a node that is cut off might get wrong."""

    def _work(self) -> None:
        with closing(Consumer({**self._config, **CONSUMER})) as consumer:
            partitions = itertools.cycle(PARTITIONS)
            while not self.stopping.wait(QUESTION_INTERVAL_SECONDS):
                partition, start = next(partitions), self._history.now()
                # A list, so that the second question is asked even if the first has no answer.
                answered = [self._ask_end(consumer, partition), self._ask_committed(consumer, partition)]
                if all(answered):
                    self.succeeded[partition] = start

    def _ask_end(self, consumer: Consumer, partition: int) -> bool:
        start, end = self._history.now(), end_of(consumer, partition)
        if end is not None:
            self._history.call(self.name, start, "end_offset", partition, offset=end)
        return end is not None

    def _ask_committed(self, consumer: Consumer, partition: int) -> bool:
        start = self._history.now()
        with suppress(KafkaException):
            [found] = consumer.committed([TopicPartition(TOPIC, partition)], timeout=1)
            if not found.error:
                offset = found.offset if found.offset >= 0 else None
                self._history.call(self.name, start, "fetch_offset", partition, group=GROUP, offset=offset)
                return True
        return False


def end_of(consumer: Consumer, partition: int) -> int | None:
    with suppress(KafkaException):
        found = consumer.get_watermark_offsets(TopicPartition(TOPIC, partition), timeout=1)
        if found and found[1] >= 0:
            return found[1]
    # Unless it consumes the topic, librdkafka goes on asking a broker that has said that it no longer leads.
    with suppress(KafkaException):
        consumer.list_topics(TOPIC, timeout=1)
    return None


def read(consumer: Consumer) -> tuple[int, Record] | None:
    """The next record and its partition. librdkafka also reports errors here, and recovers from all but fatal ones."""
    if (message := consumer.poll(0.05)) is None:
        return None
    if error := message.error():
        if error.fatal():
            raise KafkaException(error)
        return None
    partition, offset = message.partition(), message.offset()
    assert partition is not None
    assert offset is not None
    return partition, (offset, int(message.value() or b""))


def read_to_end(config: Mapping[str, str], partition: int) -> list[Record]:
    """All of a partition that nobody is writing to, through a new consumer."""
    records: list[Record] = []

    def has_reached_end() -> bool:
        while found := read(consumer):
            records.append(found[1])
        return end_of(consumer, partition) == (records[-1][0] + 1 if records else 0)

    with closing(Consumer({**config, **CONSUMER, "fetch.wait.max.ms": 10})) as consumer:
        consumer.assign([TopicPartition(TOPIC, partition, 0)])
        wait_for(f"the end of partition {partition}", has_reached_end)
    return records
