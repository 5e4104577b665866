package main

import (
	"log"
	"os/exec"
	"path/filepath"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// harness holds what lasts for the whole benchmark: the Kafka and Redis servers, and the peers' JVMs.
type harness struct {
	options
	t *standaloneTB
	// kafka is the single broker, which all workloads use that are not replicated.
	kafka *testbed.Cluster
	redis *testbed.Server
	// dir is a temporary folder for the copy's binary and the peers' settings and state.
	dir  string
	jvms map[string]*jvm
	// handled counts the records that each system has handled since its JVM started. The key is
	// the system's name and the job.
	handled map[[2]string]int
	// failedParts names the parts of the benchmark that failed.
	failedParts []string
}

func newHarness(t *standaloneTB, o options) *harness {
	h := &harness{options: o, t: t, dir: t.TempDir(), jvms: map[string]*jvm{}, handled: map[[2]string]int{}}
	log.Print("building, and starting Kafka and Redis")
	testbed.Binary(t)
	h.runTool("go", "build", "-o", h.dir, "./copy")
	h.kafka, h.redis = startKafka(t, 1, 0), testbed.StartRedis(t)
	return h
}

// sourceDir returns this program's source folder.
func (h *harness) sourceDir() string { return filepath.Join(testbed.Root(h.t), "services", "bench") }

// runTool runs a program in sourceDir, and returns the program's output.
func (h *harness) runTool(name string, args ...string) string {
	cmd := exec.Command(name, args...)
	cmd.Dir = h.sourceDir()
	out, err := cmd.CombinedOutput()
	if err != nil {
		h.t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}
