package kafkaconn

import (
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/recordbatch"
)

// SourceOptions make a client read only committed records, from exactly the offsets that it is given. The
// client's memory is bounded, so some records arrive without their key and value: see
// recordbatch.Reader.Decompress. The options hold state, so call SourceOptions once for each client. Read with Poll.
func SourceOptions() []kgo.Opt { return sourceOptions(recordbatch.MaxDecompressedBytes) }

// sourceOptions are SourceOptions that keep at most keptBytes of the records of each compressed record batch.
func sourceOptions(keptBytes int) []kgo.Opt {
	return append(boundedDecompression(keptBytes),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		// Without control records, a reader would never see the last offset of a range that ends with a
		// transaction marker.
		kgo.KeepControlRecords(),
		// By default, the client would silently skip past an offset that is out of range.
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
	)
}

// openReader returns a client that reads each partition's committed records from the given offset on.
func openReader(cfg *config.Config, starts map[mark.Partition]int64) (*kgo.Client, error) {
	from := kgo.ConsumePartitions(byTopic(starts, kgo.NewOffset().At))
	return Open(cfg, append(SourceOptions(), from, kgo.FetchMaxWait(100*time.Millisecond))...)
}

// byTopic groups offsets by topic and partition number, which is the form that franz-go takes.
func byTopic[T any](offsets map[mark.Partition]int64, convert func(int64) T) map[string]map[int32]T {
	topics := map[string]map[int32]T{}
	for p, offset := range offsets {
		if topics[p.Topic] == nil {
			topics[p.Topic] = map[int32]T{}
		}
		topics[p.Topic][p.Number] = convert(offset)
	}
	return topics
}

// topicNames lists the partitions' topics for an error message.
func topicNames(partitions iter.Seq[mark.Partition]) string {
	return strings.Join(Topics(slices.Collect(partitions)), ", ")
}
