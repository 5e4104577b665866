package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/shunt-cdc/shunt/services/bench/report"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// jvmOptions are chosen for throughput, not for memory: the parallel collector, with a large young generation.
var jvmOptions = []string{"-XX:+UseParallelGC", "-Xmn384m", "-Xms1g", "-Xmx1536m", "-XX:+ExitOnOutOfMemoryError"}

// jvm is a peer's process. The same process runs the job of one scenario after another: see Host.java.
type jvm struct {
	*testbed.Process
	// settings is the path of the file that describes the current job.
	settings  string
	classPath string
}

// buildPeer compiles a peer if its sources changed since the last build, and prepares the peer's process.
func (h *harness) buildPeer(name string) {
	peers := filepath.Join(h.sourceDir(), "peers")
	target := filepath.Join(peers, "target", name)
	listing := filepath.Join(target, "classpath")
	if _, err := os.Stat(listing); err != nil || h.runTool("find", "peers/pom.xml", "peers/src", "-newer", listing) != "" {
		log.Printf("building the %s peer", name)
		h.t.check(os.RemoveAll(target))
		h.runTool("mvn", "-B", "-q", "-f", peers, "-P"+name, "compile", "dependency:build-classpath")
	}
	jars, err := os.ReadFile(listing)
	h.t.check(err)
	j := &jvm{settings: filepath.Join(h.dir, name+".properties"), classPath: filepath.Join(target, "classes") + ":" + string(jars)}
	args := slices.Concat(jvmOptions, []string{"-Djava.io.tmpdir=" + h.dir, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.log.redis=error"})
	// Spark and Flink ask for these, because they use the JDK's internals.
	for _, pkg := range []string{"java.lang", "java.lang.invoke", "java.net", "java.nio", "java.util", "java.util.concurrent", "sun.nio.ch"} {
		args = append(args, "--add-opens=java.base/"+pkg+"=ALL-UNNAMED")
	}
	j.Process = testbed.NewProcess(h.t, name, "java", append(args, "-cp", j.classPath, name+".Main", j.settings)...)
	j.Env = []string{"SPARK_LOCAL_IP=127.0.0.1"}
	h.jvms[name] = j
}

func (s *scenario) startPeer(sys *system) {
	j := s.harness.jvms[sys.name]
	dir, err := os.MkdirTemp(s.harness.dir, sys.name)
	s.t.check(err)
	s.t.check(os.WriteFile(j.settings, []byte(strings.Join([]string{
		"job=" + s.workload.Job, "broker=" + s.kafka.Brokers[0], "redis=" + s.env.RedisURL, "dir=" + dir,
		"source=" + sys.source.topic, fmt.Sprint("partitions=", s.workload.Partitions),
		"prefix=" + s.env.Name, fmt.Sprint("outputs=", len(s.outputs)),
		"group=" + s.group(sys.name), fmt.Sprint("interval.ms=", sys.interval.Milliseconds()),
	}, "\n")), 0o600))
	if j.Running() {
		j.Resume()
		j.Signal(syscall.SIGHUP)
	} else {
		s.harness.resetWarmUp(sys.name)
		j.Start()
	}
	sys.processes, sys.committed = []*testbed.Process{j.Process}, s.committedInKafka(sys)
	if sys.name == report.Spark {
		sys.committed = s.committedInRedis(sys)
	}
}

// stopPeers ends the peers' jobs. After a failure the state of the JVMs is unknown, so it kills them.
func (s *scenario) stopPeers() {
	var stopping []*jvm
	for _, sys := range s.systems {
		if j := s.harness.jvms[sys.name]; j != nil && j.Running() && s.t.failed {
			j.Kill()
		} else if j != nil && j.Running() {
			j.Resume()
			j.Signal(syscall.SIGHUP)
			stopping = append(stopping, j)
		}
	}
	for _, j := range stopping {
		if j.awaitJobStop(s.group(j.Name)) {
			j.Pause()
		} else {
			log.Printf("%s does not stop, so it gets a new JVM and another warm-up", j.Name)
			j.Kill()
			s.harness.resetWarmUp(j.Name)
		}
	}
}

// awaitJobStop reports whether the group's job stops within 20 s. Kafka Streams sometimes never closes.
func (j *jvm) awaitJobStop(group string) bool {
	for deadline := time.Now().Add(20 * time.Second); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if strings.Contains(j.Log(), "job stopped: "+group) {
			return true
		}
	}
	return false
}

// committedInKafka returns the committed function for a system that commits its offsets to Kafka.
func (s *scenario) committedInKafka(sys *system) func() int64 {
	return func() (sum int64) {
		// The error can be ignored. Either the group does not exist yet, or awaitCommitted will
		// report the system as stuck.
		offsets, _ := s.env.Admin.FetchOffsets(s.t.Context(), s.group(sys.name))
		offsets.Each(func(o kadm.OffsetResponse) { sum += max(o.At, 0) })
		return sum
	}
}
