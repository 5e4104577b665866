package rpc

import (
	"errors"
	"io"
)

// RespondToEach calls respond for each request of a stream, in order, and sends the response. It
// returns when the caller has closed its side of the stream, or at the first error. sequence counts
// the requests from 1.
func RespondToEach[Request, Response any](stream interface {
	Recv() (*Request, error)
	Send(*Response) error
}, respond func(sequence uint64, request *Request) (*Response, error)) error {
	for sequence := uint64(1); ; sequence++ {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		response, err := respond(sequence, request)
		if err != nil {
			return Status(err)
		}
		if err := stream.Send(response); err != nil {
			return err
		}
	}
}
