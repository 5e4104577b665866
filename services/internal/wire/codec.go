package wire

import (
	"encoding/binary"
	"io"

	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
)

// Codec is gRPC's protobuf codec, except that the `data` field of a stream's request is sent without a copy
// and is received into a pooled buffer. The bytes on the wire are ordinary protobuf, with that field first.
type Codec struct{}

var protoCodec = encoding.GetCodecV2(protocodec.Name)

// dataTag is the one-byte tag of field 15, which is `data` in both SplitRequest and PublishRequest.
var dataTag = byte(protowire.EncodeTag(15, protowire.BytesType))

// dataOf returns the address of a request's data field, or nil for any other kind of message.
func dataOf(message any) *[]byte {
	switch m := message.(type) {
	case *routerv1.SplitRequest:
		return &m.Data
	case *publisherv1.PublishRequest:
		return &m.Data
	}
	return nil
}

// Name implements encoding.CodecV2.
func (Codec) Name() string { return protocodec.Name }

// Marshal implements encoding.CodecV2. It takes ownership of a request's data, and sets the request's field
// to nil.
func (Codec) Marshal(message any) (mem.BufferSlice, error) {
	field := dataOf(message)
	if field == nil || *field == nil {
		return protoCodec.Marshal(message)
	}
	data := *field
	*field = nil
	rest, err := protoCodec.Marshal(message)
	if err != nil {
		return nil, err
	}
	head := mem.SliceBuffer(protowire.AppendVarint([]byte{dataTag}, uint64(len(data))))
	return append(mem.BufferSlice{head, mem.NewBuffer(&data, &Pool)}, rest...), nil
}

// Unmarshal implements encoding.CodecV2.
func (Codec) Unmarshal(encoded mem.BufferSlice, message any) error {
	field := dataOf(message)
	if field == nil {
		return protoCodec.Unmarshal(encoded, message)
	}
	r := encoded.Reader()
	defer r.Close()
	tag, _ := r.ReadByte()
	size, err := binary.ReadUvarint(r)
	if tag != dataTag || err != nil || size > uint64(r.Remaining()) {
		// Either another encoder did not put data first, or the message is damaged. The standard codec handles both.
		return protoCodec.Unmarshal(encoded, message)
	}
	data, rest := *Pool.Get(int(size)), *Pool.Get(r.Remaining() - int(size))
	defer Release(rest)
	for _, part := range [][]byte{data, rest} {
		if _, err := io.ReadFull(r, part); err != nil {
			return err
		}
	}
	proto.Reset(message.(proto.Message))
	*field = data
	return proto.UnmarshalOptions{Merge: true}.Unmarshal(rest, message.(proto.Message))
}
