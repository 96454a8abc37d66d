package example;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.generic.GenericRecordBuilder;
import org.apache.avro.message.BinaryMessageDecoder;
import org.apache.avro.message.BinaryMessageEncoder;

/** Headrace's records in Avro's single-object encoding. */
public final class Avro {
  private static final Map<String, Schema> SCHEMAS = new ConcurrentHashMap<>();

  public static Schema schema(String name) {
    return SCHEMAS.computeIfAbsent(name, Avro::load);
  }

  /** Fields that are not set take the schema's defaults. */
  public static GenericRecordBuilder builder(String name) {
    return new GenericRecordBuilder(schema(name));
  }

  public static byte[] encode(GenericRecord record) throws IOException {
    var encoder = new BinaryMessageEncoder<GenericRecord>(GenericData.get(), record.getSchema());
    return encoder.encode(record).array();
  }

  public static GenericRecord decode(String name, byte[] data) throws IOException {
    return new BinaryMessageDecoder<GenericRecord>(GenericData.get(), schema(name)).decode(data);
  }

  private static Schema load(String name) {
    try (var file = Avro.class.getResourceAsStream("/avsc/" + name + ".avsc")) {
      return new Schema.Parser().parse(file);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }
}
