"""kafka-python, behind the command line in ../README.md."""

import program

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer


def create(bootstrap, topic, partitions):
    admin = KafkaAdminClient(bootstrap_servers=bootstrap.split(","))
    admin.create_topics({topic: {"num_partitions": int(partitions), "replication_factor": 3}})
    admin.close()


def produce(bootstrap, topic, codec):
    producer = KafkaProducer(
        bootstrap_servers=bootstrap.split(","), compression_type=None if codec == "none" else codec
    )
    headers = [("codec", codec.encode())]
    for delivery in [producer.send(topic, value, key, headers) for key, value in program.input_records()]:
        delivery.get()
    producer.close()


def consume(bootstrap, topic, group):
    consumer = KafkaConsumer(
        topic,
        bootstrap_servers=bootstrap.split(","),
        group_id=group,
        auto_offset_reset="earliest",
        heartbeat_interval_ms=300,
    )
    while not program.stopping.is_set():
        for records in consumer.poll(timeout_ms=200).values():
            for record in records:
                program.print_record(record.partition, record.offset, record.headers, record.key, record.value)
    consumer.close()


program.main(create=create, produce=produce, consume=consume)
