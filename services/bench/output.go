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
func (s *stage) reader(from kadm.ListedOffsets) *kgo.Client {
	// A transaction's marker is often a partition's last record, and tells that the end is reached.
	return s.bed.Client(kgo.ConsumePartitions(from.KOffsets()), kgo.KeepControlRecords(),
		kgo.FetchMaxBytes(16<<20), kgo.FetchMaxPartitionBytes(4<<20))
}

// readSince shows each committed record that topics have gained since their ends were from.
func (s *stage) readSince(from kadm.ListedOffsets, topics []string, each func(*kgo.Record)) {
	type partition struct {
		topic  string
		number int32
	}
	ends := map[partition]int64{}
	s.ends(topics).Each(func(end kadm.ListedOffset) {
		if end.Offset > from[end.Topic][end.Partition].Offset {
			ends[partition{end.Topic, end.Partition}] = end.Offset
		}
	})
	client := s.reader(from)
	defer client.Close()
	ctx, cancel := context.WithTimeout(s.t.Context(), s.lab.patience)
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

func (s *stage) fact(r *kgo.Record) workload.Fact {
	return workload.Fact{Topic: strings.TrimPrefix(r.Topic, s.bed.Name), Sum: workload.Checksum(r.Key, r.Value)}
}

// takeRows returns the dimension rows in Redis and deletes them, so that the next turn must write its own.
func (s *stage) takeRows() workload.Rows {
	ctx, rows := s.t.Context(), workload.Rows{}
	all, err := s.bed.Redis.Keys(ctx, "DIM:*:*").Result()
	s.t.check(err)
	for keys := range slices.Chunk(all, 2000) {
		values, err := s.bed.Redis.MGet(ctx, keys...).Result()
		s.t.check(err)
		for i, value := range values {
			text, _ := value.(string)
			rows[keys[i]] = []byte(text)
		}
		s.t.check(s.bed.Redis.Del(ctx, keys...).Err())
	}
	return rows
}

func (s *stage) accept(c *contestant, err error) {
	if err != nil {
		s.t.Fatalf("the output of %s is wrong: %v\nThe log of %s ends:\n%s", c.name, err, c.processes[0].Name, tail(c.processes[0].Log()))
	}
}
