package ingest

import (
	"context"
	"strconv"

	"github.com/shunt-cdc/shunt/services/internal/metrics"
)

var (
	heldMetric       = metrics.Gauge("shunt_ingest_held", "1 while a fault keeps this ingest from reading or delivering.")
	pausedMetric     = metrics.Gauge("shunt_ingest_paused", "1 while the pipeline is paused and this ingest has drained.")
	partitionsMetric = metrics.Gauge("shunt_ingest_partitions", "Source partitions that this ingest owns.")
	offsetMetric     = metrics.Gauge("shunt_ingest_offset", "Every sink holds all that lies below this offset.", "topic", "partition")
	lagMetric        = metrics.Gauge("shunt_ingest_lag_records", "Offsets from there to the end of the partition.", "topic", "partition")
	ageMetric        = metrics.Gauge("shunt_ingest_lag_seconds", "Age of the first record that some sink lacks.", "topic", "partition")
	haltedMetric     = metrics.Gauge("shunt_ingest_halted", "1 while the partition waits for a person.", "topic", "partition")
)

func (s *service) readMetrics(scrape metrics.Scrape) {
	status, err := s.GetStatus(context.Background(), nil)
	if err != nil {
		return
	}
	scrape.Flag(heldMetric, status.Problem != "" || status.Halt != nil)
	scrape.Flag(pausedMetric, status.PausedSince != nil)
	scrape.Add(partitionsMetric, float64(len(status.Partitions)))
	for _, p := range status.Partitions {
		labels := []string{p.Topic, strconv.Itoa(int(p.Partition))}
		scrape.Flag(haltedMetric, p.Halt != nil, labels...)
		// An unknown value is left out, because a zero would look like a partition with no lag.
		if p.Offset != nil {
			scrape.Add(offsetMetric, float64(*p.Offset), labels...)
		}
		if p.Offset != nil && p.EndOffset != nil && (p.Halt == nil || *p.Offset <= *p.EndOffset) {
			scrape.Add(lagMetric, float64(max(*p.EndOffset-*p.Offset, 0)), labels...)
		}
		if p.Age != nil {
			scrape.Add(ageMetric, p.Age.AsDuration().Seconds(), labels...)
		}
	}
}
