// Package deadletter defines how dead letters are stored in Kafka, and reads them back.
//
// A dead letter is a Kafka record with the key and value of a source record, and with headers that
// say why the source record was not delivered. A replay does not change the letter. It writes a
// Note with its result to a second topic, and a Reader joins the letters with their notes.
//
// Read deadletter.go first, then reader.go.
package deadletter

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/mark"
)

const (
	versionHeader   = "shunt.version"
	reasonHeader    = "shunt.reason"
	detailHeader    = "shunt.detail"
	routeHeader     = "shunt.route"
	topicHeader     = "shunt.topic"
	partitionHeader = "shunt.partition"
	offsetHeader    = "shunt.offset"
	omittedHeader   = "shunt.omitted"
	topicIDHeader   = "shunt.topic_id"
	rowsHeader      = "shunt.rows"
	sinkHeader      = "shunt.sink"
	outputsHeader   = "shunt.outputs"
	countHeader     = "shunt.output_count"
	onlySinksHeader = "shunt.only_sinks"
	groupHeader     = "shunt.group"
)

// maxDetailChars limits the detail, so that a letter without the source record's key and value fits
// any topic.
const maxDetailChars = 500

// Letter is a source record that a route, or all routes, could not deliver.
type Letter struct {
	// Reason is a stable name such as INVALID_MESSAGE, and Detail the cause in words.
	Reason, Detail string
	// Route is empty for a record that could not be read.
	Route  string
	Source mark.Partition
	Offset int64
	// Key and Value are the source record's, unless Omitted.
	Key, Value []byte
	// Omitted means that the letter lacks the source record's key and value. They may hold masked
	// columns, or were too large for the topic, or were gone from the source.
	Omitted bool
	// TopicID is Kafka's id of the source topic, in hex. The id is needed because a recreated topic
	// uses the same offsets again.
	TopicID string
	// Rows lists the rows that the route failed on, if the source record has several rows.
	Rows List
	// Sink is the sink that refused some of the route's outputs, if any did. The route then made
	// its outputs for all rows except those in Rows.
	Sink string
	// Outputs lists the outputs that Kafka refused, and OutputCount is the number of outputs that
	// the route made for Kafka. Outputs is empty if Kafka refused all of them.
	Outputs     List
	OutputCount int
	// OnlySinks, if set, are the sinks that lack the route's outputs. The other sinks had passed the record when the route failed.
	OnlySinks []string
	// Group is the consumer group that made the letter, if known. Groups with the same pipeline
	// name share one dead letter topic.
	Group string
}

// TopicID returns a topic's id in hex, which is the form of Letter.TopicID.
func TopicID(id [16]byte) string { return hex.EncodeToString(id[:]) }

// TopicIDs returns the ids of the partitions' topics in hex, by topic name.
func TopicIDs(partitions []*flowv1.Partition) map[string]string {
	ids := map[string]string{}
	for _, p := range partitions {
		ids[p.Topic] = hex.EncodeToString(p.TopicId)
	}
	return ids
}

// RecordThatFits returns the most complete form of the letter that fits accepts. It first omits the
// source record's key and value, which a replay can read from the source. If the letter is still
// too large, it replaces Rows and Outputs with "?". That last form is returned even if it does not
// fit.
func (l Letter) RecordThatFits(fits func(*kgo.Record) bool) kgo.Record {
	if r := l.Record(); fits(&r) {
		return r
	}
	l.Omitted = true
	if r := l.Record(); fits(&r) {
		return r
	}
	for _, list := range []*List{&l.Rows, &l.Outputs} {
		if len(*list) > len(unknownList) {
			*list = unknownList
		}
	}
	return l.Record()
}

// Record returns the letter as a Kafka record. The caller sets the topic.
func (l Letter) Record() kgo.Record {
	header := func(name, value string) kgo.RecordHeader { return kgo.RecordHeader{Key: name, Value: []byte(value)} }
	r := kgo.Record{Headers: []kgo.RecordHeader{
		header(versionHeader, strconv.Itoa(mark.FormatVersion)),
		header(reasonHeader, l.Reason),
		header(detailHeader, fmt.Sprintf("%.*s", maxDetailChars, l.Detail)),
		header(routeHeader, l.Route),
		header(topicHeader, l.Source.Topic),
		header(partitionHeader, strconv.Itoa(int(l.Source.Number))),
		header(offsetHeader, strconv.FormatInt(l.Offset, 10)),
	}}
	for _, h := range [][2]string{{topicIDHeader, l.TopicID}, {rowsHeader, string(l.Rows)}, {sinkHeader, l.Sink}, {onlySinksHeader, strings.Join(l.OnlySinks, ",")}, {groupHeader, l.Group}} {
		if h[1] != "" {
			r.Headers = append(r.Headers, header(h[0], h[1]))
		}
	}
	if l.Outputs != "" {
		r.Headers = append(r.Headers, header(outputsHeader, string(l.Outputs)), header(countHeader, strconv.Itoa(l.OutputCount)))
	}
	if l.Omitted {
		r.Headers = append(r.Headers, header(omittedHeader, "true"))
	} else {
		r.Key, r.Value = l.Key, l.Value
	}
	return r
}

// Parse reads a record of the dead-letter topic.
func Parse(r *kgo.Record) (Letter, error) {
	headers := map[string]string{}
	for _, h := range r.Headers {
		headers[h.Key] = string(h.Value)
	}
	partition, partitionErr := strconv.ParseInt(headers[partitionHeader], 10, 32)
	offset, offsetErr := strconv.ParseInt(headers[offsetHeader], 10, 64)
	count, countErr := strconv.Atoi(cmp.Or(headers[countHeader], "0"))
	if headers[versionHeader] != strconv.Itoa(mark.FormatVersion) || errors.Join(partitionErr, offsetErr, countErr) != nil {
		return Letter{}, mark.UnknownFormat(fmt.Sprintf("the dead letter at %s/%d, offset %d,", r.Topic, r.Partition, r.Offset))
	}
	return Letter{
		Reason: headers[reasonHeader], Detail: headers[detailHeader], Route: headers[routeHeader],
		Source: mark.Partition{Topic: headers[topicHeader], Number: int32(partition)}, Offset: offset,
		Key: r.Key, Value: r.Value, Omitted: headers[omittedHeader] != "",
		TopicID: headers[topicIDHeader], Rows: List(headers[rowsHeader]), Sink: headers[sinkHeader],
		Outputs: List(headers[outputsHeader]), OutputCount: count,
		OnlySinks: slices.Collect(strings.FieldsFuncSeq(headers[onlySinksHeader], func(r rune) bool { return r == ',' })), Group: headers[groupHeader],
	}, nil
}
