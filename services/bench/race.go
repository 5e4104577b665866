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

// partNames is in the order of running: memory while the JVMs are new, the parts
// that swell them late, and last the restart, which leaves them cold.
func partNames() []string {
	return slices.Concat([]string{memoryPart}, workloadNames(), []string{report.EqualLatency, report.UsualLatency, report.Idle, report.Restart})
}

// race is a comparison with the peers.
type race struct {
	*lab
	parts, names []string
	// results is the file that each result is added to.
	results string
}

func (r race) start() {
	for _, name := range r.names {
		if slices.Contains(report.Peers, name) {
			r.buildPeer(name)
		}
	}
	r.t.check(report.Save(r.results, report.Result{Part: report.Setup, Contestant: strings.Join(r.names, ","), Run: 1, Notes: r.describe()}))
	if r.has(memoryPart) {
		r.part(memoryPart, r.memory)
	}
	for _, w := range workload.All {
		if r.has(w.Name) {
			r.part(w.Name, func(t *scope) { r.drain(t, w) })
		}
	}
	// The copy commits nothing, so the rest has no meaning for it.
	r.names = slices.DeleteFunc(slices.Clone(r.names), func(name string) bool { return name == report.Copy })
	if len(r.names) > 0 && r.has(report.EqualLatency) {
		r.part(report.EqualLatency, func(t *scope) { r.turns(r.liveStage(t, equal), report.EqualLatency, (*stage).latency) })
	}
	if len(r.names) > 0 && (r.has(report.UsualLatency) || r.has(report.Idle) || r.has(report.Restart)) {
		r.part("latency-usual, idle and restart", r.atUsualSettings)
	}
}

func (r race) has(part string) bool { return slices.Contains(r.parts, part) }

func (r race) save(part string, c *contestant, run int, figures report.Figures) {
	log.Printf("%s, run %d: %s %v", part, run, c.name, figures)
	r.t.check(report.Save(r.results, report.Result{Part: part, Contestant: c.name, Run: run, Figures: figures}))
}

func (r race) drainStage(t *scope, w workload.Workload) *stage {
	return r.newStage(t, w, cmp.Or(r.records, w.Records), forThroughput, r.names)
}

func (r race) round(s *stage, part string, run, times int) {
	s.round(backlog{s.data.Messages, times}, func(c *contestant, d drained) {
		figures := d.figures()
		figures[report.Records], figures[report.RecordBytes] = float64(d.records), float64(s.data.AverageBytes())
		r.save(part, c, run, figures)
	})
}

// memory drains a backlog and then ten times as much. That also warms up the JVMs and the broker.
func (r race) memory(t *scope) {
	s := r.drainStage(t, workload.Base)
	r.round(s, report.Backlog, 1, 1)
	r.round(s, report.LargeBacklog, 1, 10)
}

func (r race) drain(t *scope, w workload.Workload) {
	s := r.drainStage(t, w)
	s.warmUp()
	for run := 1; run <= r.runs; run++ {
		r.round(s, w.Name, run, 1)
	}
}

func (r race) liveStage(t *scope, how commits) *stage {
	if !r.isWarm(r.names, workload.Base) && !within(func(t *scope) { r.drainStage(t, workload.Base).warmUp() }) {
		t.Fatal("warming up")
	}
	return r.newStage(t, workload.Base, liveRecords, how, r.names)
}

func (r race) turns(s *stage, part string, measure func(*stage, *contestant) report.Figures) {
	for run := 1; run <= r.runs; run++ {
		for _, c := range s.contestants {
			r.save(part, c, run, measure(s, c))
		}
	}
}

func (r race) atUsualSettings(t *scope) {
	s := r.liveStage(t, usual)
	if r.has(report.UsualLatency) {
		r.turns(s, report.UsualLatency, (*stage).latency)
	}
	if r.has(report.Idle) {
		s.idle(func(c *contestant, run int, f report.Figures) { r.save(report.Idle, c, run, f) })
	}
	if r.has(report.Restart) {
		r.turns(s, report.Restart, (*stage).restart)
	}
}
