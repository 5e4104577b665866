// Package kafkaconn makes franz-go clients for the pipeline's Kafka cluster, and has the Kafka requests that
// several services share. Start with Open, in kafkaconn.go. The other files are:
//
//	sources.go       lists the source topics and their partitions
//	listoffsets.go   lists the start or end offsets of partitions
//	groupoffsets.go  reads the group's committed offsets, which are Kafka's marks
//	spans.go         reads all records in ranges of offsets
//	readat.go        reads single records by offset
//	timestamps.go    finds the timestamp of the record at an offset
//	reader.go        has the client options for those three ways to read
//	decompress.go    bounds the memory of such a client
//	templates.go     matches topic names against the routes' templates
//
// The pipeline's stream does not read its records through this package. See package ingest/fetch.
package kafkaconn

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/shunt-cdc/shunt/services/internal/config"
)

// RequestTimeout is how long a broker may stay silent, beyond the time that a request asks it to wait.
const RequestTimeout = 5 * time.Second

// MetadataAge is how long a client may use cached metadata of a topic before it asks a broker again.
const MetadataAge = 250 * time.Millisecond

// Open returns a client, which connects on first use. The given options override the shared ones.
func Open(cfg *config.Config, options ...kgo.Opt) (*kgo.Client, error) {
	login, err := loginOptions(cfg)
	if err != nil {
		return nil, err
	}
	return kgo.NewClient(slices.Concat([]kgo.Opt{
		kgo.SeedBrokers(cfg.Kafka.Brokers...),
		kgo.ClientID(ClientID(cfg)),
		kgo.DisableClientMetrics(),
		kgo.DialTimeout(RequestTimeout),
		kgo.RequestTimeoutOverhead(RequestTimeout),
		// The defaults, 5 s each, would be added to every recovery.
		kgo.MetadataMinAge(MetadataAge),
		kgo.RetryBackoffFn(func(failures int) time.Duration {
			return min(20*time.Millisecond<<min(failures, 5), 500*time.Millisecond)
		}),
	}, login, options)...)
}

// loginOptions returns the options for TLS and SASL.
func loginOptions(cfg *config.Config) ([]kgo.Opt, error) {
	var options []kgo.Opt
	if cfg.Kafka.Tls != nil {
		secured, err := cfg.TLS("kafka.tls", cfg.Kafka.Tls)
		if err != nil {
			return nil, err
		}
		options = append(options, kgo.DialTLSConfig(secured))
	}
	switch s := cfg.Kafka.Sasl; s.GetMechanism() {
	case config.Plain:
		options = append(options, kgo.SASL(plain.Auth{User: s.Username, Pass: s.Password}.AsMechanism()))
	case config.ScramSHA256:
		options = append(options, kgo.SASL(scram.Auth{User: s.Username, Pass: s.Password}.AsSha256Mechanism()))
	case config.ScramSHA512:
		options = append(options, kgo.SASL(scram.Auth{User: s.Username, Pass: s.Password}.AsSha512Mechanism()))
	}
	return options, nil
}

// ClientID returns the client id that the pipeline's clients send to Kafka.
func ClientID(cfg *config.Config) string { return "shunt-" + cfg.Name() }

// TransactionalID returns the transactional id of the producer that writes for the named ingest.
func TransactionalID(group, instance string) string { return "shunt." + group + "." + instance }

// IsTransient says whether err is a broker's refusal that may be gone when the request is repeated.
func IsTransient(err error) bool {
	return kerr.IsRetriable(err) || errors.Is(err, kerr.ConcurrentTransactions)
}

// Retry calls request again while it fails with a transient error. If
// ctx ends first, Retry returns the last error.
func Retry(ctx context.Context, request func() error) error {
	for wait := 2 * time.Millisecond; ; wait = min(2*wait, 100*time.Millisecond) {
		err := request()
		if !IsTransient(err) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(wait):
		}
	}
}
