package rpc

import (
	"errors"
	"io"
	"strings"
)

// MaxEntries is the most records, writes or ids in one request.
const MaxEntries = 10_000

// Bytes converts an optional string. An absent one is nil, which an empty one is not.
func Bytes(text *string) []byte {
	if text == nil {
		return nil
	}
	return []byte(*text)
}

// Text makes bytes from outside fit for a string field, which must be UTF-8.
func Text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

// RespondToEach gives each request of a stream its response, in order, until the
// caller has sent all or a request fails. The sequence counts from 1.
func RespondToEach[Request, Response any](stream interface {
	Recv() (*Request, error)
	Send(*Response) error
}, answer func(sequence uint64, request *Request) (*Response, error)) error {
	for sequence := uint64(1); ; sequence++ {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		response, err := answer(sequence, request)
		if err != nil {
			return Status(err)
		}
		if err := stream.Send(response); err != nil {
			return err
		}
	}
}

// MaxExplainBytes is the size of the largest message that Router.Explain takes.
const MaxExplainBytes = 16 << 20
