package redisconn

import (
	"context"
	"errors"
	"io"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9"
)

// explainHook is a redis.Hook that rewrites the errors whose text would hide the cause or show a
// secret.
type explainHook struct{ usesTLS bool }

// explainedError replaces the text of an error. errors.Is and errors.As still find the original
// error.
type explainedError struct {
	text     string
	original error
}

func (e *explainedError) Error() string { return e.text }
func (e *explainedError) Unwrap() error { return e.original }

func (explainHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h explainHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { return h.explain(next(ctx, cmd)) }
}

func (h explainHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		if err != nil && redis.IsExecAbortError(err) {
			// The error of EXEC says only that an earlier command was refused. That command's error
			// has the cause.
			for _, cmd := range cmds {
				if cause := cmd.Err(); cause != nil && !redis.IsExecAbortError(cause) {
					return h.explain(cause)
				}
			}
		}
		return h.explain(err)
	}
}

func (h explainHook) explain(err error) error {
	if _, done := errors.AsType[*explainedError](err); err == nil || done {
		return err
	}
	// Redis quotes the arguments of a command that it does not know. The arguments are cut off,
	// because they hold rows, or the password in the case of AUTH.
	if text, _, quotes := strings.Cut(err.Error(), ", with args beginning with"); quotes {
		return &explainedError{text, err}
	}
	switch {
	case !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE):
		return err
	case h.usesTLS:
		return &explainedError{"Redis closed the connection; if it is running, it may want a client certificate (redis.tls.cert_file)", err}
	}
	return &explainedError{"Redis closed the connection; if it is running, it may want TLS (rediss:// in redis.url)", err}
}
