import java.io.*;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.util.*;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.common.utils.internals.Exit;

/**
 * Runs one tool after another in a single JVM, since starting one takes longer than most commands do.
 *
 * <p>The arguments are TOOL=CLASS pairs. Each input line holds comma-separated Base64 fields: standard input, the
 * tool's name, then its arguments. Each output line holds the exit status, a comma, and standard output in Base64.
 */
public class Session {
    private record Outcome(int status, byte[] output) {}

    public static void main(String[] pairs) throws Exception {
        var classes = new HashMap<String, String>();
        for (String pair : pairs) classes.put(pair.split("=")[0], pair.split("=")[1]);
        var requests = new BufferedReader(new InputStreamReader(System.in));
        PrintStream replies = System.out;
        Exit.setShutdownHookAdder((name, hook) -> {});

        for (String line; (line = requests.readLine()) != null; ) {
            List<byte[]> fields = Arrays.stream(line.split(",", -1)).map(Base64.getDecoder()::decode).toList();
            List<String> words = fields.stream().skip(1).map(word -> new String(word, StandardCharsets.UTF_8)).toList();
            String[] arguments = words.subList(1, words.size()).toArray(String[]::new);
            Outcome outcome = run(Class.forName(classes.get(words.get(0))), arguments, fields.get(0));
            replies.println(outcome.status + "," + Base64.getEncoder().encodeToString(outcome.output));
        }
        Runtime.getRuntime().halt(0);
    }

    private static Outcome run(Class<?> tool, String[] arguments, byte[] input) throws Exception {
        var output = new ByteArrayOutputStream();
        System.setIn(new ByteArrayInputStream(input));
        System.setOut(new PrintStream(output, true, StandardCharsets.UTF_8));

        // A tool that exits is parked for good. An exception would run handlers that a real exit never reaches.
        var outcome = new CompletableFuture<Outcome>();
        Exit.Procedure exit = (status, message) -> {
            outcome.complete(new Outcome(status, output.toByteArray()));
            new CompletableFuture<Void>().join();
        };
        Exit.setExitProcedure(exit);
        Exit.setHaltProcedure(exit);

        var main = tool.getMethod("main", String[].class);
        new Thread(() -> {
            int status = 0;
            try {
                main.invoke(null, (Object) arguments);
            } catch (InvocationTargetException | IllegalAccessException uncaught) {
                uncaught.printStackTrace();
                status = 1;
            }
            outcome.complete(new Outcome(status, output.toByteArray()));
        }).start();
        return outcome.get();
    }
}
