import example.Worker;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;

/** The example's worker, with activities that take it down each path of the protocol. */
public class TrialWorker {
  public static void main(String[] args) throws Exception {
    var calls = new AtomicInteger();
    Worker.serve(
        "trial",
        Map.of(
            "echo",
            input -> input,
            "flaky",
            input -> {
              if (calls.incrementAndGet() == 1) {
                throw new IllegalStateException("not yet");
              }
              return calls.get();
            },
            "sleep",
            input -> {
              System.out.println("sleeping for " + input);
              try {
                Thread.sleep(input.asLong() * 1000);
              } catch (InterruptedException error) {
                System.out.println("woken from " + input);
                throw error;
              }
              return "rested";
            }));
  }
}
