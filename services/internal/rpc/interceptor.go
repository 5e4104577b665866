package rpc

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"runtime/debug"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
)

// interceptor wraps every handler. It refuses requests that are too large, and recovers from
// panics.
type interceptor struct{ log *slog.Logger }

func (i interceptor) unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (_ any, err error) {
	defer i.recoverPanic(info.FullMethod, &err)
	if err := checkSize(request); err != nil {
		return nil, err
	}
	return handler(ctx, request)
}

func (i interceptor) stream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) (err error) {
	defer i.recoverPanic(info.FullMethod, &err)
	return handler(server, limitedStream{stream})
}

// recoverPanic turns a panic in the handler's own goroutine into the call's error.
func (i interceptor) recoverPanic(method string, err *error) {
	value := recover()
	if value == nil {
		return
	}
	// The panic's value may hold a row or a secret, so only its type is logged. The text of a
	// runtime error is safe.
	cause := fmt.Sprintf("%T", value)
	if runtimeErr, ok := value.(runtime.Error); ok {
		cause = runtimeErr.Error()
	}
	i.log.Error("a call panicked, which is a bug in Shunt", "method", method, "cause", cause, "stack", string(debug.Stack()))
	*err = Errorf(codes.Internal, "PANIC", "a bug in Shunt ended this call; the service's log has the details")
}
