package main

import (
	"debug/buildinfo"
	"fmt"
	"regexp"
	"runtime"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/shunt-cdc/shunt/services/bench/report"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// describeSetup returns the hardware, and the version of everything that runs.
func (h *harness) describeSetup() map[string]string {
	proc, err := procfs.NewDefaultFS()
	h.t.check(err)
	cpus, err := proc.CPUInfo()
	h.t.check(err)
	memory, err := proc.Meminfo()
	h.t.check(err)
	broker, err := proc.Proc(h.kafka.Nodes[0].PID())
	h.t.check(err)
	brokerFiles, err := broker.FileDescriptorTargets()
	h.t.check(err)
	build, err := buildinfo.ReadFile(testbed.Binary(h.t))
	h.t.check(err)

	notes := map[string]string{
		"Hardware": fmt.Sprintf("%d cores of %s, %.0f GiB, Linux on %s",
			runtime.NumCPU(), cpus[0].ModelName, float64(*memory.MemTotal)/(1<<20), runtime.GOARCH),
		"Servers": fmt.Sprintf("Apache Kafka %s, Redis %s",
			jarVersion("kafka-clients", strings.Join(brokerFiles, ":")), firstSubmatch(`Redis version=([\d.]+)`, h.redis.Log())),
		"Java": firstSubmatch(`(.*Runtime.*)`, h.runTool("java", "-version")),
		"Shunt": fmt.Sprintf("%s, %s, franz-go %s",
			firstSubmatch(`version (\S+)`, testbed.RunShunt(h.t, "--version").Stdout), build.GoVersion, firstSubmatch(`franz-go\t(\S+)`, build.String())),
	}
	for name, j := range h.jvms {
		jar := map[string]string{report.Streams: "kafka-streams", report.Flink: "flink-runtime", report.Spark: "spark-streaming_2.13"}[name]
		notes[report.Titles[name]] = fmt.Sprintf("%s, Kafka client %s, Jackson %s, Jedis %s", jarVersion(jar, j.classPath),
			jarVersion("kafka-clients", j.classPath), jarVersion("jackson-core", j.classPath), jarVersion("jedis", j.classPath))
	}
	return notes
}

func jarVersion(name, paths string) string { return firstSubmatch("/"+name+`-(\d[^/:]*)\.jar`, paths) }

// firstSubmatch returns the text of the pattern's first group, or "unknown" if the pattern does not match.
func firstSubmatch(pattern, text string) string {
	if match := regexp.MustCompile(pattern).FindStringSubmatch(text); match != nil {
		return match[1]
	}
	return "unknown"
}
