package rpc

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"runtime/debug"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/wire"
)

// MaxRequestBytes is the size of the largest request, except on the pipeline's own streams.
const MaxRequestBytes = 4 << 20

// gRPC has one size limit for a whole server, and reports a codec's error as
// INTERNAL. So limitedCodec leaves a request that is too large unparsed, with
// this unknown field as its only content, and the guard refuses it.
var oversized = string(protowire.AppendVarint(protowire.AppendTag(nil, protowire.MaxValidNumber, protowire.VarintType), 0))

type limitedCodec struct{ wire.Codec }

func (c limitedCodec) Unmarshal(encoded mem.BufferSlice, request any) error {
	switch m := request.(type) {
	case *routerv1.SplitRequest, *publisherv1.PublishRequest, *publisherv1.DeliverRequest:
	case proto.Message:
		if encoded.Len() > MaxRequestBytes {
			m.ProtoReflect().SetUnknown([]byte(oversized))
			return nil
		}
	}
	return c.Codec.Unmarshal(encoded, request)
}

func checkSize(request any) error {
	if m, ok := request.(proto.Message); ok && string(m.ProtoReflect().GetUnknown()) == oversized {
		return Errorf(codes.ResourceExhausted, "REQUEST_TOO_LARGE", "the request is larger than %d MiB", MaxRequestBytes>>20)
	}
	return nil
}

// guard stands between a request and its handler.
type guard struct{ log *slog.Logger }

func (g guard) unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (_ any, err error) {
	defer g.survive(info.FullMethod, &err)
	if err := checkSize(request); err != nil {
		return nil, err
	}
	return handler(ctx, request)
}

func (g guard) stream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) (err error) {
	defer g.survive(info.FullMethod, &err)
	return handler(server, limitedStream{stream})
}

// survive turns a panic in the handler's own goroutine into the call's error.
func (g guard) survive(method string, err *error) {
	value := recover()
	if value == nil {
		return
	}
	cause := fmt.Sprintf("%T", value) // Only the runtime's own texts are sure to hold no row or secret.
	if fault, ok := value.(runtime.Error); ok {
		cause = fault.Error()
	}
	g.log.Error("a call panicked, which is a bug in Shunt", "method", method, "cause", cause, "stack", string(debug.Stack()))
	*err = Errorf(codes.Internal, "PANIC", "a bug in Shunt ended this call; the service's log has the details")
}

type limitedStream struct{ grpc.ServerStream }

func (s limitedStream) RecvMsg(request any) error {
	if err := s.ServerStream.RecvMsg(request); err != nil {
		return err
	}
	return checkSize(request)
}
