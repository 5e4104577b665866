package deadletters

import (
	"cmp"
	"context"
	"math"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// List cuts each key and value to previewBytes. A full page then stays within the
// 4 MiB that a gRPC client accepts by default.
const (
	defaultListPageSize, maxListPageSize = 100, 250
	previewBytes                         = 4 << 10
)

// List returns a page of letters, newest first.
func List(ctx context.Context, cfg *config.Config, request *routerv1.ListDeadLettersRequest) (*routerv1.ListDeadLettersResponse, error) {
	size, first, err := parsePaging(cmp.Or(request.PageSize, defaultListPageSize), maxListPageSize, request.PageToken, deadletter.ID{Partition: math.MaxInt32})
	if err != nil {
		return nil, err
	}
	response := &routerv1.ListDeadLettersResponse{}
	return response, deadletter.WithReader(ctx, cfg, func(reader *deadletter.Reader) (err error) {
		if response.Letters, err = newestLetters(ctx, reader, request, first, size+1); len(response.Letters) > size {
			response.Letters, response.NextPageToken = response.Letters[:size], response.Letters[size].Id
		}
		return err
	})
}

// Get returns one letter with its whole key and value.
func Get(ctx context.Context, cfg *config.Config, request *routerv1.GetDeadLetterRequest) (*routerv1.GetDeadLetterResponse, error) {
	id, err := deadletter.ParseID(request.Id)
	if err != nil {
		return nil, err
	}
	response := &routerv1.GetDeadLetterResponse{}
	return response, deadletter.WithReader(ctx, cfg, func(reader *deadletter.Reader) (err error) {
		if int(id.Partition) < len(reader.Spans) {
			span := reader.Spans[id.Partition]
			span.From, span.Until = max(span.From, id.Offset), min(span.Until, id.Offset+1)
			err = reader.Read(ctx, span, func(l *deadletter.StoredLetter) error {
				response.Letter = letterToProto(l, math.MaxInt)
				return nil
			})
		}
		if err == nil && response.Letter == nil {
			return errNoLetter(id)
		}
		return err
	})
}

// parsePaging returns the size of a page, and the id at which the page starts.
// A page token is the id of the page's first letter. Without a token, the page starts at first.
func parsePaging(size, maxSize int32, token string, first deadletter.ID) (int, deadletter.ID, error) {
	var err error
	if token != "" {
		first, err = deadletter.ParseID(token)
	}
	if err != nil || size < 0 {
		return 0, first, rpc.Invalidf("page_size must not be negative, and page_token must come from an earlier response")
	}
	return int(min(size, maxSize)), first, nil
}

// letterToProto returns a letter as the API shows it, with its key and value cut to maxBytes each.
func letterToProto(l *deadletter.StoredLetter, maxBytes int) *routerv1.DeadLetter {
	preview := func(b []byte) *string {
		if b == nil {
			return nil
		}
		return new(rpc.ValidUTF8(string(b[:min(len(b), maxBytes)])))
	}
	reason, detail := l.Cause()
	message := &routerv1.DeadLetter{
		Id: l.ID.String(), Time: timestamppb.New(l.Time), Route: rpc.ValidUTF8(l.Route), Reason: rpc.ValidUTF8(reason), Detail: rpc.ValidUTF8(detail),
		SourceTopic: rpc.ValidUTF8(l.Source.Topic), Position: &routerv1.SourcePosition{Partition: l.Source.Number, Offset: l.Offset},
		Key: preview(l.Key), Value: preview(l.Value), Omitted: l.Omitted, Truncated: max(len(l.Key), len(l.Value)) > maxBytes,
		Replayed: l.Replayed(),
	}
	for _, sink := range l.OnlySinks {
		message.OnlySinks = append(message.OnlySinks, rpc.ValidUTF8(sink))
	}
	if l.Note != nil {
		message.ReplayTime = timestamppb.New(l.Note.Time)
	}
	return message
}

// newestLetters returns up to n letters that match a request, in descending order of id, starting at first.
// Kafka can only be read forwards, so the function reads windows of offsets, each earlier and larger than the last.
func newestLetters(ctx context.Context, reader *deadletter.Reader, request *routerv1.ListDeadLettersRequest, first deadletter.ID, n int) ([]*routerv1.DeadLetter, error) {
	var found []*routerv1.DeadLetter
	for _, span := range slices.Backward(reader.Spans) {
		if span.Number > first.Partition {
			continue
		} else if span.Number == first.Partition {
			span.Until = min(span.Until, first.Offset+1)
		}
		for size := int64(4 * n); len(found) < n && span.From < span.Until; size *= 4 {
			window := kafkaconn.Span{Partition: span.Partition, From: max(span.From, span.Until-size), Until: span.Until}
			var inWindow []*routerv1.DeadLetter
			err := reader.Read(ctx, window, func(l *deadletter.StoredLetter) error {
				if l.Matches(request.Route, request.Reason) && (request.IncludeReplayed || !l.Replayed()) {
					inWindow = append(inWindow, letterToProto(l, previewBytes))
					inWindow = inWindow[max(0, len(found)+len(inWindow)-n):] // Only the newest letters fit into the page.
				}
				return nil
			})
			if err != nil {
				return nil, err
			}
			slices.Reverse(inWindow)
			found, span.Until = append(found, inWindow...), window.From
		}
	}
	return found, nil
}

func errNoLetter(id deadletter.ID) error {
	return rpc.Errorf(codes.NotFound, "UNKNOWN_LETTER", "there is no dead letter %s; see: shunt dead list", id)
}
