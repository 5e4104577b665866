package main

import (
	"cmp"
	"log"
	"slices"
	"strings"

	"github.com/shunt-cdc/shunt/services/bench/report"
	"github.com/shunt-cdc/shunt/services/bench/workload"
)

// memoryPart measures both report.Backlog and report.LargeBacklog.
const memoryPart = "memory"

// partNames lists the parts in the order in which they run. Memory is first, while the JVMs are new.
// The parts that make the JVMs grow come late. The restart is last, because it leaves the JVMs cold.
func partNames() []string {
	return slices.Concat([]string{memoryPart}, workloadNames(), []string{report.EqualLatency, report.UsualLatency, report.Idle, report.Restart})
}

// comparison is the command `bench peers`, which compares Shunt with the peers.
type comparison struct {
	*harness
	// parts are the parts of the benchmark to run, and names are the systems to measure.
	parts, names []string
	// results is the file that each result is added to.
	results string
}

func (c comparison) run() {
	for _, name := range c.names {
		if slices.Contains(report.Peers, name) {
			c.buildPeer(name)
		}
	}
	c.t.check(report.Save(c.results, report.Result{Part: report.Setup, System: strings.Join(c.names, ","), Run: 1, Notes: c.describeSetup()}))
	if c.includes(memoryPart) {
		c.runPart(memoryPart, c.measureMemory)
	}
	for _, w := range workload.All {
		if c.includes(w.Name) {
			c.runPart(w.Name, func(t *standaloneTB) { c.measureDrain(t, w) })
		}
	}
	// The copy commits nothing, so the remaining parts do not apply to it.
	c.names = slices.DeleteFunc(slices.Clone(c.names), func(name string) bool { return name == report.Copy })
	if len(c.names) > 0 && c.includes(report.EqualLatency) {
		c.runPart(report.EqualLatency, func(t *standaloneTB) {
			c.measureEach(c.newTrafficScenario(t, equalCommits), report.EqualLatency, (*scenario).measureLatency)
		})
	}
	if len(c.names) > 0 && (c.includes(report.UsualLatency) || c.includes(report.Idle) || c.includes(report.Restart)) {
		c.runPart("latency-usual, idle and restart", c.measureAtUsualSettings)
	}
}

func (c comparison) includes(part string) bool { return slices.Contains(c.parts, part) }

func (c comparison) save(part string, sys *system, run int, figures report.Figures) {
	log.Printf("%s, run %d: %s %v", part, run, sys.name, figures)
	c.t.check(report.Save(c.results, report.Result{Part: part, System: sys.name, Run: run, Figures: figures}))
}

func (c comparison) newDrainScenario(t *standaloneTB, w workload.Workload) *scenario {
	return c.newScenario(t, w, cmp.Or(c.records, w.Records), forThroughput, c.names)
}

func (c comparison) drainAndSave(s *scenario, part string, run, times int) {
	s.drainWithEach(backlog{s.data.Messages, times}, func(sys *system, d drainResult) {
		figures := d.figures()
		figures[report.Records], figures[report.RecordBytes] = float64(d.records), float64(s.data.AverageBytes())
		c.save(part, sys, run, figures)
	})
}

// measureMemory drains a backlog, and then a backlog ten times as large. That also warms up the JVMs and the broker.
func (c comparison) measureMemory(t *standaloneTB) {
	s := c.newDrainScenario(t, workload.Base)
	c.drainAndSave(s, report.Backlog, 1, 1)
	c.drainAndSave(s, report.LargeBacklog, 1, 10)
}

func (c comparison) measureDrain(t *standaloneTB, w workload.Workload) {
	s := c.newDrainScenario(t, w)
	s.warmUp()
	for run := 1; run <= c.runs; run++ {
		c.drainAndSave(s, w.Name, run, 1)
	}
}

// newTrafficScenario returns a scenario for steady traffic. If the systems are cold, it
// first warms them up with backlogs.
func (c comparison) newTrafficScenario(t *standaloneTB, policy commitPolicy) *scenario {
	if !c.isWarm(c.names, workload.Base) && !runWithCleanup(func(t *standaloneTB) { c.newDrainScenario(t, workload.Base).warmUp() }) {
		t.Fatal("warming up")
	}
	return c.newScenario(t, workload.Base, liveRecords, policy, c.names)
}

// measureEach measures every system once for each run, and saves the results.
func (c comparison) measureEach(s *scenario, part string, measure func(*scenario, *system) report.Figures) {
	for run := 1; run <= c.runs; run++ {
		for _, sys := range s.systems {
			c.save(part, sys, run, measure(s, sys))
		}
	}
}

func (c comparison) measureAtUsualSettings(t *standaloneTB) {
	s := c.newTrafficScenario(t, usualCommits)
	if c.includes(report.UsualLatency) {
		c.measureEach(s, report.UsualLatency, (*scenario).measureLatency)
	}
	if c.includes(report.Idle) {
		s.measureIdle(func(sys *system, run int, f report.Figures) { c.save(report.Idle, sys, run, f) })
	}
	if c.includes(report.Restart) {
		c.measureEach(s, report.Restart, (*scenario).measureRestart)
	}
}
