package example;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.PrintStream;
import java.time.Duration;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import org.apache.avro.generic.GenericRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;

/** Starts a workflow with an encrypted input, and prints its result from the status topic. */
public final class Execute {
  private static final Set<String> GOING_ON = Set.of("running", "stalled", "paused", "continued");

  public static void main(String[] args) throws Exception {
    if (args.length != 2) {
      System.err.println("Usage: Execute WORKFLOW JSON");
      System.exit(2);
    }
    var envelope = new Envelope();
    String id = "java-" + UUID.randomUUID();
    GenericRecord end;
    try (var domain = new Domain();
        var statuses = domain.consumer(Map.of())) {
      // Listen first: the run may be over before send returns.
      Domain.listen(statuses, Domain.partitions(statuses, "status"));
      domain.send(
          Avro.builder("Start")
              .set("workflow_id", id)
              .set("request_id", id)
              .set("workflow", args[0])
              .set("input", envelope.seal(args[1].getBytes(UTF_8)))
              .build());
      end = awaitEnd(statuses, id);
    }

    var out = new PrintStream(System.out, true, UTF_8);
    if (end.get("result") instanceof GenericRecord result) {
      out.println(new String(envelope.open(result), UTF_8));
      return;
    }
    out.println(end.get("status"));
    if (end.get("error") instanceof GenericRecord error) {
      byte[] details = envelope.open((GenericRecord) error.get("details"));
      out.println(error.get("type") + " " + new String(details, UTF_8));
    }
    System.exit(1);
  }

  private static GenericRecord awaitEnd(KafkaConsumer<String, byte[]> statuses, String id)
      throws IOException {
    while (true) {
      for (var record : statuses.poll(Duration.ofSeconds(1))) {
        if (id.equals(record.key())) {
          GenericRecord change = Avro.decode("StatusRecord", record.value());
          if (!GOING_ON.contains(change.get("status").toString())) {
            return change;
          }
        }
      }
    }
  }
}
