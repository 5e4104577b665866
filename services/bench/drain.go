package main

import (
	"cmp"
	"log"
	"maps"
	"runtime"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/bench/report"
	"github.com/shunt-cdc/shunt/services/bench/workload"
)

// drained is what one backlog cost one contestant.
type drained struct {
	records int
	seconds float64
	// cpu and peakMiB have an entry for each of its processes.
	cpu, peakMiB       []float64
	repeatedMiB        float64
	kafkaCPU, redisCPU float64
}

// backlog is some messages, written so many times over.
type backlog struct {
	messages []workload.Message
	times    int
}

// round writes a backlog while the contestants are frozen, then lets each drain
// it in turn. Only a turn whose output is right gets to done.
func (s *stage) round(b backlog, done func(*contestant, drained)) {
	facts, rows := workload.Split(b.messages)
	s.takeRows()
	for _, c := range s.contestants {
		c.pause()
	}
	for range b.times {
		s.contestants[0].source.write(b.messages)
	}
	for _, c := range s.contestants {
		if c.name == report.Copy {
			done(c, s.turn(c, b, []string{s.bed.Name + copyTopic}, workload.Copy(b.messages, copyTopic), nil))
		} else {
			done(c, s.turn(c, b, s.outputs, facts, rows))
		}
	}
}

// turn times a contestant from its thaw until the broker appended its last
// output. The wait for its next commit is thus left out, but not what that costs.
func (s *stage) turn(c *contestant, b backlog, topics []string, facts workload.Tally, rows workload.Rows) drained {
	from := s.ends(topics)
	runtime.GC() // Now, rather than on the contestant's time.
	if c.name == report.Spark {
		// Having slept through the start of a batch, it starts one as soon as it wakes.
		time.Sleep(c.interval - time.Since(c.pausedAt))
	} else if frozen := time.Since(c.pausedAt); c.name == report.Shunt && frozen > 8*time.Second {
		log.Printf("writing the backlog took %.0f s, so Shunt's time may include rejoining its group", frozen.Seconds())
	}
	own, servers := meter(s.t, c.processes...), meter(s.t, s.lab.kafka.Process, s.lab.redis.Process)
	start := time.Now()
	c.resume()
	stop := func() {}
	if c.beside != nil {
		stop = c.beside()
	}
	s.await(c)
	stop()
	d := drained{records: len(b.messages) * b.times, cpu: own(), peakMiB: c.peakMiB()}
	used := servers()
	d.kafkaCPU, d.redisCPU = used[0], used[1]
	d.repeatedMiB = c.repeatedMiB()

	got, last := workload.Tally{}, start
	s.readSince(from, topics, func(r *kgo.Record) {
		got.Add(s.fact(r))
		if r.Timestamp.After(last) {
			last = r.Timestamp
		}
	})
	c.rest()
	s.accept(c, facts.Times(b.times).Check(got))
	s.accept(c, rows.Check(s.takeRows()))
	d.seconds = last.Sub(start).Seconds()
	s.lab.warm[[2]string{c.name, s.workload.Job}] += d.records
	return d
}

// warmUp runs rounds that don't count: a third of a backlog, so that the code has
// seen this traffic, and whole ones until the JVMs are warm.
func (s *stage) warmUp() {
	var names []string
	for _, c := range s.contestants {
		names = append(names, c.name)
	}
	all, ignore := s.data.Messages, func(*contestant, drained) {}
	s.round(backlog{all[:(len(all)+2)/3], 1}, ignore)
	for !s.lab.isWarm(names, s.workload) {
		s.round(backlog{all, 1}, ignore)
	}
}

// isWarm says whether each contestant has handled enough of a workload's job. For
// a peer that is two backlogs. The others need no warming, but the broker does.
func (l *lab) isWarm(names []string, w workload.Workload) bool {
	backlog := min(w.Records, cmp.Or(l.records, w.Records))
	return !slices.ContainsFunc(names, func(name string) bool {
		handled := l.warm[[2]string{name, w.Job}]
		return handled < backlog || handled < 2*backlog && l.jvms[name] != nil
	})
}

func (l *lab) forgetWarmth(name string) {
	maps.DeleteFunc(l.warm, func(key [2]string, _ int) bool { return key[0] == name })
}

func (d drained) figures() report.Figures {
	perRecord := 1e6 / float64(d.records)
	return report.Figures{
		report.Rate:       float64(d.records) / d.seconds,
		report.CPU:        total(d.cpu) * perRecord,
		report.ServerCPU:  (d.kafkaCPU + d.redisCPU) * perRecord,
		report.Memory:     total(d.peakMiB),
		report.MemoryOnce: total(d.peakMiB) - d.repeatedMiB,
	}
}
