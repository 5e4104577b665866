package router

import (
	"context"

	"google.golang.org/protobuf/types/known/timestamppb"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/metrics"
)

var (
	recordsMetric  = metrics.Counter("shunt_router_records_total", "Source records read.", "topic")
	bytesMetric    = metrics.Counter("shunt_router_read_bytes_total", "Size of the keys and values of source records.")
	batchesMetric  = metrics.Counter("shunt_router_batches_total", "Batches routed.")
	outputsMetric  = metrics.Counter("shunt_router_outputs_total", "Outputs made.", "route", "sink")
	controlsMetric = metrics.Counter("shunt_router_control_messages_total", "Messages that carry no row.", "kind")
	unroutedMetric = metrics.Counter("shunt_router_unrouted_rows_total", "Rows that no route took.", "topic")
	lettersMetric  = metrics.Counter("shunt_router_dead_letters_total", "Dead letters made by the router.", "route", "reason")
	repeatsMetric  = metrics.Counter("shunt_router_repeats_total", "Rows that first_seen held back.", "route")
	missesMetric   = metrics.Counter("shunt_router_lookup_misses_total", "Lookups that found no row.", "route", "lookup")
	refusedMetric  = metrics.Gauge("shunt_router_reload_refused", "1 while the pipeline file has a mistake and older routes run.")
)

// GetStats returns the counts since the router started, and the state of the last reload.
func (s *server) GetStats(context.Context, *routerv1.GetStatsRequest) (*routerv1.GetStatsResponse, error) {
	stats := s.stats.Snapshot()
	current := s.routes.current.Load()
	stats.Started, stats.Routes, stats.Reload = timestamppb.New(s.started), current.plan.Names(), current.reload
	return stats, nil
}

// readMetrics reports the stats as metrics. It sums them over tables and destinations,
// because those names come from records, and would give the labels unboundedly many values.
func (s *server) readMetrics(scrape metrics.Scrape) {
	stats, err := s.GetStats(context.Background(), nil)
	if err != nil {
		return
	}
	scrape.Add(bytesMetric, float64(stats.Bytes))
	scrape.Add(batchesMetric, float64(stats.Batches))
	scrape.Flag(refusedMetric, stats.Reload.GetError() != "")
	for _, c := range stats.Sources {
		scrape.Add(recordsMetric, float64(c.Count), c.Topic)
	}
	for _, c := range stats.Outputs {
		scrape.Add(outputsMetric, float64(c.Count), c.Route, c.Sink)
	}
	for _, c := range stats.Controls {
		scrape.Add(controlsMetric, float64(c.Count), c.Kind)
	}
	for _, c := range stats.Unrouted {
		scrape.Add(unroutedMetric, float64(c.Count), c.Topic)
	}
	for _, c := range stats.Repeats {
		scrape.Add(repeatsMetric, float64(c.Count), c.Route)
	}
	for _, c := range stats.LookupMisses {
		scrape.Add(missesMetric, float64(c.Count), c.Route, c.Lookup)
	}
	for _, c := range stats.DeadLetters {
		scrape.Add(lettersMetric, float64(c.Count), c.Route, c.Reason)
	}
}
