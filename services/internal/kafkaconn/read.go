package kafkaconn

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// ReadAt returns the committed records at some offsets of a partition, reading
// all that lies between them. An offset that holds no record, or no longer
// does, is left out. ReadAt waits, as long as ctx lasts, for an offset at the partition's end.
func ReadAt(ctx context.Context, cfg *config.Config, p mark.Partition, offsets ...int64) (map[int64]*kgo.Record, error) {
	wanted := slices.Compact(slices.Sorted(slices.Values(offsets)))
	from := map[string]map[int32]kgo.Offset{p.Topic: {p.Number: kgo.NewOffset().At(wanted[0])}}
	client, err := Open(cfg, append(SourceOptions(), kgo.ConsumePartitions(from))...)
	if err != nil {
		return nil, err
	}
	defer client.Close()

	found := map[int64]*kgo.Record{}
	for len(wanted) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); errors.Is(err, kerr.OffsetOutOfRange) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("reading %s at offset %d: %w", p, wanted[0], err)
		}
		for r := range fetches.RecordsAll() {
			for ; len(wanted) > 0 && wanted[0] <= r.Offset; wanted = wanted[1:] {
				if wanted[0] == r.Offset && !r.Attrs.IsControl() {
					// The client's own record would keep its whole fetch in memory.
					found[r.Offset] = &kgo.Record{
						Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Timestamp: r.Timestamp, Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value),
					}
				}
			}
		}
	}
	return found, nil
}
