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

const baseTimestamp = 1_700_000_000_000

// testStream is a stream that reads one partition.
type testStream struct {
	*Stamps
	t      *testing.T
	client redis.Cmdable
	source mark.Partition
}

func newTestStream(t *testing.T, client redis.Cmdable, number int32) *testStream {
	open := &flowv1.Open{Group: "g", Partitions: []*flowv1.Partition{{Topic: "t", Partition: number}}}
	return &testStream{New("opensearch", open), t, client, mark.Partition{Topic: "t", Number: number}}
}

// updateStamps stamps a change to each key, with a timestamp of millis after baseTimestamp.
func (s *testStream) updateStamps(millis int64, keys ...string) Result {
	var changes []Change
	for _, key := range keys {
		changes = append(changes, Change{Key: key, Source: s.source, Timestamp: baseTimestamp + millis})
	}
	result, err := s.Chunk([]*sink.Batch{{Writes: &flowv1.Writes{}}}).UpdateStamps(s.t.Context(), s.client, changes, VersionRequest{Count: 2})
	if err != nil {
		s.t.Fatal(err)
	}
	return result
}

// interruptedClient calls afterScript once, after the first script that the client runs.
type interruptedClient struct {
	redis.Cmdable
	afterScript func()
}

func (c *interruptedClient) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	reply := c.Cmdable.EvalSha(ctx, sha, keys, args...)
	if afterScript := c.afterScript; afterScript != nil {
		c.afterScript = nil
		afterScript()
	}
	return reply
}

func TestAChangeWhoseStampIsReplacedBetweenTwoAttemptsIsSuperseded(t *testing.T) {
	client := redis.NewClient(&redis.Options{Addr: miniredis.RunT(t).Addr()})
	ahead := newTestStream(t, client, 1)
	ahead.updateStamps(50_000, "contested")
	behind := newTestStream(t, &interruptedClient{client, func() { ahead.updateStamps(60_000, "overtaken") }}, 0)
	if v := behind.updateStamps(0, "overtaken", "contested", "free").Decisions; !v[0].Superseded || !v[1].Superseded || v[2].Superseded {
		t.Errorf("the decisions are %+v", v)
	}
}

func TestAScanRemovesOnlyTheStampsThatTheWatermarkHasPassed(t *testing.T) {
	client := redis.NewClient(&redis.Options{Addr: miniredis.RunT(t).Addr()})
	pruner, other := newTestStream(t, client, 0), newTestStream(t, client, 1)
	pruner.Begin(t.Context(), client)
	var keys []string
	for i := range 2500 {
		keys = append(keys, fmt.Sprint(i))
	}
	pruner.updateStamps(1000, keys...)
	other.updateStamps(60_000, "ahead")
	pruner.committedWatermark, other.committedWatermark = baseTimestamp+2000, baseTimestamp+2000
	for _, step := range []struct {
		by              *testStream
		scanAbove, want int64
	}{{pruner, 2501, 2501}, {other, 10, 2501}, {pruner, 10, 1}} {
		if left, err := step.by.Prune(t.Context(), client, step.scanAbove); left != step.want || err != nil {
			t.Fatalf("%d stamps are left, want %d: %v", left, step.want, err)
		}
	}
	if !pruner.updateStamps(3000, "ahead").Decisions[0].Superseded {
		t.Error("the stamp that is ahead is gone")
	}
}
