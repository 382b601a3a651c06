import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteBufferDeserializer;
import org.apache.kafka.coordinator.group.GroupCoordinatorRecordSerde;

/** Follows __consumer_offsets, and prints each record as Kafka's own coordinator would load it. */
public class GroupRecords {
    public static void main(String[] arguments) {
        var topic = "__consumer_offsets";
        Map<String, Object> settings = Map.of("bootstrap.servers", arguments[0], "auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(settings, new ByteBufferDeserializer(), new ByteBufferDeserializer())) {
            consumer.assign(consumer.partitionsFor(topic).stream().map(each -> new TopicPartition(topic, each.partition())).toList());
            while (true) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    ByteBuffer value = record.value();
                    var loaded = new GroupCoordinatorRecordSerde().deserialize(record.key(), value);
                    if (value != null && value.hasRemaining()) {
                        throw new IllegalStateException("bytes are left after " + loaded);
                    }
                    System.out.println(loaded);
                }
            }
        }
    }
}
