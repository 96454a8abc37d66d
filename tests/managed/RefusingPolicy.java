import java.util.List;
import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses some settings, as hosted services do. The domain's name says which. */
public class RefusingPolicy implements CreateTopicPolicy {
    private static final Map<String, List<String>> REFUSED = Map.of(
        "picky", List.of("unclean.leader.election.enable", "segment.ms", "max.message.bytes"),
        "forgetful", List.of("retention.ms"),
        "unsynced", List.of("min.insync.replicas"));

    public void validate(RequestMetadata request) {
        for (String name : REFUSED.getOrDefault(request.topic().split("\\.")[0], List.of())) {
            if (request.configs().containsKey(name)) {
                throw new PolicyViolationException(name + " cannot be set");
            }
        }
    }

    public void configure(Map<String, ?> configs) {}

    public void close() {}
}
