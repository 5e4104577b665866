package report

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

var exactlyOncePeers = []string{Streams, Flink}

// target is what Shunt aims for in one figure. A rate must reach its limit, and any other figure must not pass its limit.
type target struct {
	// peers, if set, makes the target a ratio: Shunt's median divided by the best median of these peers.
	peers []string
	// limits has an entry for each of Shunts. A limit of 0 means that there is no target, and that only the ratio is shown.
	limits [2]float64
}

// workloadTables are the page's tables that have a row for each workload.
var workloadTables = []struct {
	title, figure string
	base, others  target
}{
	{"Thousand records per second", Rate, target{Peers, [2]float64{2, 1.6}}, target{Peers, [2]float64{1.5, 1.3}}},
	{"Own CPU per record, µs", CPU, target{Peers, [2]float64{0.45, 0.6}}, target{peers: Peers}},
	{"Kafka's and Redis's CPU per record, µs", ServerCPU, target{peers: Peers}, target{peers: Peers}},
	{"Peak memory, MiB", Memory, target{limits: [2]float64{100, 200}}, target{limits: [2]float64{100, 200}}},
}

// resultColumns are the headings for the cells of target.results.
var resultColumns = []string{"Result, 1 process", "Result, 4 processes"}

// results returns a table cell for each shape of Shunt, which says whether that shape meets the target.
func (t target) results(m metric) (cells []string) {
	for i, shunt := range Shunts {
		value, unit, shown := m.median(shunt), "", ""
		if t.peers != nil {
			value, unit = value/m.best(t.peers), "×"
			shown = formatNumber(value) + unit
		}
		switch limit := t.limits[i]; {
		case math.IsNaN(value):
			cells = append(cells, "not measured")
		case limit == 0:
			cells = append(cells, shown)
		case m.figure == Rate && value >= limit, m.figure != Rate && value <= limit:
			cells = append(cells, strings.TrimSpace(fmt.Sprintf("%s meets %g%s", shown, limit, unit)))
		default:
			cells = append(cells, strings.TrimSpace(fmt.Sprintf("%s **misses** %g%s", shown, limit, unit)))
		}
	}
	return cells
}

// best returns the best median of some systems. The result is NaN if any of
// the systems has no result, so that a missing peer cannot make a target count as met.
func (m metric) best(systems []string) float64 {
	var medians []float64
	for _, name := range systems {
		medians = append(medians, m.median(name))
	}
	if m.figure == Rate {
		return slices.Max(medians)
	}
	return slices.Min(medians)
}
