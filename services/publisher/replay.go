package publisher

import (
	"errors"

	"github.com/redis/go-redis/v9"

	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/redisconn"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/sinks/kafkasink"
)

// replay serves the replay of one page of dead letters, after the router has sent Fence:
//
//	router     Fence     Watch     Letters              Watch ...
//	publisher        ok        ok          conflict or the result
//
// If a pipeline's stream writes one of the letters' keys between Watch and Letters, nothing is written, and the router starts again at Watch.
// replay returns the last response, which has the result, and the caller sends that response.
func (s *service) replay(peer publisherv1.Publisher_DeliverServer, fence *publisherv1.Fence) (*publisherv1.DeliverResponse, error) {
	ctx := peer.Context()
	kafkaWriter, err := kafkasink.OpenReplay(ctx, s.cfg, s.log, s.kafka, fence.OutputTopics)
	if err != nil {
		return nil, err
	}
	defer kafkaWriter.Close()
	d := s.newDirectWriter(kafkaWriter)
	// A WATCH occupies a connection while the router works, so the replay does not use the streams' connection pool.
	client, err := redisconn.Open(s.cfg)
	if err != nil {
		return nil, err
	}
	defer client.Close()

	for response := (&publisherv1.DeliverResponse{}); ; response = (&publisherv1.DeliverResponse{Conflict: true}) {
		request, err := respondAndReceive(peer, response)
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
			response, err = d.replayUnderWatch(peer, watching)
			return err
		}, keys...)
		if !errors.Is(err, errExpired) && !errors.Is(err, redis.TxFailedErr) {
			return response, err
		}
	}
}

func respondAndReceive(peer publisherv1.Publisher_DeliverServer, response *publisherv1.DeliverResponse) (*publisherv1.DeliverRequest, error) {
	if err := peer.Send(response); err != nil {
		return nil, err
	}
	return peer.Recv()
}

// replayUnderWatch responds to Watch, and writes the letters that follow.
// A letter that stays open may already have written to the stores. Its next replay writes the same rows again, which is harmless.
func (d *directWriter) replayUnderWatch(peer publisherv1.Publisher_DeliverServer, watching *redis.Tx) (*publisherv1.DeliverResponse, error) {
	stores, err := d.openStores(peer.Context(), watching)
	if err != nil {
		return nil, err
	}
	request, err := respondAndReceive(peer, &publisherv1.DeliverResponse{})
	if err != nil {
		return nil, err
	} else if len(request.GetLetters().GetLetters()) == 0 {
		return nil, rpc.Invalidf("expected letters after a watch")
	}
	var groups [][]*publisherv1.DirectWrite
	var notes []note
	for i, l := range request.GetLetters().Letters {
		if err := d.validator.checkWrites(l.Writes.GetItems()); err != nil {
			return nil, err
		} else if l.Note == "" {
			return nil, rpc.Invalidf("letters[%d]: note is required", i)
		}
		groups = append(groups, l.Writes.GetItems())
		notes = append(notes, note{l.Note, deadletter.Note{Reason: l.Failure.GetReason(), Detail: l.Failure.GetDetail()}})
	}
	rejections, err := d.write(peer.Context(), stores, groups, notes)
	return &publisherv1.DeliverResponse{Rejections: rejections}, err
}
