package searchsink

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"strconv"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

const (
	// MaxRequestBytes is where a request is cut, between two records. Both
	// servers take 100 MB by default, and some hosted ones only 10.
	MaxRequestBytes = 5 << 20
	// actionBytes is about the size of an action's line without its index and id.
	actionBytes = 100
)

// The reasons of the sink's dead letters.
const (
	ReasonRejected = "DOCUMENT_REJECTED"
	ReasonTooLarge = "DOCUMENT_TOO_LARGE"
)

// request is the body of a bulk request. Once it is started, only deliver changes it, until done is closed.
type request struct {
	body  []byte
	items []item
	// created has a hash of each document that is written only if it is missing.
	created map[uint64]bool

	done     chan struct{}
	err      error
	refusals []refusal
}

// item is one action. Its lines are body[start:end].
type item struct {
	start, end int
	deletes    bool
	batch      *sink.Batch
	to         *flowv1.Destination
	source     mark.Partition
	offset     int64
	// crashes counts the answers with the outcome suspect.
	crashes int
}

func (it *item) index() string { return it.to.GetOpensearch().Index }

// needsOneIndex says whether the item's document may be updated or deleted. Of a write with no route, that is known only for a delete.
func (it *item) needsOneIndex() bool {
	return it.to.GetOpensearch().Mutable || it.deletes && it.to.Route == ""
}

type refusal struct {
	*item
	reason, detail string
}

func (r *request) ended() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// mustFollow says whether both requests create one document. Such writes have no version to order them.
func (r *request) mustFollow(earlier *request) bool {
	for document := range r.created {
		if earlier.created[document] {
			return true
		}
	}
	return false
}

// settle waits for the request, and rejects the batch's writes that the server refused.
func (r *request) settle(b *sink.Batch) error {
	<-r.done
	if r.err != nil {
		return r.err
	}
	for _, f := range r.refusals {
		if f.batch == b {
			b.Reject(&sink.Write{Source: f.source, Offset: f.offset, Destination: f.to}, f.reason, f.detail)
		}
	}
	return nil
}

// encoder turns writes into requests.
type encoder struct {
	// size is the room to make for a body.
	size    int
	request *request
	batch   *sink.Batch

	// to is the last write's destination, index its quoted index, and indexErr is set if the index has an illegal name.
	to       *flowv1.OpenSearchDestination
	index    []byte
	indexErr error

	// version is that of the record in hand, whose items start at first.
	version int64
	source  mark.Partition
	first   int
	// written finds those items by their action's index and id. It is filled from the second on.
	written map[string]int
}

var documentSeed = maphash.MakeSeed()

// add appends a write. If that begins a new request, it returns the one before.
func (e *encoder) add(b *sink.Batch, w *sink.Write, version int64) (full *request) {
	if to := w.Destination.GetOpensearch(); to != e.to {
		e.to, e.index, e.indexErr = to, jsonscan.AppendQuoted(e.index[:0], to.Index), checkIndexName(to.Index)
	}
	if err := cmp.Or(e.indexErr, checkID(w.Key), checkDocument(w.Value)); err != nil {
		b.Reject(w, ReasonRejected, err.Error())
		return nil
	}
	if version != e.version || w.Source != e.source {
		if e.request != nil && len(e.request.body)+len(w.Value) > MaxRequestBytes {
			full, e.request = e.request, nil
		}
		if e.request == nil {
			e.request, e.batch = &request{body: make([]byte, 0, e.size), done: make(chan struct{})}, nil
		}
		e.version, e.source, e.first, e.written = version, w.Source, len(e.request.items), nil
	}
	r := e.request
	if b != e.batch {
		e.batch = b
		b.AddWait(func() error { return r.settle(b) })
	}
	start := len(r.body)
	r.body = e.appendLines(r.body, w)
	r.items = append(r.items, item{start: start, end: len(r.body), deletes: w.Value == nil, batch: b, to: w.Destination, source: w.Source, offset: w.Offset})
	e.noteDocument()
	return full
}

func (e *encoder) creates(w *sink.Write) bool { return e.to.KeepFirst && w.Value != nil }

func (e *encoder) appendLines(dst []byte, w *sink.Write) []byte {
	switch {
	case e.creates(w):
		dst = append(dst, `{"create":`...)
	case w.Value == nil:
		dst = append(dst, `{"delete":`...)
	default:
		dst = append(dst, `{"index":`...)
	}
	dst = append(append(append(dst, `{"_index":`...), e.index...), `,"_id":`...)
	dst = jsonscan.AppendQuoted(dst, w.Key)
	if !e.creates(w) {
		// With gte a repeated delete renews the server's memory of it.
		dst = append(strconv.AppendInt(append(dst, versionMember...), e.version, 10), `,"version_type":"external_gte"`...)
	}
	dst = append(dst, "}}\n"...)
	if w.Value == nil {
		return dst
	}
	dst = append(dst, w.Value...)
	// In JSON a line break can only be white space.
	for rest := dst[len(dst)-len(w.Value):]; ; {
		i := bytes.IndexByte(rest, '\n')
		if i < 0 {
			return append(dst, '\n')
		}
		rest[i], rest = ' ', rest[i:]
	}
}

const versionMember = `,"version":`

// document returns the part of an item's action that names its index and id, and whether it has a version.
func (r *request) document(i int) (name []byte, versioned bool) {
	line, _, _ := bytes.Cut(r.body[r.items[i].start:], []byte("\n"))
	// A quote within an index or id is escaped, so neither can hold the member.
	name, _, versioned = bytes.Cut(line[bytes.IndexByte(line, ':'):], []byte(versionMember))
	return name, versioned
}

// noteDocument keeps the latest item in order with others for its document. A
// record's writes share a version, so only the last to each document is sent.
func (e *encoder) noteDocument() {
	r := e.request
	last := len(r.items) - 1
	if last == e.first && !e.to.KeepFirst {
		return
	}
	name, versioned := r.document(last)
	if !versioned {
		if r.created == nil {
			r.created = map[uint64]bool{}
		}
		r.created[maphash.Bytes(documentSeed, name)] = true
		return
	}
	if e.written == nil {
		e.written = map[string]int{}
		if first, versioned := r.document(e.first); versioned && e.first < last {
			e.written[string(first)] = e.first
		}
	}
	if earlier, found := e.written[string(name)]; found {
		r.items[earlier].end = r.items[earlier].start
	}
	e.written[string(name)] = last
}
