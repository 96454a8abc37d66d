package example;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.Map;

/** Serves the activity `price` on the queue `java`. */
public final class Pricing {
  record Quote(String city, long cents) {}

  static Quote price(JsonNode parcel) throws Worker.Failure {
    long grams = parcel.get("grams").asLong();
    if (grams > 30_000) {
      throw new Worker.Failure("A parcel of " + grams + " g is too heavy.");
    }
    return new Quote(parcel.get("city").asText(), 400 + grams / 10);
  }

  public static void main(String[] args) throws Exception {
    Worker.serve("java", Map.of("price", Pricing::price));
  }
}
