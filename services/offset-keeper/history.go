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

// A page ends early once it has this many moves, which keeps it within gRPC's usual 4 MiB.
const maxPageMoves = 10_000

// A page token has a place in each of the two histories: "+" for its newest end, or the last id read.
var historyToken = regexp.MustCompile(`^(\+|[1-9]\d{0,17}-\d{1,18}),(\+|[1-9]\d{0,17}-\d{1,18})$`)

func encodeEvent(moves ...*keeperv1.Move) []byte {
	event, _ := proto.Marshal(&keeperv1.Event{Time: timestamppb.Now(), Moves: moves}) // Its strings are checked names.
	return event
}

// shelf is one of a group's histories, read from a place towards the past.
type shelf struct {
	place  string
	ids    []string
	events []*keeperv1.Event
}

func (s *service) ListHistory(ctx context.Context, req *keeperv1.ListHistoryRequest) (*keeperv1.ListHistoryResponse, error) {
	group := s.group(req.Group)
	size, err := pageSize(req.PageSize)
	if err != nil {
		return nil, err
	}
	if err := s.checkSelection(group, req.Topics, req.Partition); err != nil {
		return nil, err
	}
	others, commits := &shelf{place: "+"}, &shelf{place: "+"}
	if places := historyToken.FindStringSubmatch(req.PageToken); places != nil {
		others.place, commits.place = places[1], places[2]
	} else if req.PageToken != "" {
		return nil, errPageToken
	}
	// One more than a page, to know whether another follows.
	if err = s.store.fill(ctx, others, rediskey.Events(group), size+1); err == nil && !req.SkipCommits {
		err = s.store.fill(ctx, commits, rediskey.Commits(group), size+1)
	}
	if err != nil {
		return nil, rpc.Status(err)
	}
	return historyPage(req, size, others, commits), nil
}

// historyPage takes the newest events off the shelves, and keeps the moves that were asked for.
func historyPage(req *keeperv1.ListHistoryRequest, size int, others, commits *shelf) *keeperv1.ListHistoryResponse {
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
			resp.NextPageToken = others.place + "," + commits.place
			break
		}
		newer := others
		if len(others.events) == 0 || len(commits.events) > 0 && commits.events[0].Time.AsTime().After(others.events[0].Time.AsTime()) {
			newer = commits
		}
		event := newer.events[0]
		newer.place, newer.ids, newer.events = newer.ids[0], newer.ids[1:], newer.events[1:]
		if event.Moves = slices.DeleteFunc(event.Moves, unwanted); len(event.Moves) > 0 {
			resp.Events, moves = append(resp.Events, event), moves+len(event.Moves)
		}
	}
	return resp
}

func (st *store) fill(ctx context.Context, s *shelf, key string, count int) error {
	// The range includes its start, which was read already.
	messages, err := st.redis.XRevRangeN(ctx, key, s.place, "-", int64(count+1)).Result()
	if err != nil {
		return fmt.Errorf("reading the history from Redis: %w", err)
	}
	for _, message := range slices.DeleteFunc(messages, func(m redis.XMessage) bool { return m.ID == s.place }) {
		event := &keeperv1.Event{}
		text, _ := message.Values["event"].(string)
		if message.Values["version"] != strconv.Itoa(mark.FormatVersion) || proto.Unmarshal([]byte(text), event) != nil {
			return rpc.Errorf(codes.DataLoss, "UNKNOWN_FORMAT", "%v", mark.UnknownFormat("entry "+message.ID+" of "+key))
		}
		s.ids, s.events = append(s.ids, message.ID), append(s.events, event)
	}
	return nil
}
