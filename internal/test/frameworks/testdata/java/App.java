import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.stream.IntStream;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/** What the Java applications share. The package's doc.go describes how the tests talk to them. */
abstract class App {
    static final int PORT = Integer.parseInt(System.getenv("REDIS_PORT"));

    /** Stores the item with this number, to live for so many seconds. */
    abstract void save(int number, int seconds);

    /** Counts the items from first up to end that the framework finds by its index. */
    abstract long found(int first, int end);

    static LettuceConnectionFactory connect() {
        var connections = new LettuceConnectionFactory("127.0.0.1", PORT);
        connections.start();
        return connections;
    }

    /** Answers each line of input. */
    final void answer() throws IOException {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String[] words = line.split(" ");
            int[] numbers = Arrays.stream(words).skip(1).mapToInt(Integer::parseInt).toArray();
            switch (words[0]) {
                case "save" -> {
                    IntStream.range(numbers[0], numbers[1]).forEach(number -> save(number, numbers[2]));
                    System.out.println("= ");
                }
                case "found" -> System.out.println("= " + found(numbers[0], numbers[1]));
                default -> throw new IllegalArgumentException(line);
            }
        }
    }
}
