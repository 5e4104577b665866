package main

import (
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/bench/workload"
)

// reader returns a read_committed consumer of what is written from these offsets on.
func (s *scenario) reader(from kadm.ListedOffsets) *kgo.Client {
	// Control records are kept, because a partition's last record is often a transaction's
	// marker. Without the marker, the reader could not tell that it has reached the end.
	return s.env.Client(kgo.ConsumePartitions(from.KOffsets()), kgo.KeepControlRecords(),
		kgo.FetchMaxBytes(16<<20), kgo.FetchMaxPartitionBytes(4<<20))
}

// readSince calls each with every committed record of the topics, starting at the offsets in
// from and stopping at the current ends.
func (s *scenario) readSince(from kadm.ListedOffsets, topics []string, each func(*kgo.Record)) {
	type partition struct {
		topic  string
		number int32
	}
	ends := map[partition]int64{}
	s.endOffsets(topics).Each(func(end kadm.ListedOffset) {
		if end.Offset > from[end.Topic][end.Partition].Offset {
			ends[partition{end.Topic, end.Partition}] = end.Offset
		}
	})
	client := s.reader(from)
	defer client.Close()
	ctx, cancel := context.WithTimeout(s.t.Context(), s.harness.patience)
	defer cancel()
	for len(ends) > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			s.t.Fatalf("reading the output, of which %d partitions are left: %v", len(ends), err)
		}
		fetches.EachPartition(func(p kgo.FetchTopicPartition) {
			for _, r := range p.Records {
				if !r.Attrs.IsControl() {
					each(r)
				}
			}
			if at := (partition{p.Topic, p.Partition}); len(p.Records) > 0 && p.Records[len(p.Records)-1].Offset+1 >= ends[at] {
				delete(ends, at)
			}
		})
	}
}

func (s *scenario) fact(r *kgo.Record) workload.Fact {
	return workload.Fact{Topic: strings.TrimPrefix(r.Topic, s.env.Name), Sum: workload.Checksum(r.Key, r.Value)}
}

// readAndDeleteRows returns the dimension rows in Redis. It deletes them, so that the next
// system must write its own rows.
func (s *scenario) readAndDeleteRows() workload.Rows {
	ctx, rows := s.t.Context(), workload.Rows{}
	all, err := s.env.Redis.Keys(ctx, "DIM:*:*").Result()
	s.t.check(err)
	for keys := range slices.Chunk(all, 2000) {
		values, err := s.env.Redis.MGet(ctx, keys...).Result()
		s.t.check(err)
		for i, value := range values {
			text, _ := value.(string)
			rows[keys[i]] = []byte(text)
		}
		s.t.check(s.env.Redis.Del(ctx, keys...).Err())
	}
	return rows
}

// checkOutput fails the scenario, and shows the system's log, if the comparison of the
// system's output gave an error.
func (s *scenario) checkOutput(sys *system, err error) {
	if err != nil {
		s.t.Fatalf("the output of %s is wrong: %v\nThe log of %s ends:\n%s", sys.name, err, sys.processes[0].Name, tail(sys.processes[0].Log()))
	}
}
