import static org.springframework.session.FindByIndexNameSessionRepository.PRINCIPAL_NAME_INDEX_NAME;

import java.io.IOException;
import java.time.Duration;
import org.springframework.data.redis.core.RedisTemplate;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.session.data.redis.RedisIndexedSessionRepository;

/** An application on Spring Session, in which one user logs in again and again. */
final class SpringSessionApp extends App {
    private static final String USER = "monitoring";

    private final RedisIndexedSessionRepository sessions;

    private SpringSessionApp() {
        // These are the serializers that @EnableRedisIndexedHttpSession sets up.
        var template = new RedisTemplate<String, Object>();
        template.setKeySerializer(RedisSerializer.string());
        template.setHashKeySerializer(RedisSerializer.string());
        template.setConnectionFactory(connect());
        template.afterPropertiesSet();
        sessions = new RedisIndexedSessionRepository(template);
    }

    @Override
    void save(int number, int seconds) {
        var session = sessions.createSession();
        session.setMaxInactiveInterval(Duration.ofSeconds(seconds));
        session.setAttribute(PRINCIPAL_NAME_INDEX_NAME, USER);
        session.setAttribute("number", number);
        sessions.save(session);
    }

    @Override
    long found(int first, int end) {
        return sessions.findByPrincipalName(USER).values().stream()
                .mapToInt(session -> session.<Integer>getRequiredAttribute("number"))
                .filter(number -> first <= number && number < end)
                .distinct()
                .count();
    }

    public static void main(String[] args) throws IOException {
        new SpringSessionApp().answer();
    }
}
