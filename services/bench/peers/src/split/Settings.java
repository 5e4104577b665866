package split;

import java.io.IOException;
import java.io.Reader;
import java.io.Serializable;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import redis.clients.jedis.Jedis;

/** The job that the benchmark gives a peer. Output topics start with prefix, and state goes in dir. */
public record Settings(
    String job, String broker, String redis, String source, int partitions, String prefix,
    int outputs, String group, long intervalMs, String dir) implements Serializable {

  static Settings load(Path file) throws IOException {
    Properties p = new Properties();
    try (Reader text = Files.newBufferedReader(file)) {
      p.load(text);
    }
    return new Settings(
        p.getProperty("job"), p.getProperty("broker"), p.getProperty("redis"), p.getProperty("source"),
        Integer.parseInt(p.getProperty("partitions")), p.getProperty("prefix"),
        Integer.parseInt(p.getProperty("outputs")), p.getProperty("group"),
        Long.parseLong(p.getProperty("interval.ms")), p.getProperty("dir"));
  }

  /** One thread for each core, but no more threads than partitions. */
  public int threads() {
    return Math.min(partitions, Runtime.getRuntime().availableProcessors());
  }

  public Jedis openRedis() {
    // Longer than the benchmark ever freezes a peer.
    return new Jedis(URI.create(redis), 600_000);
  }

  /** Each thread needs its own splitter. */
  public Splitter newSplitter() {
    return job.equals("log") ? new LogSplit(prefix) : new DatabaseSplit(prefix, openRedis());
  }

  public Map<String, Object> producer() {
    // Use large record batches. But a buffer for every output topic must fit in half of buffer.memory.
    int batch = Math.max(16 << 10, Math.min(256 << 10, (16 << 20) / outputs));
    return new HashMap<>(Map.of(
        "bootstrap.servers", broker,
        "acks", "all",
        "compression.type", "snappy",
        "batch.size", "" + batch,
        "linger.ms", outputs > 100 ? "100" : "20",
        "max.request.size", "" + (4 << 20),
        "send.buffer.bytes", "-1",
        "enable.metrics.push", "false"));
  }

  public Map<String, Object> consumer() {
    return new HashMap<>(Map.of(
        "bootstrap.servers", broker,
        "auto.offset.reset", "earliest",
        "max.poll.records", "2000",
        // The default of 50 MB only adds to the heap.
        "fetch.max.bytes", "" + (8 << 20),
        "receive.buffer.bytes", "-1",
        "enable.metrics.push", "false"));
  }
}
