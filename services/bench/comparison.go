package main

import (
	"cmp"
	"log"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/shunt-cdc/shunt/services/bench/report"
	"github.com/shunt-cdc/shunt/services/bench/workload"
)

// partNames lists the parts in the order in which they run. The base workload is first, while the JVMs are new.
// The parts that make the JVMs grow come late. The restart is last, because it leaves the JVMs cold.
func partNames() []string {
	return slices.Concat(workloadNames(), []string{report.EqualLatency, report.UsualLatency, report.Idle, report.Restart})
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

// baseRunTime is how long a run of the base workload should take the fastest system. It leaves a margin above five seconds.
const baseRunTime = 6500 * time.Millisecond

func (c comparison) measureDrain(t *standaloneTB, w workload.Workload) {
	s := c.newDrainScenario(t, w)
	b, fastest := backlog{s.data.Messages, 1}, s.warmUp()
	if w.Name == workload.Base.Name && c.records == 0 {
		b.repeats = int(math.Ceil(fastest * baseRunTime.Seconds() / float64(len(b.messages))))
	}
	for run := 1; run <= c.runs; run++ {
		s.drainWithEach(b, func(sys *system, d drainResult) {
			figures := d.figures()
			figures[report.Records], figures[report.RecordBytes] = float64(d.records), float64(s.data.AverageBytes())
			c.save(w.Name, sys, run, figures)
		})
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
