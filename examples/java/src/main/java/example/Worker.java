package example;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.security.GeneralSecurityException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.ThreadLocalRandom;
import org.apache.avro.AvroRuntimeException;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.generic.GenericRecordBuilder;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.errors.RebalanceInProgressException;

/**
 * Runs the tasks of one queue, one at a time. It asks for a lease before every task, which costs a
 * round trip and is always right. docs/wire-format.md says when a worker may skip that.
 */
public final class Worker {
  /** Runs on a thread of its own, which is interrupted when the attempt should stop. */
  public interface Activity {
    Object run(JsonNode input) throws Exception;
  }

  /** An error that another attempt would not cure. */
  public static final class Failure extends Exception {
    public Failure(String message) {
      super(message);
    }
  }

  private static final long RENEW_MS = 2_500; // A lease lasts 10 s.
  private static final long LOOK_MS = 100;
  private static final int MAX_RESULT_BYTES = 4 << 20;
  private static final int MAX_MESSAGE_LENGTH = 2_000;
  private static final ObjectMapper JSON = new ObjectMapper();

  private final Envelope envelope = new Envelope();
  private final Domain domain;
  private final Map<String, Activity> activities;
  private final KafkaConsumer<String, byte[]> replies;
  private final int replyPartition;
  private volatile boolean stopping;

  /** Serves until SIGTERM or Ctrl-C. */
  public static void serve(String queue, Map<String, Activity> activities) throws Exception {
    Map<String, Object> settings =
        Map.of(
            "group.id", Domain.NAME + ".workers." + queue,
            "auto.offset.reset", "earliest",
            "session.timeout.ms", 6_000,
            "max.poll.records", 1);
    var closed = new CompletableFuture<Void>();
    try (var domain = new Domain();
        var replies = domain.consumer(Map.of());
        var tasks = domain.consumer(settings)) {
      var worker = new Worker(domain, activities, replies);
      Runnable stop =
          () -> {
            worker.stopping = true;
            closed.join();
          };
      Runtime.getRuntime().addShutdownHook(new Thread(stop));
      tasks.subscribe(List.of(Domain.NAME + ".tasks." + queue));
      worker.consume(tasks);
    } finally {
      closed.complete(null);
    }
  }

  private Worker(
      Domain domain, Map<String, Activity> activities, KafkaConsumer<String, byte[]> replies) {
    this.domain = domain;
    this.activities = activities;
    this.replies = replies;
    var partitions = Domain.partitions(replies, "replies");
    var chosen = partitions.get(ThreadLocalRandom.current().nextInt(partitions.size()));
    Domain.listen(replies, List.of(chosen));
    replyPartition = chosen.partition();
  }

  private void consume(KafkaConsumer<String, byte[]> tasks) throws Exception {
    while (!stopping) {
      for (var record : tasks.poll(Duration.ofMillis(LOOK_MS))) {
        GenericRecord task;
        try {
          task = Avro.decode("Task", Objects.requireNonNullElse(record.value(), new byte[0]));
        } catch (IOException | AvroRuntimeException error) {
          System.err.println("Offset " + record.offset() + " is not a task: " + error);
          continue;
        }
        var attempt = new Attempt(task);
        attempt.askForLease();
        if (attempt.lease == null) {
          return; // Stopping. Without a commit, the partition's next owner gets the task.
        }
        if (!attempt.lease.equals("rejected")) {
          domain.send(attempt.perform().build());
        }
        try {
          tasks.commitSync(); // Only now: Kafka has the report.
        } catch (CommitFailedException | RebalanceInProgressException moved) {
          // Whoever reads the task again is refused the lease.
        }
      }
    }
  }

  private final class Attempt {
    private final GenericRecord task;
    private final String holder = replyPartition + ":" + UUID.randomUUID();
    /** The decider's last word: running, cancelled or rejected. */
    private String lease;

    Attempt(GenericRecord task) {
      this.task = task;
    }

