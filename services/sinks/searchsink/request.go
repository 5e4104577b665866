package searchsink

import (
	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

const (
	// MaxRequestBytes is the size at which a new request is started, between two source records.
	// OpenSearch and Elasticsearch take 100 MB by default, but some hosted servers take only 10 MB.
	MaxRequestBytes = 5 << 20
	// actionBytes is about the size of an action's line without its index and id.
	actionBytes = 100
)

// The reasons of the sink's dead letters.
const (
	reasonRejected = "DOCUMENT_REJECTED"
	reasonTooLarge = "DOCUMENT_TOO_LARGE"
)

// request is one bulk request and its result. Once sending has started, only client.send changes the
// request, until done is closed.
type request struct {
	body  []byte
	items []item
	// created has a hash of the index and id of each "create" action. Such an action writes a document only if
	// the document is missing.
	created map[uint64]bool

	// err and rejections may be read once done is closed.
	done       chan struct{}
	err        error
	rejections []rejection
}

// item is one action of a bulk request. Its lines are body[start:end]. An item with no lines is not sent.
type item struct {
	start, end int
	deletes    bool
	batch      *sink.Batch
	to         *flowv1.Destination
	source     mark.Partition
	offset     int64
	// ambiguousFailures counts the item's results with outcomeRetryThenReject.
	ambiguousFailures int
}

func (it *item) index() string { return it.to.GetOpensearch().Index }

// needsOneIndex says whether the item's document may be updated or deleted, so that an alias must have only one index.
// For a direct write without a route, that is known only if the write is a delete.
func (it *item) needsOneIndex() bool {
	return it.to.GetOpensearch().Mutable || it.deletes && it.to.Route == ""
}

// rejection is an item that the server refused for good, with the reason and detail of its dead letter.
type rejection struct {
	*item
	reason, detail string
}

func (r *request) isDone() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// mustFollow says whether r must wait for an earlier request, because both requests create
// the same document. A "create" action has no version, so the first action to arrive wins.
func (r *request) mustFollow(earlier *request) bool {
	for hash := range r.created {
		if earlier.created[hash] {
			return true
		}
	}
	return false
}

// await waits until the request is done, and rejects those writes of the batch that the server refused.
func (r *request) await(b *sink.Batch) error {
	<-r.done
	if r.err != nil {
		return r.err
	}
	for _, rejected := range r.rejections {
		if rejected.batch == b {
			b.Reject(&sink.Write{Source: rejected.source, Offset: rejected.offset, Destination: rejected.to}, rejected.reason, rejected.detail)
		}
	}
	return nil
}
