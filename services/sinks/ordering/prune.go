package ordering

import (
	"context"
	_ "embed"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

var (
	//go:embed prune.lua
	pruneSource string
	pruneScript = redis.NewScript(pruneSource)
	//go:embed scan.lua
	scanSource string
	scanScript = redis.NewScript(scanSource)
)

// pausePerScan is how many times as long as a scan took the next one waits.
const pausePerScan = 4

// Prune removes stamps that the watermark has passed, and returns how many stamps are left.
//
// As a rule it removes whole generations, which costs Redis nothing. Under a long backlog, one
// partition that is far ahead keeps a generation alive. So more than scanAbove stamps are scanned one by one.
func (s *Stamps) Prune(ctx context.Context, client redis.Cmdable, scanAbove int64) (int64, error) {
	left, err := pruneScript.Run(ctx, client, s.keys, s.stream, s.committed).Int64()
	if began := time.Now(); err == nil && left > scanAbove && s.committed > s.scanned && began.After(s.nextScan) {
		var removed int64
		removed, err = s.scan(ctx, client)
		left, s.scanned, s.nextScan = left-removed, s.committed, time.Now().Add(pausePerScan*time.Since(began))
	}
	if err != nil {
		return 0, fmt.Errorf("removing old stamps from Redis: %w", err)
	}
	return left, nil
}

func (s *Stamps) scan(ctx context.Context, client redis.Cmdable) (removed int64, _ error) {
	for _, generation := range s.keys[1:] {
		for cursor, more := "0", true; more; more = cursor != "0" {
			reply, err := scanScript.Run(ctx, client, []string{s.keys[0], generation}, s.stream, s.committed, cursor).Slice()
			if err != nil {
				return 0, err
			}
			cursor, removed = reply[0].(string), removed+reply[1].(int64)
		}
	}
	return removed, nil
}
