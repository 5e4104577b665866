package redisconn

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// abortCause makes a discarded MULTI fail with the refusal that caused it, such
// as OOM or READONLY. EXEC itself says only that there were "previous errors".
type abortCause struct{}

func (abortCause) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (abortCause) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (abortCause) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		err := next(ctx, commands)
		if err == nil || !redis.IsExecAbortError(err) {
			return err
		}
		for _, command := range commands {
			if cause := command.Err(); cause != nil && !redis.IsExecAbortError(cause) {
				return cause
			}
		}
		return err
	}
}
