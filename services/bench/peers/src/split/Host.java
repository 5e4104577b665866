package split;

import java.nio.file.Path;
import java.util.concurrent.Semaphore;
import sun.misc.Signal;

/**
 * Runs one job after another in the same JVM, so that the JIT's compiled code is kept. One SIGHUP
 * stops the job. The next SIGHUP starts the job that the settings file then describes.
 */
public final class Host {
  /** Starts a job, and returns a handle whose close() stops the job. */
  public interface Job {
    AutoCloseable start(Settings settings) throws Exception;
  }

  private Host() {}

  public static void run(String file, Job job) {
    Semaphore hangUps = new Semaphore(0);
    Signal.handle(new Signal("HUP"), signal -> hangUps.release());
    try {
      while (true) {
        Settings settings = Settings.load(Path.of(file));
        try (AutoCloseable running = job.start(settings)) {
          hangUps.acquire();
        }
        System.out.println("job stopped: " + settings.group());
        hangUps.acquire();
      }
    } catch (Throwable e) {
      fail(e);
    }
  }

  /** Ends the JVM, which the framework's threads would otherwise keep alive. */
  public static void fail(Throwable cause) {
    cause.printStackTrace();
    Runtime.getRuntime().halt(1);
  }
}
