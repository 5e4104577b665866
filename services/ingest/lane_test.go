package ingest

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed/stored"
)

func threePartitions() *brokerFetcher {
	var turns []*partitionFetch
	for number := range int32(3) {
		turns = append(turns, &partitionFetch{Cursor: &Cursor{Partition: mark.Partition{Topic: "t", Number: number}, TopicID: [16]byte{1}}})
	}
	return newBrokerFetcher(turns)
}

// responseFor is a broker's for one partition, which it names by the topic's id.
func responseFor(number int32, fill func(*kmsg.FetchResponseTopicPartition)) *kmsg.FetchResponse {
	p := kmsg.NewFetchResponseTopicPartition()
	p.Partition = number
	fill(&p)
	return &kmsg.FetchResponse{Topics: []kmsg.FetchResponseTopic{{TopicID: [16]byte{1}, Partitions: []kmsg.FetchResponseTopicPartition{p}}}}
}

func nextRequestText(l *brokerFetcher, now time.Time) (text string) {
	for _, p := range l.nextRequest(now).Topics[0].Partitions {
		text += fmt.Sprintf("%d@%d ", p.Partition, p.FetchOffset)
	}
	return text
}

func TestAServedPartitionGoesToTheBack(t *testing.T) {
	l, now := threePartitions(), time.Now()
	parcels, _, _ := l.handleResponse(responseFor(0, func(p *kmsg.FetchResponseTopicPartition) {
		p.RecordBatches, p.LastStableOffset = stored.Of(0, "a", "b").Bytes(), 3
	}), now)
	if got := nextRequestText(l, now); got != "1@0 2@0 0@2 " || len(parcels) != 1 || !parcels[0].Backlog {
		t.Errorf("asks for %s after %v", got, parcels)
	}
}

func TestAPartitionWithNoRoomInAnAnswerIsNoTrickle(t *testing.T) {
	l := threePartitions()
	for _, end := range []int64{5, 0} {
		_, _, err := l.handleResponse(responseFor(1, func(p *kmsg.FetchResponseTopicPartition) { p.LastStableOffset = end }), time.Now())
		if err != nil || l.responseFull != (end > 0) {
			t.Errorf("with an end of %d: %t, %v", end, l.responseFull, err)
		}
	}
}

func TestAPartitionRestsAloneAfterAPassingFault(t *testing.T) {
	l, now := threePartitions(), time.Now()
	_, doubt, err := l.handleResponse(responseFor(1, func(p *kmsg.FetchResponseTopicPartition) { p.ErrorCode = kerr.NotLeaderForPartition.Code }), now)
	if soon, later := nextRequestText(l, now), nextRequestText(l, now.Add(retryBackoff)); err != nil || !errors.Is(doubt, kerr.NotLeaderForPartition) || soon != "0@0 2@0 " || later != "0@0 1@0 2@0 " {
		t.Errorf("asks for %s and then %s, after %v and %v", soon, later, doubt, err)
	}
}

func TestAnAnswerThatMovesNothingIsNotAskedForAgainAtOnce(t *testing.T) {
	l, now := threePartitions(), time.Now()
	_, doubt, _ := l.handleResponse(responseFor(0, func(p *kmsg.FetchResponseTopicPartition) { p.RecordBatches = stored.Of(0, "a").Bytes()[:40] }), now)
	if got := nextRequestText(l, now); got != "1@0 2@0 " || !strings.Contains(fmt.Sprint(doubt), "no whole record batch of t/0") {
		t.Errorf("asks for %s after %v", got, doubt)
	}
}

func TestALastingFaultEndsTheStream(t *testing.T) {
	for want, fill := range map[string]func(*kmsg.FetchResponseTopicPartition){
		"t/1 no longer holds":           func(p *kmsg.FetchResponseTopicPartition) { p.ErrorCode = kerr.OffsetOutOfRange.Code },
		"sends its readers to broker 2": func(p *kmsg.FetchResponseTopicPartition) { p.PreferredReadReplica = 2 },
		"TOPIC_AUTHORIZATION_FAILED":    func(p *kmsg.FetchResponseTopicPartition) { p.ErrorCode = kerr.TopicAuthorizationFailed.Code },
		"back to offset 0":              func(p *kmsg.FetchResponseTopicPartition) { p.DivergingEpoch.EndOffset = 0 },
	} {
		l := threePartitions()
		l.partitions[1].Offset = 3
		if _, _, err := l.handleResponse(responseFor(1, fill), time.Now()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