    void askForLease() throws Exception {
      long askAt = nowMs();
      while (lease == null && !stopping) {
        if (nowMs() >= askAt) { // A reply may be lost, so ask until one comes.
          sendLease(0);
          askAt = nowMs() + RENEW_MS;
        }
        hear(LOOK_MS);
      }
    }

    /** Returns the attempt's last report. */
    GenericRecordBuilder perform() throws Exception {
      Activity activity = activities.get(task.get("activity").toString());
      if (activity == null) {
        return handBack("The worker has no activity '" + task.get("activity") + "'.", false);
      }
      JsonNode input;
      try {
        input = JSON.readTree(envelope.open((GenericRecord) task.get("input")));
      } catch (Envelope.Unavailable error) {
        return handBack(error.getMessage(), false);
      } catch (GeneralSecurityException | IOException error) {
        return failure(error, false);
      }
      if (unwanted()) {
        return handBack("The attempt was stopped before it began.", false);
      }
      var outcome = new FutureTask<>(() -> JSON.writeValueAsBytes(activity.run(input)));
      supervise(new Thread(outcome));
      try {
        return completion(envelope.seal(outcome.get()));
      } catch (ExecutionException wrapped) {
        Throwable error = wrapped.getCause();
        return stopping && error instanceof InterruptedException
            ? handBack("The worker was stopping.", true)
            : failure(error, !(error instanceof Failure));
      }
    }

    /** Runs the thread to its end, and renews the lease meanwhile. */
    private void supervise(Thread thread) throws Exception {
      long began = nowMs();
      long renewAt = began + RENEW_MS;
      thread.setDaemon(true);
      thread.start();
      for (thread.join(LOOK_MS); thread.isAlive(); thread.join(LOOK_MS)) {
        if (nowMs() >= renewAt) {
          sendLease(nowMs() - began);
          renewAt = nowMs() + RENEW_MS;
        }
        hear(0);
        if (unwanted()) {
          thread.interrupt();
        }
      }
    }

    private boolean unwanted() {
      return stopping || !lease.equals("running");
    }

    private void hear(long waitMs) throws IOException {
      for (var record : replies.poll(Duration.ofMillis(waitMs))) {
        // The router may repeat itself, and an old grant must not undo a later word.
        if (holder.equals(record.key()) && (lease == null || lease.equals("running"))) {
          lease = Avro.decode("Reply", record.value()).get("status").toString();
        }
      }
    }

    private void sendLease(long runningMs) throws Exception {
      domain.send(report("TaskLease").set("holder", holder).set("running_ms", runningMs).build());
    }

    private GenericRecordBuilder completion(GenericRecord result) throws Exception {
      if (((ByteBuffer) result.get("data")).remaining() > MAX_RESULT_BYTES) {
        return failure(new Failure("The result is over the limit of 4 MiB."), false);
      }
      return report("TaskCompleted").set("result", result);
    }

    private GenericRecordBuilder failure(Throwable error, boolean retryable) throws Exception {
      String message = Objects.toString(error.getMessage(), "");
      message = message.substring(0, Math.min(message.length(), MAX_MESSAGE_LENGTH));
      var described =
          new GenericRecordBuilder(Avro.schema("TaskFailed").getField("error").schema())
              .set("type", error.getClass().getSimpleName())
              .set("details", envelope.seal(JSON.writeValueAsBytes(Map.of("message", message))));
      return report("TaskFailed").set("error", described.build()).set("retryable", retryable);
    }

    /** The reason is not sealed, so it must not quote a payload. */
    private GenericRecordBuilder handBack(String reason, boolean begun) {
      return report("TaskReturned").set("reason", reason).set("begun", begun).set("holder", holder);
    }

    private GenericRecordBuilder report(String kind) {
      var report = Avro.builder(kind);
      for (String field : List.of("workflow_id", "run_id", "step", "dispatch")) {
        report.set(field, task.get(field));
      }
      return report;
    }
  }

  private static long nowMs() {
    return System.nanoTime() / 1_000_000;
  }
}
