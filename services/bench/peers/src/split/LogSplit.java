package split;

import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;

/** Flattens an app's log into errors, starts, pages, displays and actions. */
final class LogSplit implements Splitter {
  private static final Shape COMMON = new Shape(
      "mid", "is_new", "uid:user_id", "ar:province_id", "ch:channel", "md:model", "os:operate_system",
      "vc:version_code", "ba:brand");
  private static final Shape TIME = new Shape("ts");
  private static final Shape START = new Shape(
      "entry", "open_ad_id", "loading_time:loading_time_ms", "open_ad_ms", "open_ad_skip_ms");
  private static final Shape PAGE = new Shape(
      "page_id", "last_page_id", "item:page_item", "item_type:page_item_type", "during_time",
      "source_type:sourceType");
  private static final Shape DISPLAY = new Shape(
      "display_type", "item:display_item", "item_type:display_item_type", "order:display_order",
      "pos_id:display_pos_id");
  private static final Shape ACTION = new Shape(
      "action_id", "item:action_item", "item_type:action_item_type", "ts:action_ts");

  private final String errorTopic, startTopic, pageTopic, displayTopic, actionTopic;
  /** Large enough for any output, because a source record has at most 1 MB. */
  private final ByteBuffer text = ByteBuffer.allocate(1100 << 10);

  LogSplit(String prefix) {
    errorTopic = prefix + "DWD_ERROR_LOG_TOPIC";
    startTopic = prefix + "DWD_START_LOG_TOPIC";
    pageTopic = prefix + "DWD_PAGE_LOG_TOPIC";
    displayTopic = prefix + "DWD_PAGE_DISPLAY_TOPIC";
    actionTopic = prefix + "DWD_PAGE_ACTION_TOPIC";
  }

  @Override
  public void split(byte[] message, Consumer<Output> out) throws IOException {
    int[] common = COMMON.noSpans(), time = TIME.noSpans(), start = null, page = null;
    List<int[]> displays = List.of(), actions = List.of();
    try (JsonParser json = JSON.createParser(message)) {
      json.nextToken();
      for (String name; (name = json.nextFieldName()) != null; ) {
        json.nextToken();
        switch (name) {
          case "err" -> {
            out.accept(new Output(errorTopic, null, message));
            return;
          }
          case "common" -> common = COMMON.read(json);
          case "ts" -> Shape.readSpan(json, time, 0);
          case "start" -> start = START.read(json);
          case "page" -> page = PAGE.read(json);
          case "displays" -> displays = DISPLAY.readEach(json);
          case "actions" -> actions = ACTION.readEach(json);
          default -> json.skipChildren();
        }
      }
    }
    // The members that all outputs share are written once, and stay at the start of the buffer.
    COMMON.write(common, message, text.clear());
    TIME.write(time, message, text);
    if (start != null) {
      out.accept(finish(startTopic, START, start, message));
    }
    if (page != null) {
      PAGE.write(page, message, text);
      out.accept(finish(pageTopic, TIME, TIME.noSpans(), message));
      for (int[] display : displays) {
        out.accept(finish(displayTopic, DISPLAY, display, message));
      }
      for (int[] action : actions) {
        out.accept(finish(actionTopic, ACTION, action, message));
      }
    }
  }

  private Output finish(String topic, Shape shape, int[] spans, byte[] message) {
    int shared = text.position();
    shape.write(spans, message, text);
    text.put((byte) '}').put(0, (byte) '{');
    byte[] value = Arrays.copyOf(text.array(), text.position());
    text.position(shared);
    return new Output(topic, null, value);
  }

  /** The members to copy from an object. Spans hold the start and end of each value, or zeros if it is absent. */
  private static final class Shape {
    private final Map<String, Integer> positions = new HashMap<>();
    private final byte[][] labels;

    /** Each member is "name", or "nameInLog:nameInOutput" if the output renames it. */
    Shape(String... members) {
      labels = new byte[members.length][];
      for (int i = 0; i < members.length; i++) {
        String[] names = members[i].split(":");
        positions.put(names[0], i);
        labels[i] = (",\"" + names[names.length - 1] + "\":").getBytes(StandardCharsets.UTF_8);
      }
    }

    int[] noSpans() {
      return new int[2 * labels.length];
    }

    int[] read(JsonParser json) throws IOException {
      int[] spans = noSpans();
      for (String name; (name = json.nextFieldName()) != null; ) {
        json.nextToken();
        Integer position = positions.get(name);
        if (position == null) {
          json.skipChildren();
        } else {
          readSpan(json, spans, position);
        }
      }
      return spans;
    }

    List<int[]> readEach(JsonParser json) throws IOException {
      List<int[]> all = new ArrayList<>();
      while (json.nextToken() == JsonToken.START_OBJECT) {
        all.add(read(json));
      }
      return all;
    }

    static void readSpan(JsonParser json, int[] spans, int position) throws IOException {
      spans[2 * position] = (int) json.currentTokenLocation().getByteOffset();
      json.skipChildren().finishToken();
      spans[2 * position + 1] = (int) json.currentLocation().getByteOffset();
    }

    void write(int[] spans, byte[] message, ByteBuffer text) {
      for (int i = 0; i < labels.length; i++) {
        int start = spans[2 * i], end = spans[2 * i + 1];
        if (end > 0) {
          text.put(labels[i]).put(message, start, end - start);
        }
      }
    }
  }
}
