package rpc

import (
	"fmt"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Errorf returns a status with an ErrorInfo, whose reason is a stable name for programs to branch on.
func Errorf(code codes.Code, reason, format string, args ...any) error {
	plain := status.New(code, fmt.Sprintf(format, args...))
	detailed, err := plain.WithDetails(&errdetails.ErrorInfo{Domain: "shunt", Reason: reason})
	if err != nil {
		return plain.Err()
	}
	return detailed.Err()
}

// Invalidf returns the INVALID_ARGUMENT status, for a request that is wrong whatever the state of
// the service.
func Invalidf(format string, args ...any) error {
	return Errorf(codes.InvalidArgument, "INVALID_REQUEST", format, args...)
}

// Status converts an error that a handler is about to return. An error that has no gRPC status yet
// came from a server that Shunt depends on, and becomes UNAVAILABLE. Other errors and nil are
// returned unchanged.
func Status(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	return Errorf(codes.Unavailable, "DEPENDENCY_FAILED", "%v", err)
}

// Reason returns the reason that Errorf gave an error, or "".
func Reason(err error) string {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info.Reason
		}
	}
	return ""
}

// Message returns an error's text without gRPC's prefix.
func Message(err error) string { return status.Convert(err).Message() }
