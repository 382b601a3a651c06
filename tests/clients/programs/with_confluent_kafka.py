"""confluent-kafka, behind the command line in ../README.md."""

import program
from confluent_kafka import Consumer, KafkaException, Producer
from confluent_kafka.admin import AdminClient, NewTopic


def create(bootstrap, topic, partitions):
    admin = AdminClient({"bootstrap.servers": bootstrap})
    admin.create_topics([NewTopic(topic, int(partitions), 3)])[topic].result()


def produce(bootstrap, topic, codec):
    def delivered(error, _message):
        if error:
            raise KafkaException(error)

    producer = Producer({"bootstrap.servers": bootstrap, "compression.type": codec, "enable.idempotence": True})
    for key, value in program.input_records():
        producer.produce(topic, value, key, headers={"codec": codec}, on_delivery=delivered)
    producer.flush()


def consume(bootstrap, topic, group):
    consumer = Consumer(
        {
            "bootstrap.servers": bootstrap,
            "group.id": group,
            "auto.offset.reset": "earliest",
            "heartbeat.interval.ms": 300,
        }
    )
    consumer.subscribe([topic])
    while not program.stopping.is_set():
        for message in consumer.consume(100, timeout=0.1):
            if message.error():
                raise KafkaException(message.error())
            program.print_record(
                message.partition(), message.offset(), message.headers(), message.key(), message.value()
            )
    consumer.close()


program.main(create=create, produce=produce, consume=consume)
