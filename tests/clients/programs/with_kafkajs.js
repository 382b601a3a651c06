// KafkaJS, behind the command line in ../README.md.
const { readFileSync } = require("node:fs");
const { CompressionTypes, Kafka, Partitioners, logLevel } = require("kafkajs");

const [command, bootstrap, topic, argument] = process.argv.slice(2);
const kafka = new Kafka({
  brokers: bootstrap.split(","),
  logLevel: logLevel.WARN,
  logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
});

async function create(partitions) {
  const admin = kafka.admin();
  await admin.connect();
  await admin.createTopics({
    topics: [{ topic, numPartitions: Number(partitions), replicationFactor: 3 }],
    // This wait gives up if the broker that it asks has not heard of the topic yet.
    waitForLeaders: false,
  });
  await admin.disconnect();
}

async function produce(codec) {
  const lines = readFileSync(0, "utf8").split("\n").slice(0, -1);
  const messages = lines
    .map((line) => line.split("\t"))
    .map(([key, value]) => ({ key, value: value || null, headers: { codec } }));
  const compression = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP }[codec];
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  await producer.send({ topic, messages, compression });
  await producer.disconnect();
}

async function consume(groupId) {
  // KafkaJS heartbeats only between fetches.
  const consumer = kafka.consumer({ groupId, heartbeatInterval: 300, maxWaitTimeInMs: 300 });
  process.once("SIGTERM", () => consumer.disconnect());
  await consumer.connect();
  await consumer.subscribe({ topics: [topic], fromBeginning: true });
  await consumer.run({
    eachMessage: async ({ partition, message }) => {
      const headers = Object.entries(message.headers).map(([name, value]) => `${name}=${value}`);
      console.log([partition, message.offset, headers.join(), message.key, message.value ?? "NULL"].join("\t"));
    },
  });
}

({ create, produce, consume })[command](argument);
