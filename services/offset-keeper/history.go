package keeper

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	keeperv1 "github.com/shunt-cdc/shunt/gen/shunt/offsetkeeper/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rediskey"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// A page ends early once it has maxPageMoves moves, so that the response stays within gRPC's
// default limit of 4 MiB.
const maxPageMoves = 10_000

// historyToken matches a page token. The token has the lastID of two cursors: first for the stream
// of other events, then for the stream of commits.
var historyToken = regexp.MustCompile(`^(\+|[1-9]\d{0,17}-\d{1,18}),(\+|[1-9]\d{0,17}-\d{1,18})$`)

func encodeEvent(moves ...*keeperv1.Move) []byte {
	event, _ := proto.Marshal(&keeperv1.Event{Time: timestamppb.Now(), Moves: moves}) // Only invalid UTF-8 fails, and the names were validated.
	return event
}

// historyCursor reads one history stream from the newest event to the oldest. A group has two such
// Redis streams, one for commits and one for all other events.
type historyCursor struct {
	// lastID is the id of the last stream entry that a page has consumed, or "+" if there is none
	// yet.
	lastID string
	// ids and events are the entries that were read from Redis and are not consumed yet, newest
	// first.
	ids    []string
	events []*keeperv1.Event
}

func (s *service) ListHistory(ctx context.Context, req *keeperv1.ListHistoryRequest) (*keeperv1.ListHistoryResponse, error) {
	group := s.groupOrDefault(req.Group)
	size, err := pageSize(req.PageSize)
	if err != nil {
		return nil, err
	}
	if err := s.checkSelection(group, req.Topics, req.Partition); err != nil {
		return nil, err
	}
	others, commits := &historyCursor{lastID: "+"}, &historyCursor{lastID: "+"}
	if ids := historyToken.FindStringSubmatch(req.PageToken); ids != nil {
		others.lastID, commits.lastID = ids[1], ids[2]
	} else if req.PageToken != "" {
		return nil, errPageToken
	}
	// One event more than a page is read, to learn whether another page follows.
	if err = s.store.readHistory(ctx, others, rediskey.Events(group), size+1); err == nil && !req.SkipCommits {
		err = s.store.readHistory(ctx, commits, rediskey.Commits(group), size+1)
	}
	if err != nil {
		return nil, rpc.Status(err)
	}
	return historyPage(req, size, others, commits), nil
}

// historyPage merges the events of the two cursors into one page, newest first. It keeps only the
// moves of the requested topics and partition.
func historyPage(req *keeperv1.ListHistoryRequest, size int, others, commits *historyCursor) *keeperv1.ListHistoryResponse {
	topics := map[string]bool{}
	for _, topic := range req.Topics {
		topics[topic] = true
	}
	unwanted := func(m *keeperv1.Move) bool {
		return m.Topic != "" && (len(topics) > 0 && !topics[m.Topic] || req.Partition != nil && m.Partition != *req.Partition)
	}
	resp, moves := &keeperv1.ListHistoryResponse{}, 0
	for taken := 0; len(others.events)+len(commits.events) > 0; taken++ {
		if taken == size || moves >= maxPageMoves {
			resp.NextPageToken = others.lastID + "," + commits.lastID
			break
		}
		newer := others
		if len(others.events) == 0 || len(commits.events) > 0 && commits.events[0].Time.AsTime().After(others.events[0].Time.AsTime()) {
			newer = commits
		}
		event := newer.events[0]
		newer.lastID, newer.ids, newer.events = newer.ids[0], newer.ids[1:], newer.events[1:]
		if event.Moves = slices.DeleteFunc(event.Moves, unwanted); len(event.Moves) > 0 {
			resp.Events, moves = append(resp.Events, event), moves+len(event.Moves)
		}
	}
	return resp
}

// readHistory reads the next count events of the stream at key into the cursor. The first read of a
// stream may return one event more.
func (st *store) readHistory(ctx context.Context, cursor *historyCursor, key string, count int) error {
	// The range includes the entry at lastID, which an earlier page has consumed.
	messages, err := st.redis.XRevRangeN(ctx, key, cursor.lastID, "-", int64(count+1)).Result()
	if err != nil {
		return fmt.Errorf("reading the history from Redis: %w", err)
	}
	for _, message := range slices.DeleteFunc(messages, func(m redis.XMessage) bool { return m.ID == cursor.lastID }) {
		event := &keeperv1.Event{}
		text, _ := message.Values["event"].(string)
		if message.Values["version"] != strconv.Itoa(mark.FormatVersion) || proto.Unmarshal([]byte(text), event) != nil {
			return rpc.Errorf(codes.DataLoss, "UNKNOWN_FORMAT", "%v", mark.UnknownFormat("entry "+message.ID+" of "+key))
		}
		cursor.ids, cursor.events = append(cursor.ids, message.ID), append(cursor.events, event)
	}
	return nil
}
