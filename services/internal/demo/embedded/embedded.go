// Package embedded runs fake Kafka and Redis servers inside this process, on free loopback ports. The fakes
// speak the real protocols and keep all data in memory. The demo and the quick tests use them. A test that
// passes on the fakes proves nothing about the real servers.
package embedded

import (
	"fmt"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/twmb/franz-go/pkg/kfake"
)

// Servers is one Kafka broker and one Redis.
type Servers struct {
	Kafka *kfake.Cluster
	Redis *miniredis.Miniredis

	stop, stopped chan struct{}
}

// Start starts both servers. The options are applied after the defaults, which
// are those of the broker that deploy/servers.sh runs.
func Start(options ...kfake.Opt) (*Servers, error) {
	defaults := []kfake.Opt{kfake.NumBrokers(1), kfake.DefaultNumPartitions(1), kfake.GroupMinSessionTimeout(time.Second)}
	kafka, err := kfake.NewCluster(append(defaults, options...)...)
	if err != nil {
		return nil, fmt.Errorf("starting the embedded Kafka: %w", err)
	}
	redis, err := miniredis.Run()
	if err != nil {
		kafka.Close()
		return nil, fmt.Errorf("starting the embedded Redis: %w", err)
	}
	s := &Servers{Kafka: kafka, Redis: redis, stop: make(chan struct{}), stopped: make(chan struct{})}
	go s.expireLoop()
	return s, nil
}

// expireLoop applies Redis's TTLs and Kafka's retention once a second. Neither fake does that by itself.
func (s *Servers) expireLoop() {
	defer close(s.stopped)
	const step = time.Second
	ticker := time.NewTicker(step)
	defer ticker.Stop()
	for {
		select {
		case <-s.stop:
			return
		case <-ticker.C:
			s.Redis.FastForward(step)
			s.Kafka.ApplyRetention()
		}
	}
}

// Brokers returns Kafka's addresses.
func (s *Servers) Brokers() []string { return s.Kafka.ListenAddrs() }

// RedisURL returns Redis's address in the form of the setting redis.url.
func (s *Servers) RedisURL() string { return "redis://" + s.Redis.Addr() + "/0" }

// Close stops both servers and discards their data.
func (s *Servers) Close() {
	close(s.stop)
	<-s.stopped
	s.Kafka.Close()
	s.Redis.Close()
}
