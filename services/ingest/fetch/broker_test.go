package fetch

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed/stored"
)

func threePartitions() *brokerFetcher {
	var partitions []*partitionFetch
	for number := range int32(3) {
		partitions = append(partitions, &partitionFetch{Cursor: &Cursor{Topic: "t", Number: number, TopicID: [16]byte{1}}})
	}
	return newBrokerFetcher(partitions)
}

// responseFor returns a fetch response for one partition. Like a newer broker, it identifies the topic only
// by id.
func responseFor(number int32, fill func(*kmsg.FetchResponseTopicPartition)) *kmsg.FetchResponse {
	p := kmsg.NewFetchResponseTopicPartition()
	p.Partition = number
	fill(&p)
	return &kmsg.FetchResponse{Topics: []kmsg.FetchResponseTopic{{TopicID: [16]byte{1}, Partitions: []kmsg.FetchResponseTopicPartition{p}}}}
}

// nextRequestText describes the next fetch request, as "PARTITION@OFFSET " for each partition.
func nextRequestText(b *brokerFetcher, now time.Time) (text string) {
	for _, p := range b.nextRequest(now).Topics[0].Partitions {
		text += fmt.Sprintf("%d@%d ", p.Partition, p.FetchOffset)
	}
	return text
}

func TestAServedPartitionIsRequestedLast(t *testing.T) {
	b, now := threePartitions(), time.Now()
	messages, _, _ := b.handleResponse(responseFor(0, func(p *kmsg.FetchResponseTopicPartition) {
		p.RecordBatches, p.LastStableOffset = stored.Of(0, "a", "b").Bytes(), 3
	}), now)
	if got := nextRequestText(b, now); got != "1@0 2@0 0@2 " || len(messages) != 1 || !messages[0].Backlog {
		t.Errorf("asks for %s after %v", got, messages)
	}
}

func TestAResponseWithNoRoomForAPartitionCountsAsFull(t *testing.T) {
	b := threePartitions()
	for _, end := range []int64{5, 0} {
		_, _, err := b.handleResponse(responseFor(1, func(p *kmsg.FetchResponseTopicPartition) { p.LastStableOffset = end }), time.Now())
		if err != nil || b.responseFull != (end > 0) {
			t.Errorf("with an end of %d: %t, %v", end, b.responseFull, err)
		}
	}
}

func TestOnlyThePartitionWithATransientErrorBacksOff(t *testing.T) {
	b, now := threePartitions(), time.Now()
	_, transientErr, err := b.handleResponse(responseFor(1, func(p *kmsg.FetchResponseTopicPartition) { p.ErrorCode = kerr.NotLeaderForPartition.Code }), now)
	if soon, later := nextRequestText(b, now), nextRequestText(b, now.Add(retryBackoff)); err != nil || !errors.Is(transientErr, kerr.NotLeaderForPartition) || soon != "0@0 2@0 " || later != "0@0 1@0 2@0 " {
		t.Errorf("asks for %s and then %s, after %v and %v", soon, later, transientErr, err)
	}
}

func TestAPartitionWithNoWholeRecordBatchBacksOff(t *testing.T) {
	b, now := threePartitions(), time.Now()
	_, transientErr, _ := b.handleResponse(responseFor(0, func(p *kmsg.FetchResponseTopicPartition) { p.RecordBatches = stored.Of(0, "a").Bytes()[:40] }), now)
	if got := nextRequestText(b, now); got != "1@0 2@0 " || !strings.Contains(fmt.Sprint(transientErr), "no whole record batch of t/0") {
		t.Errorf("asks for %s after %v", got, transientErr)
	}
}

func TestAPermanentErrorEndsTheStream(t *testing.T) {
	for want, fill := range map[string]func(*kmsg.FetchResponseTopicPartition){
		"t/1 no longer holds":           func(p *kmsg.FetchResponseTopicPartition) { p.ErrorCode = kerr.OffsetOutOfRange.Code },
		"sends its readers to broker 2": func(p *kmsg.FetchResponseTopicPartition) { p.PreferredReadReplica = 2 },
		"TOPIC_AUTHORIZATION_FAILED":    func(p *kmsg.FetchResponseTopicPartition) { p.ErrorCode = kerr.TopicAuthorizationFailed.Code },
		"back to offset 0":              func(p *kmsg.FetchResponseTopicPartition) { p.DivergingEpoch.EndOffset = 0 },
	} {
		b := threePartitions()
		b.partitions[1].Offset = 3
		if _, _, err := b.handleResponse(responseFor(1, fill), time.Now()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
