package deadletters

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

const (
	// These limit the page of letters that one call replays.
	maxReplayLetters, maxReplayBytes = 5000, 32 << 20
)

// pageSizing says how a page allows for the records that its letters leave out, whose sizes are not known.
type pageSizing struct {
	// bytesEach is what each such record counts for. maxBytes limits the real size of all such records.
	bytesEach, maxBytes int
}

// Each page reads all notes, and may read the sources to their ends. So a page first assumes that the
// records are small, and is as large as possible. Only if the records are too large for that is the page made smaller.
var (
	assumeSmallRecords = pageSizing{bytesEach: 0, maxBytes: maxReplayBytes}
	assumeLargeRecords = pageSizing{bytesEach: 32 << 10, maxBytes: math.MaxInt}
)

// Selection describes the letters that a replay request asks for.
type Selection struct {
	request *routerv1.ReplayDeadLettersRequest
	// ids is empty if the request names no ids.
	ids map[deadletter.ID]bool
	// first is the id at which the page starts.
	first    deadletter.ID
	pageSize int
}

// ParseSelection checks a replay request.
func ParseSelection(request *routerv1.ReplayDeadLettersRequest) (s Selection, err error) {
	switch {
	case len(request.Ids) == 0 && request.Route == "" && request.Reason == "" && !request.All:
		return s, rpc.Invalidf("say which letters to replay: ids, a route, a reason, or all")
	case len(request.Ids) > rpc.MaxEntries:
		return s, rpc.Invalidf("expected at most %d ids", rpc.MaxEntries)
	}
	s = Selection{request: request, ids: map[deadletter.ID]bool{}}
	for _, text := range request.Ids {
		id, err := deadletter.ParseID(text)
		if err != nil {
			return s, err
		}
		s.ids[id] = true
	}
	s.pageSize, s.first, err = parsePaging(cmp.Or(request.PageSize, maxReplayLetters), maxReplayLetters, request.PageToken, deadletter.ID{})
	return s, err
}

// errPageFull stops the reading of letters early.
var errPageFull = errors.New("the page is full")

// oldestLetters returns a page of the selected letters that have not been replayed yet, and the next page's token.
// If the selection names ids, the function reads on past a full page, to check that all those letters exist.
func oldestLetters(ctx context.Context, reader *deadletter.Reader, s Selection, sizing pageSizing) (page []*deadletter.StoredLetter, token string, err error) {
	missingIDs, pageBytes := maps.Clone(s.ids), 0
	maps.DeleteFunc(missingIDs, func(id deadletter.ID, _ bool) bool { return id.Compare(s.first) < 0 })
	for _, span := range reader.Spans[min(int(s.first.Partition), len(reader.Spans)):] {
		if span.Number == s.first.Partition {
			span.From = max(span.From, s.first.Offset)
		}
		err := reader.Read(ctx, span, func(l *deadletter.StoredLetter) error {
			delete(missingIDs, l.ID)
			switch {
			case token != "" || l.Replayed() || !l.Matches(s.request.Route, s.request.Reason) || len(s.ids) > 0 && !s.ids[l.ID]:
			case len(page) == s.pageSize || pageBytes >= maxReplayBytes:
				token = l.ID.String()
			default:
				l.Key, l.Value = bytes.Clone(l.Key), bytes.Clone(l.Value)
				if page, pageBytes = append(page, l), pageBytes+len(l.Key)+len(l.Value); l.Omitted {
					pageBytes += sizing.bytesEach
				}
			}
			if len(missingIDs) == 0 && (token != "" || len(s.ids) > 0) {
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
	if len(missingIDs) > 0 {
		return nil, "", errNoLetter(slices.MinFunc(slices.Collect(maps.Keys(missingIDs)), deadletter.ID.Compare))
	}
	return page, token, nil
}
