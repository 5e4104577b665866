package metrics

import "github.com/prometheus/client_golang/prometheus"

// Metric is a metric whose values a service keeps anyway. They are read at
// each scrape, so they cost the flow nothing.
type Metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

// Counter declares a reading that only rises.
func Counter(name, help string, labels ...string) *Metric {
	return &Metric{prometheus.NewDesc(name, help, labels, nil), prometheus.CounterValue}
}

// Gauge declares a reading that may also fall.
func Gauge(name, help string, labels ...string) *Metric {
	return &Metric{prometheus.NewDesc(name, help, labels, nil), prometheus.GaugeValue}
}

const maxLabels = 3

type series struct {
	reading *Metric
	count   int
	labels  [maxLabels]string
}

// Scrape holds the readings of one scrape.
type Scrape map[series]float64

// Add adds to the value with these labels, so that counts kept under finer names can be summed.
func (s Scrape) Add(r *Metric, value float64, labels ...string) {
	key := series{reading: r, count: len(labels)}
	copy(key.labels[:], labels)
	s[key] += value
}

// Flag records a state as 1 or 0.
func (s Scrape) Flag(r *Metric, set bool, labels ...string) {
	s.Add(r, 0, labels...)
	if set {
		s.Add(r, 1, labels...)
	}
}

// Collector is a collector that fills in a Scrape.
type Collector func(Scrape)

// Describe names nothing. Else the registry would take a reading before the service has started.
func (Collector) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (read Collector) Collect(out chan<- prometheus.Metric) {
	scrape := Scrape{}
	read(scrape)
	for key, value := range scrape {
		metric, err := prometheus.NewConstMetric(key.reading.desc, key.reading.kind, value, key.labels[:key.count]...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(key.reading.desc, err)
		}
		out <- metric
	}
}
