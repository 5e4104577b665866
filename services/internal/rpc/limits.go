package rpc

import (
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

// MaxExplainBytes is the size of the largest message that Router.Explain takes.
const MaxExplainBytes = 16 << 20

// MaxEntries is the highest number of records, writes or ids in one request.
const MaxEntries = 10_000

// oversizedMarker is an unknown protobuf field that marks a request as too large. gRPC has only one
// size limit for a whole server, and it reports a codec's error as INTERNAL. So limitedCodec does
// not fail. It leaves the request unparsed, with this field as the only content, and checkSize then
// refuses the request with the right status.
var oversizedMarker = string(protowire.AppendVarint(protowire.AppendTag(nil, protowire.MaxValidNumber, protowire.VarintType), 0))

// limitedCodec applies MaxRequestBytes to all requests except those of the pipeline's own streams.
type limitedCodec struct{ wire.Codec }

func (c limitedCodec) Unmarshal(encoded mem.BufferSlice, request any) error {
	switch m := request.(type) {
	case *routerv1.SplitRequest, *publisherv1.PublishRequest, *publisherv1.DeliverRequest:
	case proto.Message:
		if encoded.Len() > MaxRequestBytes {
			m.ProtoReflect().SetUnknown([]byte(oversizedMarker))
			return nil
		}
	}
	return c.Codec.Unmarshal(encoded, request)
}

// checkSize refuses a request that limitedCodec has marked as too large.
func checkSize(request any) error {
	if m, ok := request.(proto.Message); ok && string(m.ProtoReflect().GetUnknown()) == oversizedMarker {
		return Errorf(codes.ResourceExhausted, "REQUEST_TOO_LARGE", "the request is larger than %d MiB", MaxRequestBytes>>20)
	}
	return nil
}

// limitedStream calls checkSize for each request of a stream.
type limitedStream struct{ grpc.ServerStream }

func (s limitedStream) RecvMsg(request any) error {
	if err := s.ServerStream.RecvMsg(request); err != nil {
		return err
	}
	return checkSize(request)
}
