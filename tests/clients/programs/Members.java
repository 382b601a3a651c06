import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Many consumers in one JVM. Each line of standard input starts one: its topics, then its settings as KEY=VALUE. Every
 * record is printed as its group and its value.
 */
public class Members {
    public static void main(String[] arguments) {
        new BufferedReader(new InputStreamReader(System.in)).lines().forEach(line -> new Thread(() -> consume(line)).start());
    }

    private static void consume(String line) {
        List<String> words = List.of(line.split(" "));
        Map<String, Object> settings = new java.util.HashMap<>();
        words.stream().skip(1).map(word -> word.split("=", 2)).forEach(pair -> settings.put(pair[0], pair[1]));
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(words.get(0).split(",")));
            while (true) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    System.out.println(settings.get("group.id") + " " + record.value());
                }
            }
        }
    }
}
