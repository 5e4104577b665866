package split;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.Pipeline;
import redis.clients.jedis.Response;

/** Writes rows in pipelined batches that keep only the last change to each key. Not thread-safe. */
public final class RedisRows implements AutoCloseable {
  private static final int BATCH_BYTES = 1 << 20;

  private final Jedis redis;
  private final Pipeline pipeline;
  private final Map<ByteBuffer, Output> batch = new HashMap<>();
  private final List<Response<?>> replies = new ArrayList<>();
  private int bytes;

  public RedisRows(Settings settings) {
    redis = settings.openRedis();
    pipeline = redis.pipelined();
  }

  public void write(Output row) {
    batch.put(ByteBuffer.wrap(row.key), row);
    bytes += row.key.length + (row.value == null ? 0 : row.value.length);
    if (bytes >= BATCH_BYTES) {
      send();
    }
  }

  /** Returns once Redis has confirmed every row. Offsets may be committed only after flush returns. */
  public void flush() {
    send();
    pipeline.sync();
    replies.forEach(Response::get);
    replies.clear();
  }

  private void send() {
    List<byte[]> pairs = new ArrayList<>(2 * batch.size()), deleted = new ArrayList<>();
    for (Output row : batch.values()) {
      if (row.value == null) {
        deleted.add(row.key);
      } else {
        pairs.add(row.key);
        pairs.add(row.value);
      }
    }
    if (!pairs.isEmpty()) {
      replies.add(pipeline.mset(pairs.toArray(byte[][]::new)));
    }
    if (!deleted.isEmpty()) {
      replies.add(pipeline.del(deleted.toArray(byte[][]::new)));
    }
    batch.clear();
    bytes = 0;
  }

  @Override
  public void close() {
    redis.close();
  }
}
