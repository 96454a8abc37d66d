import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import example.Envelope;
import java.nio.ByteBuffer;
import java.security.GeneralSecurityException;
import java.util.ArrayList;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.generic.GenericRecordBuilder;

/** Opens a JSON array of payloads from standard input, and prints a line for each. */
public class OpenVectors {
  public static void main(String[] args) throws Exception {
    for (JsonNode vector : new ObjectMapper().readTree(System.in)) {
      var layers = new ArrayList<GenericRecord>();
      for (JsonNode layer : vector.get("layers")) {
        layers.add(
            new GenericRecordBuilder(Envelope.LAYER)
                .set("codec", layer.get("codec").asText())
                .set("key_id", layer.get("key_id").asText())
                .build());
      }
      var payload =
          new GenericRecordBuilder(Envelope.PAYLOAD)
              .set("data", ByteBuffer.wrap(vector.get("data").binaryValue()))
              .set("layers", layers);
      try {
        System.out.write(new Envelope().open(payload.build()));
        System.out.println();
      } catch (GeneralSecurityException error) {
        System.out.println("refused");
      }
    }
  }
}
