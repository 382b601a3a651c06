import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Many consumers in one JVM. Each line of standard input starts one: its topics, or a pattern that begins with ^, then
 * its settings as KEY=VALUE. The line "stop CLIENT_ID" closes one. Every record is printed as its group, its value
 * and its reader's client id.
 */
public class Members {
    public static void main(String[] arguments) {
        Map<Object, AtomicBoolean> running = new HashMap<>();
        new BufferedReader(new InputStreamReader(System.in)).lines().map(line -> List.of(line.split(" "))).forEach(words -> {
            if (words.get(0).equals("stop")) {
                running.remove(words.get(1)).set(false);
                return;
            }
            Map<String, Object> settings = new HashMap<>();
            words.stream().skip(1).map(word -> word.split("=", 2)).forEach(pair -> settings.put(pair[0], pair[1]));
            var runs = new AtomicBoolean(true);
            running.put(settings.get("client.id"), runs);
            new Thread(() -> consume(words.get(0), settings, runs)).start();
        });
    }

    private static void consume(String topics, Map<String, Object> settings, AtomicBoolean runs) {
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            if (topics.startsWith("^")) {
                consumer.subscribe(new SubscriptionPattern(topics));
            } else {
                consumer.subscribe(List.of(topics.split(",")));
            }
            while (runs.get()) {
                for (var record : consumer.poll(Duration.ofMillis(200))) {
                    System.out.println(settings.get("group.id") + " " + record.value() + " " + settings.get("client.id"));
                }
            }
        }
    }
}
