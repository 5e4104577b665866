package kafkasink

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
)

// startTimeout bounds the start of a transactional producer, which may have to wait until another producer's transaction times out.
func startTimeout(cfg *config.Config) time.Duration { return 2 * cfg.Kafka.SessionTimeout.AsDuration() }

// features are what a cluster can do.
type features struct {
	transactionVersion2 bool
	// describesTransactions is true from Kafka 3.0 on.
	describesTransactions bool
}

func readFeatures(ctx context.Context, admin *kgo.Client) (features, error) {
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = "shunt", "1"
	resp, err := req.RequestWith(ctx, admin)
	if err != nil {
		return features{}, err
	}
	return features{
		transactionVersion2: slices.ContainsFunc(resp.FinalizedFeatures, func(f kmsg.ApiVersionsResponseFinalizedFeature) bool {
			return f.Name == "transaction.version" && f.MaxVersionLevel >= 2
		}),
		describesTransactions: kversion.FromApiVersionsResponse(resp).HasKey(kmsg.DescribeTransactions.Int16()),
	}, kerr.ErrorForCode(resp.ErrorCode)
}

// requestVersions caps TxnOffsetCommit on a cluster below transaction version 2,
// where some brokers offer later versions and then refuse them. The cap puts the
// whole client on the older protocol, so other clusters must not get it.
func (f features) requestVersions() *kversion.Versions {
	versions := kversion.Stable()
	if !f.transactionVersion2 {
		versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), 4)
	}
	return versions
}

// newHealer takes the templates of the routes' topics.
func newHealer(ctx context.Context, cfg *config.Config, log *slog.Logger, admin *kgo.Client, transactionalID string, templates []string) (*healer, error) {
	features, err := readFeatures(ctx, admin)
	if err != nil {
		return nil, fmt.Errorf("reaching Kafka: %w", err)
	}
	outputs := kafkaconn.TopicPattern(append([]string{cfg.OwnTopic("{purpose}")}, templates...)...)
	return &healer{cfg, log, admin, features, transactionalID, outputs}, nil
}

// startProducer starts the producer of the healer's transactional id. last is what heal has returned.
func startProducer(ctx context.Context, ts *topics, h *healer, last coordinatorState, options ...kgo.Opt) (*kgo.Client, error) {
	client, err := ts.newClient(append(options,
		kgo.MaxVersions(h.features.requestVersions()),
		kgo.TransactionalID(h.transactionalID),
		kgo.TransactionTimeout(h.cfg.Kafka.SessionTimeout.AsDuration()),
		kgo.ConcurrentTransactionsBackoff(5*time.Millisecond),
	)...)
	if err != nil {
		return nil, err
	}
	id, epoch, err := client.ProducerID(ctx)
	if err != nil {
		err = fmt.Errorf("starting a transactional producer in Kafka: %w", err)
	} else if last.state != "" && (id != last.id || epoch != last.epoch+1) {
		_, err = h.heal(ctx) // An earlier stream ran another transaction meanwhile.
	}
	if err != nil {
		client.Close()
		return nil, err
	}
	return client, nil
}
