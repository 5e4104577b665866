// Package deadletter is the stored form of a dead letter: a Kafka record with
// the source record's key and value, and headers that say what happened.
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

// maxDetail keeps a letter without its original small enough for any topic.
const maxDetail = 500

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
	// Omitted means that the original may hold masked columns, was too large for the topic, or was gone from the source.
	Omitted bool
	// TopicID is Kafka's id of the source topic, in hex. A recreated topic has the same offsets again.
	TopicID string
	// Rows are those that the route failed on, in a record of several.
	Rows List
	// Sink is set if the route made its outputs, but for those of Rows, and this sink refused some.
	Sink string
	// Outputs are the ones that Kafka refused, among the OutputCount that the route made for it, unless it refused all.
	Outputs     List
	OutputCount int
	// OnlySinks, if set, are the sinks that lack the route's outputs. The other sinks had passed the record when the route failed.
	OnlySinks []string
	// Group is the consumer group that made the letter, if known. Groups with one pipeline name share the topic.
	Group string
}

// TopicID returns a topic's id as a letter has it.
func TopicID(id [16]byte) string { return hex.EncodeToString(id[:]) }

// TopicIDs returns the ids of the partitions' topics in that form, by the topics' names.
func TopicIDs(partitions []*flowv1.Partition) map[string]string {
	ids := map[string]string{}
	for _, p := range partitions {
		ids[p.Topic] = hex.EncodeToString(p.TopicId)
	}
	return ids
}

// RecordThatFits returns the fullest form of the letter that fits. It gives up the
// original first, which a replay finds in the source, and then the lists.
func (l Letter) RecordThatFits(fits func(*kgo.Record) bool) kgo.Record {
	if r := l.Record(); fits(&r) {
		return r
	}
	l.Omitted = true
	if r := l.Record(); fits(&r) {
		return r
	}
	for _, list := range []*List{&l.Rows, &l.Outputs} {
		if len(*list) > len(unknown) {
			*list = unknown
		}
	}
	return l.Record()
}

// Record returns the letter as a record without a topic.
func (l Letter) Record() kgo.Record {
	header := func(name, value string) kgo.RecordHeader { return kgo.RecordHeader{Key: name, Value: []byte(value)} }
	r := kgo.Record{Headers: []kgo.RecordHeader{
		header(versionHeader, strconv.Itoa(mark.FormatVersion)),
		header(reasonHeader, l.Reason),
		header(detailHeader, fmt.Sprintf("%.*s", maxDetail, l.Detail)),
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
