package publisher

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// meters are updated once for each stream, chunk or round, and never for a record.
type meters struct {
	streams           prometheus.Gauge
	failures, letters prometheus.Counter
	writes            *prometheus.HistogramVec
	rounds            prometheus.Histogram
}

func newMeters() *meters {
	buckets := []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10}
	return &meters{
		streams: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "shunt_publisher_streams", Help: "Open streams, one for each ingest served.",
		}),
		failures: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "shunt_publisher_stream_failures_total", Help: "Streams that ended in an error.",
		}),
		letters: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "shunt_publisher_dead_letters_total", Help: "Dead letters committed, the router's and the sinks'.",
		}),
		writes: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "shunt_publisher_write_duration_seconds", Help: "Time for a store to take a chunk, or for Kafka to commit a round.", Buckets: buckets,
		}, []string{"sink"}),
		rounds: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "shunt_publisher_round_duration_seconds", Help: "Time from a round's first batch to its commit.", Buckets: buckets,
		}),
	}
}

func (m *meters) collectors() []prometheus.Collector {
	return []prometheus.Collector{m.streams, m.failures, m.letters, m.writes, m.rounds}
}

func (m *meters) observeWrite(sink string, began time.Time) {
	m.writes.WithLabelValues(sink).Observe(time.Since(began).Seconds())
}

// observeCommit counts a round that has just been committed.
func (m *meters) observeCommit(r *endedRound) {
	m.observeWrite(mark.Kafka, r.ended)
	m.rounds.Observe(time.Since(r.start).Seconds())
	m.letters.Add(float64(r.letters))
}
