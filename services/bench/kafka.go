package main

import (
	"fmt"
	"strings"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// A replicated workload runs on this many brokers, and each response to a client is this late.
const replicatedBrokers, replicatedDelay = 3, 2 * time.Millisecond

// startKafka starts a cluster that ends with t. With a delay, clients reach each broker through a proxy that delays the responses.
func startKafka(t *standaloneTB, brokers int, delay time.Duration) *testbed.Cluster {
	options := testbed.KafkaOptions{Brokers: brokers, Fast: true, Properties: []string{
		// Each output then carries the time of its append, so no reader has to run during a drain.
		"log.message.timestamp.type=LogAppendTime",
		// Delete a scenario's files at once. A delayed deletion would disturb the next scenario's runs.
		"log.segment.delete.delay.ms=0",
	}}
	if delay > 0 {
		options.Advertise = func(broker string) string {
			server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
			proxy := toxiproxy.NewProxy(server, broker, testbed.FreeAddr(t), broker)
			_, err := proxy.Toxics.AddToxicJson(strings.NewReader(fmt.Sprintf(`{"type": "latency", "attributes": {"latency": %d}}`, delay.Milliseconds())))
			t.check(err)
			t.check(proxy.Start())
			t.Cleanup(proxy.Stop)
			return proxy.Listen
		}
	}
	return testbed.StartKafka(t, options)
}
