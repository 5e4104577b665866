package demo

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	pipelinev1 "github.com/shunt-cdc/shunt/gen/shunt/pipeline/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/demo/shop"
	"github.com/shunt-cdc/shunt/services/internal/format"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/logs"
	"github.com/shunt-cdc/shunt/services/internal/redisconn"
)

const factSet, dimensionSet = "FACT:TABLES", "DIM:TABLES"

// Traffic describes a flow of generated sample messages.
type Traffic struct {
	// Rate is the number of messages per second, and Count is the total number. Zero means no limit.
	Rate, Count int
	Seed        uint64
}

func (t Traffic) generator() *shop.Generator {
	return shop.New(shop.Options{Seed: t.Seed, Now: time.Now})
}

// Write waits for the servers that cfg names, and writes the traffic to the first Maxwell or JSON source
// topic. It creates the topic if it is missing. A JSON topic gets the event log of an app. A Maxwell topic
// gets database changes, and Write adds their tables to the table sets.
func (t Traffic) Write(ctx context.Context, cfg *config.Config, log *slog.Logger) error {
	i := slices.IndexFunc(cfg.Sources, func(s *pipelinev1.Source) bool {
		return (s.Format == format.Maxwell.Name || s.Format == format.JSON.Name) && s.Topic != ""
	})
	if i < 0 {
		return cfg.Errorf("sources", "sample traffic needs a source with a topic and format: maxwell or json")
	}
	topic, generator := cfg.Sources[i].Topic, t.generator()
	next, sets := generator.Next, map[string][]string{factSet: generator.FactTables(), dimensionSet: generator.DimensionTables()}
	if cfg.Sources[i].Format == format.JSON.Name {
		next, sets = shop.NewVisits(t.Seed, time.Now).Next, nil
	}
	kafka, err := kafkaconn.Open(cfg)
	if err != nil {
		return err
	}
	defer kafka.Close()
	redis, err := redisconn.Open(cfg)
	if err != nil {
		return err
	}
	defer redis.Close()

	var repeated logs.RepeatedError
	for ctx.Err() == nil {
		err := createTopic(ctx, kafka, topic, brokerDefault, nil)
		for set, tables := range sets {
			err = errors.Join(err, redis.SAdd(ctx, set, tables).Err())
		}
		if err == nil {
			log.Info("writing sample traffic", "topic", topic, "rate", t.Rate)
			sent, err := t.produce(ctx, kafka, topic, next)
			log.Info("wrote sample traffic", "messages", sent)
			return err
		}
		repeated.Warn(log, "waiting for Kafka and Redis", err)
		sleep(ctx, time.Second)
	}
	return nil
}

// brokerDefault, as a number of partitions or replicas, tells the broker to use its own default.
const brokerDefault = -1

func createTopic(ctx context.Context, kafka *kgo.Client, topic string, partitions int32, settings map[string]*string) error {
	_, err := kadm.NewClient(kafka).CreateTopic(ctx, partitions, brokerDefault, settings, topic)
	if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return fmt.Errorf("creating topic %s: %w", topic, err)
	}
	return nil
}

// produce writes messages at t.Rate until t.Count is reached or ctx ends. It returns the number of messages.
func (t Traffic) produce(ctx context.Context, kafka *kgo.Client, topic string, next func() shop.Message) (sent int, err error) {
	const maxStep = 5000
	for start := time.Now(); ctx.Err() == nil && (t.Count == 0 || sent < t.Count); {
		step := maxStep
		if t.Rate > 0 {
			step = min(step, int(time.Since(start).Seconds()*float64(t.Rate))+1-sent)
		}
		if t.Count > 0 {
			step = min(step, t.Count-sent)
		}
		records := make([]*kgo.Record, step)
		for i := range records {
			m := next()
			// The demo's introduction suggests reading row 1 of a dimension table, so that row is never deleted.
			for m.Dimension && m.ID == 1 && m.Op == "delete" {
				m = next()
			}
			records[i] = &kgo.Record{Topic: topic, Key: m.Key, Value: m.Value}
		}
		if err := kafka.ProduceSync(ctx, records...).FirstErr(); err != nil && ctx.Err() == nil {
			return sent, fmt.Errorf("writing to topic %s: %w", topic, err)
		}
		if sent += step; step < maxStep {
			sleep(ctx, 50*time.Millisecond)
		}
	}
	return sent, nil
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
