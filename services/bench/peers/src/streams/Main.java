package streams;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.Serializer;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.processor.TopicNameExtractor;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.ProcessorSupplier;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.processor.internals.DefaultKafkaClientSupplier;
import split.Host;
import split.Output;
import split.RedisRows;
import split.Settings;
import split.Splitter;

/** The benchmark's job on Kafka Streams, with exactly_once_v2. */
public final class Main {
  private final Settings settings;
  // A stream thread's tasks share these, so that many partitions don't lead to small writes to Redis.
  private final ThreadLocal<Splitter> splitter;
  private final ThreadLocal<RedisRows> rows;

  private Main(Settings settings) {
    this.settings = settings;
    splitter = ThreadLocal.withInitial(settings::newSplitter);
    rows = ThreadLocal.withInitial(() -> new RedisRows(settings));
  }

  public static void main(String[] args) {
    Host.run(args[0], settings -> new Main(settings).start());
  }

  private KafkaStreams start() {
    ProcessorSupplier<byte[], byte[], byte[], Output> split = Split::new;
    TopicNameExtractor<byte[], Output> topic = (key, output, context) -> output.topic;
    Serializer<Output> value = (name, output) -> output.value;
    Topology topology = new Topology()
        .addSource("source", new ByteArrayDeserializer(), new ByteArrayDeserializer(), settings.source())
        .addProcessor("split", split, "source")
        .addSink("facts", topic, new ByteArraySerializer(), value, "split");
    KafkaStreams streams = new KafkaStreams(topology, config(), new Clients());
    streams.setUncaughtExceptionHandler(cause -> {
      Host.fail(cause);
      return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
    });
    streams.start();
    return streams;
  }

  private StreamsConfig config() {
    Map<String, Object> config = settings.consumer();
    config.putAll(settings.producer());
    config.putAll(Map.of(
        "application.id", settings.group(),
        "processing.guarantee", "exactly_once_v2",
        "commit.interval.ms", settings.intervalMs(),
        "num.stream.threads", settings.threads(),
        "state.dir", settings.dir(),
        "buffered.records.per.partition", 10_000,
        // A static member restarts without waiting for its old session to end.
        "group.instance.id", "only",
        "session.timeout.ms", 600_000,
        "max.poll.interval.ms", 600_000));
    return new StreamsConfig(config);
  }

  private final class Split extends ContextualProcessor<byte[], byte[], byte[], Output> {
    @Override
    public void process(Record<byte[], byte[]> record) {
      try {
        splitter.get().split(record.value(), output -> {
          if (output.forRedis()) {
            rows.get().write(output);
          } else {
            context().forward(new Record<>(output.key, output, record.timestamp()));
          }
        });
      } catch (IOException e) {
        throw new UncheckedIOException(e);
      }
    }
  }

  private final class Clients extends DefaultKafkaClientSupplier {
    @Override
    public Producer<byte[], byte[]> getProducer(Map<String, Object> given) {
      // A job without stores gets a new transactional id at each start, and would then wait for
      // its old transaction to time out. The id ends with the thread's number.
      Map<String, Object> config = new HashMap<>(given);
      String id = (String) config.get("transactional.id");
      config.put("transactional.id", settings.group() + id.substring(id.lastIndexOf('-')));
      return new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer()) {
        // Streams has no other hook before a commit, and calls this on the stream thread.
        @Override
        public void sendOffsetsToTransaction(
            Map<TopicPartition, OffsetAndMetadata> offsets, ConsumerGroupMetadata group) {
          rows.get().flush();
          super.sendOffsetsToTransaction(offsets, group);
        }
      };
    }
  }
}
