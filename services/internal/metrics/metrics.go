// Package metrics serves a service's Prometheus metrics.
//
// Each service declares its own metrics, next to the code that they measure. A label's values come
// from the pipeline file, the source partitions or a fixed list, and never from a record. With a
// table or an output topic as a label, the data could create any number of series.
package metrics

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/pprof"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// maxScrapes limits the scrapes that run at once, because an ingest sends requests to Kafka for
// each scrape.
const maxScrapes = 4

// Serve serves the metrics and the health check at the service's http address until ctx ends. If
// the service has no http setting, Serve returns at once.
func Serve(ctx context.Context, cfg *config.Config, service string, log *slog.Logger, serviceCollectors ...prometheus.Collector) error {
	settings := cfg.Service(service)
	if settings.Http == "" {
		return nil
	}
	listener, err := rpc.ListenHTTP(cfg, "services."+service+".http", settings.Http)
	if err != nil {
		return err
	}
	log.Info("serving metrics", "address", listener.Addr().String())
	return rpc.ServeHTTP(ctx, cfg, listener, log, newHandler(cfg, service, serviceCollectors))
}

func newHandler(cfg *config.Config, service string, serviceCollectors []prometheus.Collector) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	info := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "shunt_service_info", Help: "Always 1. Says which service a target is.",
		ConstLabels: prometheus.Labels{"component": service},
	})
	info.Set(1)
	prometheus.WrapRegistererWith(prometheus.Labels{"pipeline": cfg.Name()}, registry).MustRegister(append(serviceCollectors, info)...)

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	mux.HandleFunc("GET "+rpc.HealthPath, func(http.ResponseWriter, *http.Request) {})
	if cfg.Service(service).Pprof {
		mux.HandleFunc("GET /debug/pprof/", pprof.Index)
		mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}
	return mux
}
