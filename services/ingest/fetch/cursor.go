package fetch

import (
	"sync/atomic"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

// Cursor is the read position in one partition. The caller sets the start position, and the Fetcher moves it.
type Cursor struct {
	mark.Partition
	// TopicID is all zeros if the broker gives topics no ids.
	TopicID [16]byte
	// Offset is the next offset to fetch.
	Offset int64
	// LastEpoch is the leader epoch of the record batch before Offset, or -1 if that is not known. The broker
	// uses it to detect that the log was truncated.
	LastEpoch int32
	// watermark is a time in milliseconds since 1970. Every record that was written before it lies below
	// Offset.
	watermark int64
	// Limit, if not nil, is the offset at which reading stops. The record at Limit is not read.
	Limit *int64
	// Ahead, if not nil, is true while the partition must wait for partitions that trail it in time. The
	// caller may change the value while the Fetcher runs.
	Ahead *atomic.Bool
}

// suspended reports whether the partition must be left out of the next fetch request.
func (c *Cursor) suspended() bool {
	return c.reachesLimit(c.Offset) || c.Ahead != nil && c.Ahead.Load()
}

func (c *Cursor) reachesLimit(offset int64) bool { return c.Limit != nil && offset >= *c.Limit }
