package example;

import java.io.IOException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.avro.generic.GenericRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The topics of the domain that HEADRACE_BROKERS and HEADRACE_DOMAIN name. */
final class Domain implements AutoCloseable {
  static final String NAME = System.getenv().getOrDefault("HEADRACE_DOMAIN", "polyglot");
  private static final String BROKERS =
      System.getenv().getOrDefault("HEADRACE_BROKERS", "127.0.0.1:9092");

  // The defaults are what the inbox wants: acks=all, idempotence, and murmur2 of the key.
  private final KafkaProducer<String, byte[]> producer =
      new KafkaProducer<>(
          Map.of("bootstrap.servers", BROKERS, "max.request.size", 5 << 20),
          new StringSerializer(),
          new ByteArraySerializer());

  /** Returns once Kafka has the command. */
  void send(GenericRecord command) throws IOException, ExecutionException, InterruptedException {
    String key = command.get("workflow_id").toString();
    producer.send(new ProducerRecord<>(NAME + ".commands", key, Avro.encode(command))).get();
  }

  KafkaConsumer<String, byte[]> consumer(Map<String, Object> settings) {
    var all = new HashMap<>(settings);
    all.put("bootstrap.servers", BROKERS);
    all.put("enable.auto.commit", false);
    all.put("allow.auto.create.topics", false);
    return new KafkaConsumer<>(all, new StringDeserializer(), new ByteArrayDeserializer());
  }

  /** Makes the consumer hear all that is written to these partitions from now on. */
  static void listen(KafkaConsumer<?, ?> consumer, List<TopicPartition> partitions) {
    consumer.assign(partitions);
    consumer.endOffsets(partitions).forEach(consumer::seek);
  }

  static List<TopicPartition> partitions(KafkaConsumer<?, ?> consumer, String suffix) {
    String topic = NAME + "." + suffix;
    var found = consumer.partitionsFor(topic);
    if (found.isEmpty()) {
      throw new IllegalStateException("There is no topic " + topic + ". Run `headrace init`.");
    }
    return found.stream().map(each -> new TopicPartition(topic, each.partition())).toList();
  }

  @Override
  public void close() {
    producer.close();
  }
}
