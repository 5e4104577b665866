package publisher

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/redisconn"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/sinks/kafkasink"
	"github.com/shunt-cdc/shunt/services/sinks/searchsink"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// errOvertaken means that nothing was written, as the pipeline may have written something newer since the watch.
var errOvertaken = errors.New("overtaken")

// replay answers a fence and the requests after it, until letters have been written. It returns the answer to those.
func (c *courier) replay(peer publisherv1.Publisher_DeliverServer, fence *publisherv1.Fence) (*publisherv1.DeliverResponse, error) {
	ctx := peer.Context()
	producer, err := kafkasink.OpenReplay(ctx, c.cfg, c.log, c.kafka, fence.OutputTopics)
	if err != nil {
		return nil, err
	}
	defer producer.Close()
	// A watch keeps its connection, which must not be one of the pipeline's.
	client, err := redisconn.Open(c.cfg)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	for answer := (&publisherv1.DeliverResponse{}); ; answer = (&publisherv1.DeliverResponse{Conflict: true}) {
		request, err := answerAndReceive(peer, answer)
		if err != nil {
			return nil, err
		} else if request.GetWatch() == nil {
			return nil, rpc.Invalidf("expected a watch")
		}
		var keys []string
		for _, key := range request.GetWatch().Keys {
			keys = append(keys, string(key))
		}
		err = client.Watch(ctx, func(watching *redis.Tx) (err error) {
			answer, err = c.watched(peer, producer, watching)
			return err
		}, keys...)
		if !errors.Is(err, errOvertaken) && !errors.Is(err, redis.TxFailedErr) {
			return answer, err
		}
	}
}

func answerAndReceive(peer publisherv1.Publisher_DeliverServer, answer *publisherv1.DeliverResponse) (*publisherv1.DeliverRequest, error) {
	if err := peer.Send(answer); err != nil {
		return nil, err
	}
	return peer.Recv()
}

// watched answers a watch, and writes the letters that follow.
func (c *courier) watched(peer publisherv1.Publisher_DeliverServer, producer *kafkasink.Replay, watching *redis.Tx) (*publisherv1.DeliverResponse, error) {
	at, err := c.stamp(peer.Context(), watching)
	if err != nil {
		return nil, err
	}
	request, err := answerAndReceive(peer, &publisherv1.DeliverResponse{})
	if err != nil {
		return nil, err
	} else if len(request.GetLetters().GetLetters()) == 0 {
		return nil, rpc.Invalidf("expected letters after a watch")
	}
	return c.writeLetters(peer.Context(), producer, watching, at, request.GetLetters().Letters)
}

// writeLetters gives Kafka all of a letter's outputs or none. It may give the stores theirs again, which is harmless.
func (c *courier) writeLetters(ctx context.Context, producer *kafkasink.Replay, watching *redis.Tx, at searchsink.Stamp, letters []*publisherv1.Letter) (*publisherv1.DeliverResponse, error) {
	var writes []*sink.Write
	notes := map[string]deadletter.Note{}
	for i, l := range letters {
		own, err := c.inspector.unpack(l.Writes)
		if err != nil {
			return nil, err
		} else if l.Note == "" {
			return nil, rpc.Invalidf("letters[%d]: note is required", i)
		}
		for _, w := range own {
			w.Offset = int64(i)
		}
		writes, notes[l.Note] = append(writes, own...), deadletter.Note{Reason: l.Failure.GetReason(), Detail: l.Failure.GetDetail()}
	}
	outcome := &sink.Batch{}
	if err := producer.Check(ctx, outcome, writes); err != nil {
		return nil, err
	}
	if c.search != nil && c.search.Stale(at) {
		return nil, errOvertaken
	}
	if err := c.put(ctx, watching, outcome, unrejected(writes, outcome), at); err != nil {
		return nil, err
	}
	answer := &publisherv1.DeliverResponse{Rejections: rejectionsOf(outcome)}
	for _, r := range answer.Rejections {
		notes[letters[r.Index].Note] = deadletter.Note{Reason: r.Reason, Detail: r.Detail}
	}
	return answer, producer.Commit(ctx, unrejected(writes, outcome), notes)
}
