package flink;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Comparator;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import java.util.Properties;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.connector.sink2.Sink;
import org.apache.flink.api.connector.sink2.SinkWriter;
import org.apache.flink.api.connector.sink2.WriterInitContext;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.lineage.DefaultKafkaDatasetFacet;
import org.apache.flink.connector.kafka.lineage.DefaultKafkaDatasetIdentifier;
import org.apache.flink.connector.kafka.lineage.KafkaDatasetFacet;
import org.apache.flink.connector.kafka.lineage.KafkaDatasetFacetProvider;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.sink.TransactionNamingStrategy;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.streaming.api.datastream.SingleOutputStreamOperator;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.ProcessFunction;
import org.apache.flink.util.Collector;
import org.apache.flink.util.OutputTag;
import org.apache.kafka.clients.producer.ProducerRecord;
import split.Host;
import split.Output;
import split.RedisRows;
import split.Settings;
import split.Splitter;

/**
 * The benchmark's job on Flink. Facts go on the main stream to the exactly-once Kafka sink, and
 * dimensions go on a side output to Redis. The operators form one chain with object reuse, so no
 * record is serialised between them.
 */
public final class Main {
  private static final OutputTag<Output> DIMENSIONS =
      new OutputTag<>("dimensions", TypeInformation.of(Output.class));

  private Main() {}

  public static void main(String[] args) {
    Host.run(args[0], Main::start);
  }

  private static AutoCloseable start(Settings settings) throws Exception {
    StreamExecutionEnvironment env =
        StreamExecutionEnvironment.createLocalEnvironment(settings.threads(), config(settings));
    SingleOutputStreamOperator<Output> facts = env
        .fromSource(source(settings), WatermarkStrategy.noWatermarks(), "source").uid("source")
        .process(new Split(settings));
    facts.sinkTo(kafkaSink(settings)).uid("facts");
    facts.getSideOutput(DIMENSIONS).sinkTo(new RedisSink(settings));
    JobClient job = env.executeAsync(settings.group());
    return () -> {
      job.cancel().get();
      job.getJobExecutionResult().handle((result, cancellation) -> null).get();
    };
  }

  private static Configuration config(Settings settings) throws IOException {
    Path checkpoints = Path.of(settings.dir());
    Map<String, String> config = new HashMap<>(Map.of(
        "execution.checkpointing.interval", settings.intervalMs() + " ms",
        "execution.checkpointing.dir", checkpoints.toUri().toString(),
        "execution.checkpointing.externalized-checkpoint-retention", "RETAIN_ON_CANCELLATION",
        "pipeline.object-reuse", "true",
        // No record crosses the network stack, whose buffers are allocated at the start.
        "taskmanager.memory.network.min", "8 mb",
        "taskmanager.memory.network.max", "8 mb",
        // Longer than the benchmark ever freezes a peer.
        "heartbeat.timeout", "10 min",
        "rest.bind-address", "127.0.0.1",
        "jobmanager.bind-host", "127.0.0.1",
        "taskmanager.bind-host", "127.0.0.1"));
    latest(checkpoints).ifPresent(path -> config.put("execution.state-recovery.path", path.toUri().toString()));
    return Configuration.fromMap(config);
  }

  private static Optional<Path> latest(Path checkpoints) throws IOException {
    try (Stream<Path> files = Files.walk(checkpoints)) {
      return files.filter(file -> file.endsWith("_metadata"))
          .max(Comparator.comparingLong(file -> file.toFile().lastModified()));
    }
  }

  private static KafkaSource<byte[]> source(Settings settings) {
    return KafkaSource.<byte[]>builder()
        .setProperties(properties(settings.consumer()))
        .setTopics(settings.source())
        .setGroupId(settings.group())
        .setValueOnlyDeserializer(new Bytes())
        .build();
  }

  private static KafkaSink<Output> kafkaSink(Settings settings) {
    return KafkaSink.<Output>builder()
        .setKafkaProducerConfig(properties(settings.producer()))
        .setProperty("transaction.timeout.ms", "600000")
        .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
        .setTransactionalIdPrefix(settings.group())
        // The default uses a new transactional id, and so a new producer id, for each checkpoint.
        .setTransactionNamingStrategy(TransactionNamingStrategy.POOLING)
        .setRecordSerializer(new Facts(settings.prefix()))
        .build();
  }

  private static Properties properties(Map<String, Object> map) {
    Properties properties = new Properties();
    properties.putAll(map);
    return properties;
  }

  private static final class Bytes extends AbstractDeserializationSchema<byte[]> {
    @Override
    public byte[] deserialize(byte[] message) {
      return message;
    }
  }

  private record Facts(String prefix) implements KafkaRecordSerializationSchema<Output>, KafkaDatasetFacetProvider {
    @Override
    public ProducerRecord<byte[], byte[]> serialize(Output fact, KafkaSinkContext context, Long time) {
      return fact.toRecord();
    }

    /** With pooled ids, the sink looks in these topics for transactions left open. */
    @Override
    public Optional<KafkaDatasetFacet> getKafkaDatasetFacet() {
      Pattern topics = Pattern.compile(prefix + "DWD_.*");
      return Optional.of(new DefaultKafkaDatasetFacet(DefaultKafkaDatasetIdentifier.ofPattern(topics)));
    }
  }

  private static final class Split extends ProcessFunction<byte[], Output> {
    private final Settings settings;
    private transient Splitter splitter;

    Split(Settings settings) {
      this.settings = settings;
    }

    @Override
    public void open(OpenContext context) {
      splitter = settings.newSplitter();
    }

    @Override
    public void processElement(byte[] message, Context context, Collector<Output> facts) throws IOException {
      splitter.split(message, output -> {
        if (output.forRedis()) {
          context.output(DIMENSIONS, output);
        } else {
          facts.collect(output);
        }
      });
    }

    @Override
    public void close() {
      splitter.close();
    }
  }

  private record RedisSink(Settings settings) implements Sink<Output> {
    @Override
    public SinkWriter<Output> createWriter(WriterInitContext context) {
      return new RedisWriter(new RedisRows(settings));
    }
  }

  private record RedisWriter(RedisRows rows) implements SinkWriter<Output> {
    @Override
    public void write(Output row, Context context) {
      rows.write(row);
    }

    /** Flink calls this before each checkpoint. */
    @Override
    public void flush(boolean endOfInput) {
      rows.flush();
    }

    @Override
    public void close() {
      rows.close();
    }
  }
}
