// Package kafkaconn makes franz-go clients for the pipeline's cluster.
package kafkaconn

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/recordbatch"
)

// RequestTimeout is how long a broker may stay silent, beyond the time that a request asks it to wait.
const RequestTimeout = 5 * time.Second

// MetadataAge is how long a client may answer from what it last learned of a topic.
const MetadataAge = 250 * time.Millisecond

// Open returns a client, which connects on first use. The options come after the shared ones.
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

// ClientID is what the pipeline's clients call themselves.
func ClientID(cfg *config.Config) string { return "shunt-" + cfg.Name() }

// TransactionalID is that of the producer which writes for an ingest.
func TransactionalID(group, instance string) string { return "shunt." + group + "." + instance }

// SourceOptions make a client read exactly the committed records, from exactly the offsets asked for.
// Their memory is bounded: see recordbatch.Reader.Decompress for the records that come without their contents.
// Each client needs options of its own.
func SourceOptions() []kgo.Opt { return sourceOptions(recordbatch.MaxWholeBytes) }

// sourceOptions keep the contents of batchBytes of each compressed batch.
func sourceOptions(batchBytes int) []kgo.Opt {
	return append(boundedDecompression(batchBytes),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		// Without them, the position would stop short of a transaction's marker.
		kgo.KeepControlRecords(),
		// The default skips past an offset that is out of range.
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
	)
}
