package split;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.function.Consumer;
import redis.clients.jedis.Jedis;

/** Sends Maxwell's facts to DWD_TABLE_OP and its dimensions to DIM:TABLE:id. */
final class DatabaseSplit implements Splitter {
  private static final int INSERT = 0, UPDATE = 1, DELETE = 2, OTHER = -1;
  private static final long REFRESH_MS = 1000;

  private final String prefix;
  private final Jedis redis;
  /** Both maps are keyed by table. They give the topic of each operation, and the prefix of the Redis keys. */
  private final Map<String, List<String>> topics = new HashMap<>();
  private final Map<String, String> keyPrefixes = new HashMap<>();
  private long refreshed;

  DatabaseSplit(String prefix, Jedis redis) {
    this.prefix = prefix;
    this.redis = redis;
  }

  @Override
  public void split(byte[] message, Consumer<Output> out) throws IOException {
    refreshTables();
    String table = null;
    int op = OTHER;
    try (JsonParser json = JSON.createParser(message)) {
      json.nextToken();
      for (String name; (name = json.nextFieldName()) != null; json.skipChildren()) {
        json.nextToken();
        switch (name) {
          case "table" -> table = json.getText();
          case "type" -> op = operation(json.getText());
          case "data" -> {
            // Maxwell writes the table and the type first, and nothing of use after the row.
            emit(table, op, json, message, out);
            return;
          }
          default -> {}
        }
      }
    }
  }

  private static int operation(String type) {
    return switch (type) {
      case "insert", "bootstrap-insert" -> INSERT;
      case "update" -> UPDATE;
      case "delete" -> DELETE;
      default -> OTHER;
    };
  }

  private void emit(String table, int op, JsonParser json, byte[] message, Consumer<Output> out)
      throws IOException {
    List<String> byOp = topics.get(table);
    String keyPrefix = keyPrefixes.get(table);
    if (op == OTHER || byOp == null && keyPrefix == null) {
      return;
    }
    int start = (int) json.currentTokenLocation().getByteOffset();
    String id = null;
    for (String name; (name = json.nextFieldName()) != null; json.skipChildren()) {
      json.nextToken();
      if (id == null && name.equals("id")) {
        id = json.getText();
      }
    }
    byte[] row = Arrays.copyOfRange(message, start, (int) json.currentLocation().getByteOffset());
    if (byOp != null) {
      out.accept(new Output(byOp.get(op), id.getBytes(UTF_8), row));
    }
    if (keyPrefix != null) {
      out.accept(new Output(null, (keyPrefix + id).getBytes(UTF_8), op == DELETE ? null : row));
    }
  }

  private void refreshTables() {
    long now = System.currentTimeMillis();
    if (now - refreshed < REFRESH_MS) {
      return;
    }
    refreshed = now;
    topics.clear();
    keyPrefixes.clear();
    for (String table : redis.smembers("FACT:TABLES")) {
      String topic = prefix + "DWD_" + table.toUpperCase(Locale.ROOT);
      topics.put(table, List.of(topic + "_I", topic + "_U", topic + "_D"));
    }
    for (String table : redis.smembers("DIM:TABLES")) {
      keyPrefixes.put(table, "DIM:" + table.toUpperCase(Locale.ROOT) + ":");
    }
  }

  @Override
  public void close() {
    redis.close();
  }
}
