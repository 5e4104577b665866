package router

import (
	"cmp"
	"context"
	"math"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// A page of previews stays within the 4 MiB that a gRPC client takes by default.
const (
	defaultLetterPage, maxLetterPage = 100, 250
	previewBytes                     = 4 << 10
)

// letterPage reads a request's paging. A token is the id of the page's first letter.
func letterPage(size, most int32, token string, first deadletter.ID) (int, deadletter.ID, error) {
	var err error
	if token != "" {
		first, err = deadletter.ParseID(token)
	}
	if err != nil || size < 0 {
		return 0, first, rpc.Invalidf("page_size must not be negative, and page_token must come from an earlier response")
	}
	return int(min(size, most)), first, nil
}

func letterMessage(l *deadletter.Stored, mostBytes int) *routerv1.DeadLetter {
	part := func(b []byte) *string {
		if b == nil {
			return nil
		}
		return new(rpc.Text(string(b[:min(len(b), mostBytes)])))
	}
	reason, detail := l.Cause()
	shown := &routerv1.DeadLetter{
		Id: l.ID.String(), Time: timestamppb.New(l.Time), Route: rpc.Text(l.Route), Reason: rpc.Text(reason), Detail: rpc.Text(detail),
		SourceTopic: rpc.Text(l.Source.Topic), Position: &routerv1.SourcePosition{Partition: l.Source.Number, Offset: l.Offset},
		Key: part(l.Key), Value: part(l.Value), Omitted: l.Omitted, Truncated: max(len(l.Key), len(l.Value)) > mostBytes,
		Replayed: l.Replayed(),
	}
	for _, sink := range l.OnlySinks {
		shown.OnlySinks = append(shown.OnlySinks, rpc.Text(sink))
	}
	if l.Note != nil {
		shown.ReplayTime = timestamppb.New(l.Note.Time)
	}
	return shown
}

// newestLetters returns up to n letters that meet a request, from first down. Kafka reads only forwards, so it goes by windows.
func newestLetters(ctx context.Context, b *deadletter.Reader, request *routerv1.ListDeadLettersRequest, first deadletter.ID, n int) ([]*routerv1.DeadLetter, error) {
	var found []*routerv1.DeadLetter
	for _, span := range slices.Backward(b.Spans) {
		if span.Number > first.Partition {
			continue
		} else if span.Number == first.Partition {
			span.Until = min(span.Until, first.Offset+1)
		}
		for size := int64(4 * n); len(found) < n && span.From < span.Until; size *= 4 {
			window := kafkaconn.Span{Partition: span.Partition, From: max(span.From, span.Until-size), Until: span.Until}
			var last []*routerv1.DeadLetter
			err := b.Read(ctx, window, func(l *deadletter.Stored) error {
				if l.Matches(request.Route, request.Reason) && (request.IncludeReplayed || !l.Replayed()) {
					last = append(last, letterMessage(l, previewBytes))
					last = last[max(0, len(found)+len(last)-n):]
				}
				return nil
			})
			if err != nil {
				return nil, err
			}
			slices.Reverse(last)
			found, span.Until = append(found, last...), window.From
		}
	}
	return found, nil
}

func (s *server) ListDeadLetters(ctx context.Context, request *routerv1.ListDeadLettersRequest) (*routerv1.ListDeadLettersResponse, error) {
	size, first, err := letterPage(cmp.Or(request.PageSize, defaultLetterPage), maxLetterPage, request.PageToken, deadletter.ID{Partition: math.MaxInt32})
	if err != nil {
		return nil, err
	}
	response := &routerv1.ListDeadLettersResponse{}
	return response, deadletter.WithReader(ctx, s.cfg, func(b *deadletter.Reader) (err error) {
		if response.Letters, err = newestLetters(ctx, b, request, first, size+1); len(response.Letters) > size {
			response.Letters, response.NextPageToken = response.Letters[:size], response.Letters[size].Id
		}
		return err
	})
}

func (s *server) GetDeadLetter(ctx context.Context, request *routerv1.GetDeadLetterRequest) (*routerv1.GetDeadLetterResponse, error) {
	id, err := deadletter.ParseID(request.Id)
	if err != nil {
		return nil, err
	}
	response := &routerv1.GetDeadLetterResponse{}
	return response, deadletter.WithReader(ctx, s.cfg, func(b *deadletter.Reader) (err error) {
		if int(id.Partition) < len(b.Spans) {
			span := b.Spans[id.Partition]
			span.From, span.Until = max(span.From, id.Offset), min(span.Until, id.Offset+1)
			err = b.Read(ctx, span, func(l *deadletter.Stored) error {
				response.Letter = letterMessage(l, math.MaxInt)
				return nil
			})
		}
		if err == nil && response.Letter == nil {
			return errNoLetter(id)
		}
		return err
	})
}

func errNoLetter(id deadletter.ID) error {
	return rpc.Errorf(codes.NotFound, "UNKNOWN_LETTER", "there is no dead letter %s; see: shunt dead list", id)
}
