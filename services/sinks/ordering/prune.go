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

// After a scan, the next scan waits scanPauseFactor times as long as the scan took.
const scanPauseFactor = 4

// Prune removes stamps that the committed watermark has passed, and returns how many stamps are left.
//
// As a rule Prune removes whole buckets, which costs Redis almost nothing. Under a long
// backlog, one partition that is far ahead can keep a bucket from being removed. So if
// more than scanAbove stamps are left, Prune also examines the stamps one by one.
func (s *Stamps) Prune(ctx context.Context, client redis.Cmdable, scanAbove int64) (int64, error) {
	left, err := pruneScript.Run(ctx, client, s.keys, s.streamID, s.committedWatermark).Int64()
	if began := time.Now(); err == nil && left > scanAbove && s.committedWatermark > s.scannedWatermark && began.After(s.nextScan) {
		var removed int64
		removed, err = s.scan(ctx, client)
		left, s.scannedWatermark, s.nextScan = left-removed, s.committedWatermark, time.Now().Add(scanPauseFactor*time.Since(began))
	}
	if err != nil {
		return 0, fmt.Errorf("removing old stamps from Redis: %w", err)
	}
	return left, nil
}

// scan goes through both buckets page by page, and removes each stamp that the committed watermark has passed.
func (s *Stamps) scan(ctx context.Context, client redis.Cmdable) (removed int64, _ error) {
	for _, bucket := range s.keys[1:] {
		for cursor, more := "0", true; more; more = cursor != "0" {
			reply, err := scanScript.Run(ctx, client, []string{s.keys[0], bucket}, s.streamID, s.committedWatermark, cursor).Slice()
			if err != nil {
				return 0, err
			}
			cursor, removed = reply[0].(string), removed+reply[1].(int64)
		}
	}
	return removed, nil
}
