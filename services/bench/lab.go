package main

import (
	"log"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// lab is what lasts for the whole benchmark: the servers, and the peers' JVMs.
type lab struct {
	options
	t            *scope
	broker       string
	kafka, redis *testbed.Server
	// dir holds what is built and written for the contestants.
	dir  string
	jvms map[string]*jvm
	// warm counts the records that each contestant has handled since its JVM started, by job.
	warm map[[2]string]int
	// failed names the parts that did.
	failed []string
}

func newLab(t *scope, o options) *lab {
	l := &lab{options: o, t: t, dir: t.TempDir(), jvms: map[string]*jvm{}, warm: map[[2]string]int{}}
	log.Print("building, and starting Kafka and Redis")
	testbed.Binary(t)
	l.run("go", "build", "-o", l.dir, "./copy")
	cluster := testbed.StartKafka(t, testbed.KafkaOptions{Fast: true, Properties: []string{
		// The broker's clock then tells when each output came, and nobody has to watch for it.
		"log.message.timestamp.type=LogAppendTime",
		// So that deleting one stage's topics doesn't fall into the next one's runs.
		"log.segment.delete.delay.ms=0",
	}})
	l.broker, l.kafka, l.redis = cluster.Brokers[0], cluster.Nodes[0], testbed.StartRedis(t)
	return l
}

// home is this program's source folder.
func (l *lab) home() string { return filepath.Join(testbed.Root(l.t), "services", "bench") }

// run runs a tool in home, and returns what it printed.
func (l *lab) run(name string, args ...string) string {
	cmd := exec.Command(name, args...)
	cmd.Dir = l.home()
	out, err := cmd.CombinedOutput()
	if err != nil {
		l.t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

// cpu returns the user and system time of a running process, in seconds. It
// reads the process's clock, since /proc counts in steps of 10 ms.
func cpu(t *scope, p *testbed.Process) float64 {
	var now unix.Timespec
	// The clock's id is what clock_getcpuclockid(3) computes on Linux.
	if err := unix.ClockGettime(int32(^p.PID()<<3|2), &now); err != nil {
		t.Fatalf("reading the CPU time of %s: %v", p.Name, err)
	}
	return time.Duration(now.Nano()).Seconds()
}

// meter returns a function that gives the CPU seconds that each process has taken since.
func meter(t *scope, processes ...*testbed.Process) func() []float64 {
	read := func(since []float64) []float64 {
		now := make([]float64, len(processes))
		for i, p := range processes {
			now[i] = cpu(t, p) - since[i]
		}
		return now
	}
	start := read(make([]float64, len(processes)))
	return func() []float64 { return read(start) }
}

func total(values []float64) (sum float64) {
	for _, v := range values {
		sum += v
	}
	return sum
}
