import java.io.IOException;
import java.util.Objects;
import org.springframework.data.annotation.Id;
import org.springframework.data.redis.core.RedisHash;
import org.springframework.data.redis.core.RedisKeyValueAdapter;
import org.springframework.data.redis.core.RedisKeyValueTemplate;
import org.springframework.data.redis.core.RedisTemplate;
import org.springframework.data.redis.core.TimeToLive;
import org.springframework.data.redis.core.mapping.RedisMappingContext;
import org.springframework.data.redis.repository.support.RedisRepositoryFactory;
import org.springframework.data.repository.ListCrudRepository;

/** An application with a repository of Spring Data Redis, whose entities expire. */
public final class SpringDataApp extends App {
    /** The entity. */
    @RedisHash("carts")
    public record Cart(@Id Integer id, @TimeToLive Long seconds) {}

    /** Its repository. */
    public interface Carts extends ListCrudRepository<Cart, Integer> {}

    private final Carts carts;

    private SpringDataApp() {
        var template = new RedisTemplate<byte[], byte[]>();
        template.setConnectionFactory(connect());
        template.afterPropertiesSet();
        var mapping = new RedisMappingContext();
        var operations = new RedisKeyValueTemplate(new RedisKeyValueAdapter(template, mapping), mapping);
        carts = new RedisRepositoryFactory(operations).getRepository(Carts.class);
    }

    @Override
    void save(int number, int seconds) {
        carts.save(new Cart(number, (long) seconds));
    }

    @Override
    long found(int first, int end) {
        return carts.findAll().stream().filter(Objects::nonNull).filter(cart -> first <= cart.id() && cart.id() < end).count();
    }

    public static void main(String[] args) throws IOException {
        new SpringDataApp().answer();
    }
}
