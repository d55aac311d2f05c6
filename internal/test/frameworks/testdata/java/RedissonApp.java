import java.io.IOException;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.redisson.Redisson;
import org.redisson.api.RBloomFilter;
import org.redisson.api.RMap;
import org.redisson.api.RMapCache;
import org.redisson.config.Config;

/** An application on Redisson, which puts each item into a map, a map whose entries expire, and a Bloom filter. */
final class RedissonApp extends App {
    private final RMap<String, String> prices;
    private final RMapCache<String, String> offers;
    private final RBloomFilter<String> seen;

    private RedissonApp() {
        var config = new Config();
        config.useSingleServer().setAddress("redis://127.0.0.1:" + PORT).setConnectionMinimumIdleSize(1).setTimeout(60_000);
        var redisson = Redisson.create(config);
        prices = redisson.getMap("prices");
        offers = redisson.getMapCache("offers");
        seen = redisson.getBloomFilter("seen");
        seen.tryInit(1_000_000, 0.01);
    }

    @Override
    void save(int number, int seconds) {
        String name = "product " + number;
        prices.put(name, name);
        offers.put(name, name, seconds, TimeUnit.SECONDS, seconds, TimeUnit.SECONDS);
        seen.add(name);
    }

    @Override
    long found(int first, int end) {
        return IntStream.range(first, end)
                .mapToObj(number -> "product " + number)
                .filter(name -> name.equals(prices.get(name)) && name.equals(offers.get(name)) && seen.contains(name))
                .count();
    }

    public static void main(String[] args) throws IOException {
        new RedissonApp().answer();
    }
}
