package searchsink

import (
	"bytes"
	"cmp"
	"hash/maphash"
	"iter"
	"strconv"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
	"github.com/shunt-cdc/shunt/services/sinks/versions"
)

// encoder turns writes into bulk requests.
type encoder struct {
	// size is the initial capacity of a request's body.
	size int
	// request is the request that is being filled. batch is the last batch that was made to wait for that request.
	request *request
	batch   *sink.Batch

	// to is the last write's destination, and index is that destination's index name as quoted JSON. indexErr
	// is set if the name is illegal.
	to       *flowv1.OpenSearchDestination
	index    []byte
	indexErr error

	// version and source identify the current source record. firstItem is the index of that record's first item in the request.
	version   int64
	source    mark.Partition
	firstItem int
	// itemByDocument has the index of the current record's last item for each documentName.
	// Most records have one item, so the map is made only when it is needed.
	itemByDocument map[string]int
}

var documentSeed = maphash.MakeSeed()

// add appends a write to the current request, or rejects the write if it is illegal.
// If the write starts a new request, add returns the previous request, which is ready to be sent.
func (e *encoder) add(b *sink.Batch, w *sink.Write, version int64) (full *request) {
	if to := w.Destination.GetOpensearch(); to != e.to {
		e.to, e.index, e.indexErr = to, jsonscan.AppendQuoted(e.index[:0], to.Index), checkIndexName(to.Index)
	}
	if err := cmp.Or(e.indexErr, checkID(w.Key), checkDocument(w.Value)); err != nil {
		b.Reject(w, reasonRejected, err.Error())
		return nil
	}
	if version != e.version || w.Source != e.source {
		if e.request != nil && len(e.request.body)+len(w.Value) > MaxRequestBytes {
			full, e.request = e.request, nil
		}
		if e.request == nil {
			e.request, e.batch = &request{body: make([]byte, 0, e.size), done: make(chan struct{})}, nil
		}
		e.version, e.source, e.firstItem, e.itemByDocument = version, w.Source, len(e.request.items), nil
	}
	r := e.request
	if b != e.batch {
		e.batch = b
		b.AddWait(func() error { return r.await(b) })
	}
	start := len(r.body)
	r.body = e.appendLines(r.body, w)
	r.items = append(r.items, item{start: start, end: len(r.body), deletes: w.Value == nil, batch: b, to: w.Destination, source: w.Source, offset: w.Offset})
	e.trackDocument()
	return full
}

// creates says whether the write is a "create" action, which leaves an existing document as it is.
func (e *encoder) creates(w *sink.Write) bool { return e.to.KeepFirst && w.Value != nil }

// appendLines appends the line of the write's action and, unless the write is a delete, the line of the document.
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
		// external_gte accepts an equal version. So a repeated delete restarts the time for which the server remembers the delete.
		dst = append(strconv.AppendInt(append(dst, versionMember...), e.version, 10), `,"version_type":"external_gte"`...)
	}
	dst = append(dst, "}}\n"...)
	if w.Value == nil {
		return dst
	}
	dst = append(dst, w.Value...)
	// A document must be on one line. In valid JSON a line break can only be white space, so a space can
	// replace the line break.
	for rest := dst[len(dst)-len(w.Value):]; ; {
		i := bytes.IndexByte(rest, '\n')
		if i < 0 {
			return append(dst, '\n')
		}
		rest[i], rest = ' ', rest[i:]
	}
}

const versionMember = `,"version":`

// documentName returns the part of an item's action line that names the index and id. It also says whether
// the action has a version.
func (r *request) documentName(i int) (name []byte, versioned bool) {
	line, _, _ := bytes.Cut(r.body[r.items[i].start:], []byte("\n"))
	// A quote within an index name or id is escaped, so neither can contain versionMember.
	name, _, versioned = bytes.Cut(line[bytes.IndexByte(line, ':'):], []byte(versionMember))
	return name, versioned
}

// trackDocument keeps the newest item in order with other items for the same document, where versions can't do so.
// It records a "create" action for mustFollow. The other writes of one source record
// share a version, so trackDocument drops all except the record's last write to each document.
func (e *encoder) trackDocument() {
	r := e.request
	last := len(r.items) - 1
	if last == e.firstItem && !e.to.KeepFirst {
		return
	}
	name, versioned := r.documentName(last)
	if !versioned {
		if r.created == nil {
			r.created = map[uint64]bool{}
		}
		r.created[maphash.Bytes(documentSeed, name)] = true
		return
	}
	if e.itemByDocument == nil {
		e.itemByDocument = map[string]int{}
		if firstName, versioned := r.documentName(e.firstItem); versioned && e.firstItem < last {
			e.itemByDocument[string(firstName)] = e.firstItem
		}
	}
	if earlier, found := e.itemByDocument[string(name)]; found {
		r.items[earlier].end = r.items[earlier].start
	}
	e.itemByDocument[string(name)] = last
}

// encodeAll turns writes into requests, and calls send with each request. size is the room to make for a request's body.
func encodeAll(writes iter.Seq[versions.Write], size int, send func(*request) error) error {
	e := encoder{size: size}
	for w := range writes {
		if full := e.add(w.Batch, w.Write, w.Version); full != nil {
			if err := send(full); err != nil {
				return err
			}
		}
	}
	if e.request == nil {
		return nil
	}
	return send(e.request)
}
