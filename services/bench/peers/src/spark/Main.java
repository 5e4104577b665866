package spark;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Iterator;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.streaming.Durations;
import org.apache.spark.streaming.api.java.JavaStreamingContext;
import org.apache.spark.streaming.kafka010.ConsumerStrategies;
import org.apache.spark.streaming.kafka010.ConsumerStrategy;
import org.apache.spark.streaming.kafka010.HasOffsetRanges;
import org.apache.spark.streaming.kafka010.KafkaUtils;
import org.apache.spark.streaming.kafka010.LocationStrategies;
import org.apache.spark.streaming.kafka010.OffsetRange;
import redis.clients.jedis.Jedis;
import split.Host;
import split.Output;
import split.RedisRows;
import split.Settings;
import split.Splitter;

/** The benchmark's job on Spark Streaming: at least once, with offsets saved to Redis after each micro-batch. */
public final class Main {
  /** An executor's tasks share a producer for each job. */
  private static final Map<Settings, KafkaProducer<byte[], byte[]>> PRODUCERS = new ConcurrentHashMap<>();

  private Main() {}

  public static void main(String[] args) {
    SparkConf conf = new SparkConf().setAppName("split").setMaster("local[*]")
        .set("spark.log.level", "WARN")
        .set("spark.ui.enabled", "false")
        .set("spark.driver.host", "127.0.0.1")
        .set("spark.locality.wait", "0")
        // The default of 64 would open a consumer for each task of a topic with more partitions.
        .set("spark.streaming.kafka.consumer.cache.maxCapacity", "512")
        // Longer than the benchmark ever freezes a peer.
        .set("spark.network.timeout", "600s");
    JavaSparkContext spark = new JavaSparkContext(conf);
    Host.run(args[0], settings -> start(spark, settings));
  }

  private static AutoCloseable start(JavaSparkContext spark, Settings settings) {
    JavaStreamingContext streaming = new JavaStreamingContext(spark, Durations.milliseconds(settings.intervalMs()));
    KafkaUtils.createDirectStream(streaming, LocationStrategies.PreferConsistent(), resume(settings))
        .foreachRDD((JavaRDD<ConsumerRecord<byte[], byte[]>> batch) -> process(settings, batch));
    streaming.start();
    return () -> {
      streaming.stop(false);
      PRODUCERS.values().forEach(KafkaProducer::close);
      PRODUCERS.clear();
    };
  }

  private static String offsetsKey(Settings settings) {
    return "offsets:" + settings.source() + ":" + settings.group();
  }

  /** Assigns the partitions, so that a restart does not wait for a group rebalance. */
  private static ConsumerStrategy<byte[], byte[]> resume(Settings settings) {
    Map<TopicPartition, Long> offsets = new HashMap<>();
    try (Jedis redis = settings.openRedis()) {
      Map<String, String> saved = redis.hgetAll(offsetsKey(settings));
      for (int i = 0; i < settings.partitions(); i++) {
        offsets.put(new TopicPartition(settings.source(), i), Long.valueOf(saved.getOrDefault("" + i, "0")));
      }
    }
    Map<String, Object> config = settings.consumer();
    config.putAll(Map.of(
        "group.id", settings.group(),
        "enable.auto.commit", "false",
        // Spark takes only an Integer, and replaces -1 (the system's choice) with 64 KiB.
        "receive.buffer.bytes", 1 << 20,
        "key.deserializer", ByteArrayDeserializer.class,
        "value.deserializer", ByteArrayDeserializer.class));
    return ConsumerStrategies.Assign(new ArrayList<>(offsets.keySet()), config, offsets);
  }

  private static void process(Settings settings, JavaRDD<ConsumerRecord<byte[], byte[]>> batch) {
    OffsetRange[] ranges = ((HasOffsetRanges) batch.rdd()).offsetRanges();
    if (Arrays.stream(ranges).allMatch(range -> range.count() == 0)) {
      return;
    }
    batch.foreachPartition(records -> write(settings, records));
    Map<String, String> offsets = new HashMap<>();
    for (OffsetRange range : ranges) {
      offsets.put("" + range.partition(), "" + range.untilOffset());
    }
    try (Jedis redis = settings.openRedis()) {
      redis.hset(offsetsKey(settings), offsets);
    }
  }

  private static void write(Settings settings, Iterator<ConsumerRecord<byte[], byte[]>> records) throws IOException {
    KafkaProducer<byte[], byte[]> producer = PRODUCERS.computeIfAbsent(
        settings, s -> new KafkaProducer<>(s.producer(), new ByteArraySerializer(), new ByteArraySerializer()));
    try (Splitter splitter = settings.newSplitter(); RedisRows rows = new RedisRows(settings)) {
      while (records.hasNext()) {
        splitter.split(records.next().value(), output -> send(output, producer, rows));
      }
      rows.flush();
      producer.flush();
    }
  }

  private static void send(Output output, KafkaProducer<byte[], byte[]> producer, RedisRows rows) {
    if (output.forRedis()) {
      rows.write(output);
    } else {
      producer.send(output.toRecord());
    }
  }
}
