package redisconn

import (
	"context"
	"errors"
	"io"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9"
)

// explainer rewrites the errors that would hide their cause, or show a secret.
type explainer struct{ secured bool }

// explained is an error in other words. Code that looks at its kind still finds the original.
type explained struct {
	text     string
	original error
}

func (e *explained) Error() string { return e.text }
func (e *explained) Unwrap() error { return e.original }

func (explainer) DialHook(next redis.DialHook) redis.DialHook { return next }

func (x explainer) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { return x.explain(next(ctx, cmd)) }
}

func (x explainer) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		if err != nil && redis.IsExecAbortError(err) {
			// EXEC says only that an earlier command was refused.
			for _, cmd := range cmds {
				if cause := cmd.Err(); cause != nil && !redis.IsExecAbortError(cause) {
					return x.explain(cause)
				}
			}
		}
		return x.explain(err)
	}
}

func (x explainer) explain(err error) error {
	if _, done := errors.AsType[*explained](err); err == nil || done {
		return err
	}
	// Redis quotes the arguments of a command that it doesn't know: rows, or for AUTH the password.
	if text, _, quotes := strings.Cut(err.Error(), ", with args beginning with"); quotes {
		return &explained{text, err}
	}
	switch {
	case !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE):
		return err
	case x.secured:
		return &explained{"Redis closed the connection; if it is running, it may want a client certificate (redis.tls.cert_file)", err}
	}
	return &explained{"Redis closed the connection; if it is running, it may want TLS (rediss:// in redis.url)", err}
}
