package deadletters

import (
	"context"
	"errors"

	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"

	"google.golang.org/grpc/codes"

	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/router/redisstate"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// maxWatches limits how often a replay tries to write while the pipeline keeps
// changing its keys. The limit is seldom reached: once the pipeline has written a
// key, the replay's write to that key is superseded, and the key is not watched again.
const maxWatches = 20

// Replayer holds what one call of ReplayDeadLetters needs.
type Replayer struct {
	Config *config.Config
	// CurrentPlan returns the routes that are running.
	CurrentPlan func() *route.Plan
	State       *redisstate.Client
	// CallPublisher sends a request on a Deliver stream, and returns the response. All calls must use the same stream.
	CallPublisher func(*publisherv1.DeliverRequest) (*publisherv1.DeliverResponse, error)
}

// replayJob replays one page of letters. It uses one plan, even if the routes are reloaded meanwhile.
type replayJob struct {
	Replayer
	reader *deadletter.Reader
	plan   *route.Plan
}

// replayItem is one letter of a replayJob.
type replayItem struct {
	*deadletter.StoredLetter
	// record is made from the letter at first, and may be replaced by the record in the source topic.
	record route.Record
	// fromSource says that record was read from the source topic, and so has its original timestamp.
	fromSource bool
	// attempt is nil until the letter has been routed, or is known to fail.
	attempt *attempt
}

// Replay replays one page of the selected letters, and ends any other replay that is running.
func (r Replayer) Replay(ctx context.Context, selection Selection) (*routerv1.ReplayDeadLettersResponse, error) {
	// Earlier replays are fenced before the notes are read. Until then they could still add notes.
	fence := &publisherv1.Fence{OutputTopics: r.CurrentPlan().OutputTopics()}
	if _, err := r.CallPublisher(&publisherv1.DeliverRequest{Kind: &publisherv1.DeliverRequest_Fence{Fence: fence}}); err != nil {
		return nil, rpc.Status(err)
	}
	response := &routerv1.ReplayDeadLettersResponse{}
	return response, deadletter.WithReader(ctx, r.Config, func(reader *deadletter.Reader) error {
		job := &replayJob{Replayer: r, reader: reader, plan: r.CurrentPlan()}
		items, token, err := job.routePage(ctx, selection, assumeSmallRecords)
		if errors.Is(err, kafkaconn.ErrTooManyBytes) {
			items, token, err = job.routePage(ctx, selection, assumeLargeRecords)
		}
		if err == nil && len(items) > 0 {
			response.NextPageToken = token
			response.Results, err = job.deliver(ctx, items)
		}
		return err
	})
}

// routePage routes a page of the selected letters, and returns the next page's token. It has claimed nothing in Redis if it fails with ErrTooManyBytes.
func (j *replayJob) routePage(ctx context.Context, selection Selection, sizing pageSizing) (items []*replayItem, token string, _ error) {
	letters, token, err := oldestLetters(ctx, j.reader, selection, sizing)
	if err == nil && len(letters) > 0 {
		items, err = j.routeLetters(ctx, letters, sizing.maxBytes)
	}
	return items, token, err
}

// deliver has the publisher make the items' writes, except those that a later source record supersedes.
//
// The publisher first watches the keys, and only then are the sources read to
// their ends. So for each later record, either the scan finds the record, or the
// pipeline's write of that record makes the watch fail. In the second case deliver tries again.
func (j *replayJob) deliver(ctx context.Context, items []*replayItem) ([]*routerv1.ReplayResult, error) {
	scanner := j.newLaterWriteScanner(items)
	// Most of the scan happens before the first watch, so that the keys are watched only briefly.
	if err := scanner.scanToEnd(ctx); err != nil {
		return nil, err
	}
	for range maxWatches {
		watch := &publisherv1.Watch{Keys: scanner.conflicts.redisKeys()}
		if _, err := j.CallPublisher(&publisherv1.DeliverRequest{Kind: &publisherv1.DeliverRequest_Watch{Watch: watch}}); err != nil {
			return nil, err
		}
		if err := scanner.scanToEnd(ctx); err != nil {
			return nil, err
		}
		for _, item := range items {
			item.attempt.failIfPartlySuperseded()
		}
		response, err := j.CallPublisher(&publisherv1.DeliverRequest{Kind: &publisherv1.DeliverRequest_Letters{Letters: j.lettersRequest(items)}})
		if err != nil {
			return nil, err
		} else if !response.Conflict {
			return replayResults(items, response.Rejections), nil
		}
	}
	return nil, rpc.Errorf(codes.Aborted, "REPLAY_OVERTAKEN", "the letters' keys keep changing, so nothing was replayed; try again, or first run: shunt pause")
}

// lettersRequest returns the writes and notes for the publisher. Each item has an entry at the item's own index.
//
// If an item delivers only some of its letter's rows, that entry's note is for those
// rows. A further entry, at the end, carries the failure that keeps the letter open.
func (j *replayJob) lettersRequest(items []*replayItem) *publisherv1.Letters {
	var entries, stillOpen []*publisherv1.Letter
	for _, item := range items {
		writes, _ := item.attempt.remainingWrites()
		entry := &publisherv1.Letter{Note: j.reader.NoteKey(item.ID), Writes: &publisherv1.DirectWrites{Items: writes}, Failure: item.attempt.failure}
		if item.attempt.partialRows != "" {
			stillOpen = append(stillOpen, &publisherv1.Letter{Note: entry.Note, Writes: &publisherv1.DirectWrites{}, Failure: entry.Failure})
			entry.Note, entry.Failure = j.reader.RowsNoteKey(item.ID, item.attempt.partialRows), nil
		}
		entries = append(entries, entry)
	}
	return &publisherv1.Letters{Letters: append(entries, stillOpen...)}
}

// replayResults returns the result of each item. An item that the publisher rejected has failed.
func replayResults(items []*replayItem, rejections []*routerv1.Rejection) (results []*routerv1.ReplayResult) {
	for _, r := range rejections {
		items[r.Index].attempt = failedAttempt(r.Reason, "%s", r.Detail)
	}
	for _, item := range items {
		writes, superseded := item.attempt.remainingWrites()
		failure := item.attempt.failure
		results = append(results, &routerv1.ReplayResult{
			Id: item.ID.String(), Replayed: failure == nil, Written: uint32(len(writes)), Superseded: uint32(superseded),
			Reason: failure.GetReason(), Detail: failure.GetDetail(),
		})
	}
	return results
}
