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
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/logs"
	"github.com/shunt-cdc/shunt/services/internal/redisconn"
	"github.com/shunt-cdc/shunt/services/internal/shop"
)

const factSet, dimensionSet = "FACT:TABLES", "DIM:TABLES"

// Traffic is a flow of made-up Maxwell messages.
type Traffic struct {
	// Rate is in messages a second, and Count in all. Zero means no limit.
	Rate, Count int
	Seed        uint64
}

func (t Traffic) generator() *shop.Generator {
	return shop.New(shop.Options{Seed: t.Seed, Now: time.Now})
}

// Write waits for the servers that cfg names, fills the table sets and writes
// the traffic to the first Maxwell topic, which it creates if need be.
func (t Traffic) Write(ctx context.Context, cfg *config.Config, log *slog.Logger) error {
	i := slices.IndexFunc(cfg.Sources, func(s *pipelinev1.Source) bool { return s.Format == "maxwell" && s.Topic != "" })
	if i < 0 {
		return cfg.Errorf("sources", "sample traffic needs a source with a topic and format: maxwell")
	}
	topic, generator := cfg.Sources[i].Topic, t.generator()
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

	var trouble logs.Trouble
	for ctx.Err() == nil {
		err := errors.Join(
			redis.SAdd(ctx, factSet, generator.FactTables()).Err(),
			redis.SAdd(ctx, dimensionSet, generator.DimensionTables()).Err(),
			createTopic(ctx, kafka, topic, nil))
		if err == nil {
			log.Info("writing sample traffic", "topic", topic, "rate", t.Rate)
			sent, err := t.produce(ctx, kafka, topic, generator)
			log.Info("wrote sample traffic", "messages", sent)
			return err
		}
		trouble.Warn(log, "waiting for Kafka and Redis", err)
		sleep(ctx, time.Second)
	}
	return nil
}

// createTopic creates a topic with one partition, as Maxwell fills only one by default.
func createTopic(ctx context.Context, kafka *kgo.Client, topic string, settings map[string]*string) error {
	_, err := kadm.NewClient(kafka).CreateTopic(ctx, 1, -1, settings, topic)
	if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return fmt.Errorf("creating topic %s: %w", topic, err)
	}
	return nil
}

// produce writes until the count is reached or ctx ends, and returns how many it wrote.
func (t Traffic) produce(ctx context.Context, kafka *kgo.Client, topic string, generator *shop.Generator) (sent int, err error) {
	const largestStep = 5000
	for start := time.Now(); ctx.Err() == nil && (t.Count == 0 || sent < t.Count); {
		step := largestStep
		if t.Rate > 0 {
			step = min(step, int(time.Since(start).Seconds()*float64(t.Rate))+1-sent)
		}
		if t.Count > 0 {
			step = min(step, t.Count-sent)
		}
		records := make([]*kgo.Record, step)
		for i := range records {
			m := generator.Next()
			// The demo suggests reading the first row of a dimension, so it has to stay.
			for m.Dimension && m.ID == 1 && m.Op == "delete" {
				m = generator.Next()
			}
			records[i] = &kgo.Record{Topic: topic, Key: m.Key, Value: m.Value}
		}
		if err := kafka.ProduceSync(ctx, records...).FirstErr(); err != nil && ctx.Err() == nil {
			return sent, fmt.Errorf("writing to topic %s: %w", topic, err)
		}
		if sent += step; step < largestStep {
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
