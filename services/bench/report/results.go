// Package report keeps the benchmark's results in a file, and renders them.
package report

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
)

// The systems under test. Flags and the results file call a system a "contestant".
const (
	// Run is Shunt in one process, as `shunt run` starts it. Services is Shunt in four processes.
	Run      = "run"
	Services = "services"
	Copy     = "copy"
	Streams  = "streams"
	Flink    = "flink"
	Spark    = "spark"
)

var (
	// Shunts are the two shapes of Shunt.
	Shunts = []string{Run, Services}
	// Peers are the frameworks that Shunt replaces.
	Peers = []string{Streams, Flink, Spark}
	// Systems lists all systems in the order in which they are measured.
	Systems = slices.Concat(Shunts, []string{Copy}, Peers)
)

// The parts of the benchmark besides the workloads.
const (
	EqualLatency = "latency-equal"
	UsualLatency = "latency-usual"
	Idle         = "idle"
	Restart      = "restart"
	// Setup has no figures, only notes of the versions and the hardware.
	Setup = "setup"
)

// The names of the figures, which are the values that a run measures.
const (
	Rate         = "records_per_s"
	CPU          = "cpu_us_per_record"
	ServerCPU    = "server_cpu_us_per_record"
	Memory       = "peak_mib"
	MemoryOnce   = "peak_mib_shared_once"
	Records      = "records"
	RecordBytes  = "record_bytes"
	P50          = "p50_ms"
	P99          = "p99_ms"
	FirstOutput  = "first_output_s"
	IdleCPU      = "idle_cpu_percent"
	Transactions = "transactions_per_minute"
)

// Figures are the measurements of one run.
type Figures map[string]float64

func (f Figures) String() string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(f)) {
		pairs = append(pairs, name+"="+formatNumber(f[name]))
	}
	return strings.Join(pairs, " ")
}

const formatVersion = 1

// Result is one line of the file.
type Result struct {
	Version int               `json:"version"`
	Part    string            `json:"part"`
	System  string            `json:"contestant,omitempty"`
	Run     int               `json:"run"`
	Figures Figures           `json:"figures,omitempty"`
	Notes   map[string]string `json:"notes,omitempty"`
}

// Results is the whole file.
type Results []Result

// Load reads a results file. A file that doesn't exist has no results.
func Load(path string) (Results, error) {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var all Results
	for lines := json.NewDecoder(bytes.NewReader(text)); lines.More(); {
		var r Result
		if err := lines.Decode(&r); err != nil {
			return nil, fmt.Errorf("%s: result %d: %w", path, len(all)+1, err)
		}
		if r.Version != formatVersion {
			return nil, fmt.Errorf("%s: result %d has version %d, not %d", path, len(all)+1, r.Version, formatVersion)
		}
		all = append(all, r)
	}
	return all, nil
}

// Save adds a result to a file. A result of run 1 replaces all earlier runs of its part and
// system, so a median never mixes two builds.
func Save(path string, r Result) error {
	all, err := Load(path)
	if err != nil {
		return err
	}
	all = slices.DeleteFunc(all, func(old Result) bool { return r.Run == 1 && old.Part == r.Part && old.System == r.System })
	r.Version = formatVersion
	var text bytes.Buffer
	lines := json.NewEncoder(&text)
	for _, r := range append(all, r) {
		if err := lines.Encode(r); err != nil {
			return err
		}
	}
	if err := os.WriteFile(path+".new", text.Bytes(), 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// Sample returns one figure's value from each run of a system in a part.
func (all Results) Sample(part, system, figure string) (s Sample) {
	for _, r := range all {
		if value, ok := r.Figures[figure]; ok && r.Part == part && r.System == system {
			s = append(s, value)
		}
	}
	return s
}
