package split;

import com.fasterxml.jackson.core.JsonFactory;
import java.io.IOException;
import java.util.function.Consumer;

/** Turns a source record into its outputs. It builds no tree, and copies values as bytes. */
public interface Splitter extends AutoCloseable {
  JsonFactory JSON = new JsonFactory();

  void split(byte[] message, Consumer<Output> out) throws IOException;

  @Override
  default void close() {}
}
