package router

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"

	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/router/replay"
)

const (
	maxReplayLetters, maxReplayBytes = 5000, 32 << 20
	// omittedBytes is a guess at the size of a record that its letter leaves out.
	omittedBytes = 32 << 10
	// maxWatches is seldom reached: a key that the pipeline wrote is superseded, and not watched again.
	maxWatches = 20
)

// selection is the letters that a replay asks for.
type selection struct {
	request *routerv1.ReplayDeadLettersRequest
	// ids is empty if the request names none.
	ids   map[deadletter.ID]bool
	first deadletter.ID
	size  int
}

func parseSelection(request *routerv1.ReplayDeadLettersRequest) (s selection, err error) {
	switch {
	case len(request.Ids) == 0 && request.Route == "" && request.Reason == "" && !request.All:
		return s, rpc.Invalidf("say which letters to replay: ids, a route, a reason, or all")
	case len(request.Ids) > rpc.MaxEntries:
		return s, rpc.Invalidf("expected at most %d ids", rpc.MaxEntries)
	}
	s = selection{request: request, ids: map[deadletter.ID]bool{}}
	for _, text := range request.Ids {
		id, err := deadletter.ParseID(text)
		if err != nil {
			return s, err
		}
		s.ids[id] = true
	}
	s.size, s.first, err = letterPage(cmp.Or(request.PageSize, maxReplayLetters), maxReplayLetters, request.PageToken, deadletter.ID{})
	return s, err
}

var errPageFull = errors.New("the page is full")

// oldestLetters returns a page of the selected letters that are not replayed yet, and the next page's token.
func oldestLetters(ctx context.Context, b *deadletter.Reader, s selection) (page []*deadletter.Stored, token string, err error) {
	unseen, size := maps.Clone(s.ids), 0
	maps.DeleteFunc(unseen, func(id deadletter.ID, _ bool) bool { return id.Compare(s.first) < 0 })
	for _, span := range b.Spans[min(int(s.first.Partition), len(b.Spans)):] {
		if span.Number == s.first.Partition {
			span.From = max(span.From, s.first.Offset)
		}
		err := b.Read(ctx, span, func(l *deadletter.Stored) error {
			delete(unseen, l.ID)
			switch {
			case token != "" || l.Replayed() || !l.Matches(s.request.Route, s.request.Reason) || len(s.ids) > 0 && !s.ids[l.ID]:
			case len(page) == s.size || size >= maxReplayBytes:
				token = l.ID.String()
			default:
				l.Key, l.Value = bytes.Clone(l.Key), bytes.Clone(l.Value)
				if page, size = append(page, l), size+len(l.Key)+len(l.Value); l.Omitted {
					size += omittedBytes
				}
			}
			if len(unseen) == 0 && (token != "" || len(s.ids) > 0) {
				return errPageFull
			}
			return nil
		})
		if errors.Is(err, errPageFull) {
			break
		} else if err != nil {
			return nil, "", err
		}
	}
	if len(unseen) > 0 {
		return nil, "", errNoLetter(slices.MinFunc(slices.Collect(maps.Keys(unseen)), deadletter.ID.Compare))
	}
	return page, token, nil
}

func (s *server) ReplayDeadLetters(ctx context.Context, request *routerv1.ReplayDeadLettersRequest) (*routerv1.ReplayDeadLettersResponse, error) {
	selected, err := parseSelection(request)
	if err != nil {
		return nil, err
	}
	// Another deployment of the group must neither deliver these letters nor end a replay of them.
	if _, err := s.copier.Sync(ctx); err != nil {
		return nil, rpc.Status(err)
	}
	down, err := s.openDelivery(ctx)
	if err != nil {
		return nil, err
	}
	// The fence comes before the notes are read. Until then, another replay could add to them.
	if _, err := down.ask(&publisherv1.DeliverRequest{Kind: &publisherv1.DeliverRequest_Fence{Fence: &publisherv1.Fence{OutputTopics: s.routes.plan().OutputTopics()}}}); err != nil {
		return nil, rpc.Status(err)
	}
	response := &routerv1.ReplayDeadLettersResponse{}
	return response, deadletter.WithReader(ctx, s.cfg, func(b *deadletter.Reader) error {
		letters, token, err := oldestLetters(ctx, b, selected)
		if err != nil || len(letters) == 0 {
			return err
		}
		r := &retrial{server: s, reader: b, plan: s.routes.plan()}
		cases, err := r.route(ctx, letters)
		if err == nil {
			response.NextPageToken = token
			response.Results, err = r.deliver(ctx, down, cases)
		}
		return err
	})
}

// deliver writes the attempts, but for what the source has changed since.
//
// It has the publisher watch the keys, and only then reads the source to its
// end. So a later record is either read here, or its write trips the watch.
func (r *retrial) deliver(ctx context.Context, down delivery, cases []*retried) ([]*routerv1.ReplayResult, error) {
	later := r.newSequel(cases)
	// Most of the reading comes before any watch, which keeps that short.
	if err := later.read(ctx); err != nil {
		return nil, err
	}
	for range maxWatches {
		watch := &publisherv1.Watch{Keys: later.contest.RedisKeys()}
		if _, err := down.ask(&publisherv1.DeliverRequest{Kind: &publisherv1.DeliverRequest_Watch{Watch: watch}}); err != nil {
			return nil, err
		}
		if err := later.read(ctx); err != nil {
			return nil, err
		}
		letters := r.settle(cases)
		answer, err := down.ask(&publisherv1.DeliverRequest{Kind: &publisherv1.DeliverRequest_Letters{Letters: letters}})
		if err != nil {
			return nil, err
		} else if !answer.Conflict {
			return resultsOf(cases, answer.Rejections), nil
		}
	}
	return nil, rpc.Errorf(codes.Aborted, "REPLAY_OVERTAKEN", "the letters' keys keep changing, so nothing was replayed; try again, or first run: shunt pause")
}

// settle returns what the publisher is to write: an entry for each case, at the case's index.
// The entry of a case that delivers only some rows is for those rows, and a further entry keeps its letter open.
func (r *retrial) settle(cases []*retried) *publisherv1.Letters {
	var entries, open []*publisherv1.Letter
	for _, c := range cases {
		c.attempt.Settle()
		items, _ := c.attempt.Items()
		entry := &publisherv1.Letter{Note: r.reader.NoteKey(c.ID), Writes: &publisherv1.DirectWrites{Items: items}, Failure: c.attempt.Failure}
		if c.attempt.Rows != "" {
			open = append(open, &publisherv1.Letter{Note: entry.Note, Writes: &publisherv1.DirectWrites{}, Failure: entry.Failure})
			entry.Note, entry.Failure = r.reader.RowsNoteKey(c.ID, c.attempt.Rows), nil
		}
		entries = append(entries, entry)
	}
	return &publisherv1.Letters{Letters: append(entries, open...)}
}

func resultsOf(cases []*retried, rejections []*routerv1.Rejection) (results []*routerv1.ReplayResult) {
	for _, r := range rejections {
		cases[r.Index].attempt = replay.Fail(r.Reason, "%s", r.Detail)
	}
	for _, c := range cases {
		items, superseded := c.attempt.Items()
		failure := c.attempt.Failure
		results = append(results, &routerv1.ReplayResult{
			Id: c.ID.String(), Replayed: failure == nil, Written: uint32(len(items)), Superseded: uint32(superseded),
			Reason: failure.GetReason(), Detail: failure.GetDetail(),
		})
	}
	return results
}
