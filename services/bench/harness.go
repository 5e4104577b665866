package main

import (
	"log"
	"os/exec"
	"path/filepath"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// lab is what lasts for the whole benchmark: the servers, and the peers' JVMs.
type harness struct {
	options
	t            *standaloneTB
	broker       string
	kafka, redis *testbed.Server
	// dir holds what is built and written for the contestants.
	dir  string
	jvms map[string]*jvm
	// handled counts the records that each contestant has handled since its JVM started, by job.
	handled map[[2]string]int
	// failedParts names the parts that did.
	failedParts []string
}

func newHarness(t *standaloneTB, o options) *harness {
	h := &harness{options: o, t: t, dir: t.TempDir(), jvms: map[string]*jvm{}, handled: map[[2]string]int{}}
	log.Print("building, and starting Kafka and Redis")
	testbed.Binary(t)
	h.runTool("go", "build", "-o", h.dir, "./copy")
	cluster := testbed.StartKafka(t, testbed.KafkaOptions{Fast: true, Properties: []string{
		// The broker's clock then tells when each output came, and nobody has to watch for it.
		"log.message.timestamp.type=LogAppendTime",
		// So that deleting one stage's topics doesn't fall into the next one's runs.
		"log.segment.delete.delay.ms=0",
	}})
	h.broker, h.kafka, h.redis = cluster.Brokers[0], cluster.Nodes[0], testbed.StartRedis(t)
	return h
}

// sourceDir is this program's source folder.
func (h *harness) sourceDir() string { return filepath.Join(testbed.Root(h.t), "services", "bench") }

// runTool runs a tool in home, and returns what it printed.
func (h *harness) runTool(name string, args ...string) string {
	cmd := exec.Command(name, args...)
	cmd.Dir = h.sourceDir()
	out, err := cmd.CombinedOutput()
	if err != nil {
		h.t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}
