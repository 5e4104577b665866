package ordering

import (
	"context"
	"fmt"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

const base = 1_700_000_000_000

// reader is a stream that reads one partition.
type reader struct {
	*Stamps
	t      *testing.T
	client redis.Cmdable
	source mark.Partition
}

func newReader(t *testing.T, client redis.Cmdable, number int32) *reader {
	open := &flowv1.Open{Group: "g", Partitions: []*flowv1.Partition{{Topic: "t", Partition: number}}}
	return &reader{New("opensearch", open), t, client, mark.Partition{Topic: "t", Number: number}}
}

func (r *reader) claim(at int64, keys ...string) Result {
	var changes []Change
	for _, key := range keys {
		changes = append(changes, Change{Key: key, Source: r.source, Timestamp: base + at})
	}
	result, err := r.Chunk([]*sink.Batch{{Writes: &flowv1.Writes{}}}).Claim(r.t.Context(), r.client, changes, Versions{Count: 2})
	if err != nil {
		r.t.Fatal(err)
	}
	return result
}

// interrupted runs a function once, after its first script.
type interrupted struct {
	redis.Cmdable
	between func()
}

func (c *interrupted) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	reply := c.Cmdable.EvalSha(ctx, sha, keys, args...)
	if between := c.between; between != nil {
		c.between = nil
		between()
	}
	return reply
}

func TestAChangeThatIsOvertakenBetweenTwoRoundsIsSuperseded(t *testing.T) {
	client := redis.NewClient(&redis.Options{Addr: miniredis.RunT(t).Addr()})
	ahead := newReader(t, client, 1)
	ahead.claim(50_000, "contested")
	behind := newReader(t, &interrupted{client, func() { ahead.claim(60_000, "overtaken") }}, 0)
	if v := behind.claim(0, "overtaken", "contested", "free").Verdicts; !v[0].Superseded || !v[1].Superseded || v[2].Superseded {
		t.Errorf("the verdicts are %+v", v)
	}
}

func TestAScanRemovesOnlyThePassedStampsOfALivingGeneration(t *testing.T) {
	client := redis.NewClient(&redis.Options{Addr: miniredis.RunT(t).Addr()})
	pruner, other := newReader(t, client, 0), newReader(t, client, 1)
	pruner.Begin(t.Context(), client)
	var keys []string
	for i := range 2500 {
		keys = append(keys, fmt.Sprint(i))
	}
	pruner.claim(1000, keys...)
	other.claim(60_000, "ahead")
	pruner.committed, other.committed = base+2000, base+2000
	for _, step := range []struct {
		by              *reader
		scanAbove, want int64
	}{{pruner, 2501, 2501}, {other, 10, 2501}, {pruner, 10, 1}} {
		if left, err := step.by.Prune(t.Context(), client, step.scanAbove); left != step.want || err != nil {
			t.Fatalf("%d stamps are left, want %d: %v", left, step.want, err)
		}
	}
	if !pruner.claim(3000, "ahead").Verdicts[0].Superseded {
		t.Error("the stamp that is ahead is gone")
	}
}
