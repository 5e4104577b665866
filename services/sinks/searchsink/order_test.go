package searchsink

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// Streams end at random points. Each new stream rereads from a random position that the offset-keeper could hold.
func TestNoRepeatedWriteTakesADocumentBack(t *testing.T) {
	for seed := range uint64(20) {
		f, random := newFixture(t), rand.New(rand.NewPCG(seed, 0))
		log := make([]write, 120)
		for i := range log {
			log[i] = newWrite(int64(3*i), fmt.Sprint(random.IntN(5)), fmt.Sprintf(`{"n":%d}`, i))
			if random.IntN(4) == 0 {
				log[i].value = ""
			}
		}
		want, reached, kafka, keeper := map[string]string{}, 0, 0, 0
		for kafka < len(log) {
			keeper += random.IntN(kafka - keeper + 1)
			s := f.beginStream(1, log[keeper].offset)
			for at := keeper; at < len(log) && random.IntN(8) > 0; {
				end := min(at+1+random.IntN(9), len(log))
				s.mustWrite(log[at:end]...)
				for at = end; reached < end; reached++ {
					if want["i/"+log[reached].id] = log[reached].value; log[reached].value == "" {
						delete(want, "i/"+log[reached].id)
					}
				}
				f.expectDocuments(want)
				if random.IntN(3) == 0 {
					s.committed.Store(s.sequence)
					kafka = max(kafka, end)
				}
			}
		}
	}
}

func TestARereadLongAfterADeleteLeavesTheDocumentDeleted(t *testing.T) {
	f := newFixture(t)
	s := f.beginStream(1, 0)
	s.mustWrite(newWrite(0, "a", `{}`))
	s.mustWrite(newWrite(1, "a", ""))
	s.committed.Store(s.sequence)
	s.mustWrite(newWrite(2, "b", `{}`))
	s.mustWrite(newWrite(3, "b", ""))
	f.search.ForgetDeletes()

	s = f.beginStream(1, 0)
	s.mustWrite(newWrite(0, "a", `{}`))
	f.expectDocuments(map[string]string{}) // A write whose batch Kafka had committed is not sent again.
	s.mustWrite(newWrite(1, "a", ""), newWrite(2, "b", `{}`))
	s.mustWrite(newWrite(3, "b", ""))
	f.expectDocuments(map[string]string{})
}

func TestAStalePublisherCannotWrite(t *testing.T) {
	f := newFixture(t)
	stale, current := f.beginStream(1, 0), f.beginStream(1, 0)
	current.mustWrite(newWrite(0, "a", `{}`), newWrite(1, "a", ""))
	f.search.ForgetDeletes()
	if _, err := stale.tryWrite(newWrite(0, "a", `{}`)); rpc.Reason(err) != "MARK_MOVED" {
		t.Errorf("the stale write gave %v", err)
	}
	f.expectDocuments(map[string]string{})
}

func TestNothingIsSentAfterTheLease(t *testing.T) {
	f := newFixture(t)
	f.client.lease = -time.Second
	if _, err := f.beginStream(1, 0).tryWrite(newWrite(0, "a", `{}`)); err == nil || !strings.Contains(err.Error(), "held up") {
		t.Errorf("the late write gave %v", err)
	}
	f.expectDocuments(map[string]string{})
}

// blockNextRequest keeps the next request from reaching the fake server until release is closed.
func (f *fixture) blockNextRequest() (arrived, release chan struct{}) {
	arrived, release = make(chan struct{}), make(chan struct{})
	var blocked atomic.Bool
	f.interceptHTTP = func(http.ResponseWriter, *http.Request) bool {
		if !blocked.Swap(true) {
			close(arrived)
			<-release
		}
		return false
	}
	return arrived, release
}

func TestARequestThatArrivesLateLoses(t *testing.T) {
	f := newFixture(t)
	arrived, release := f.blockNextRequest()
	late, err := f.beginStream(1, 0).startWrite(newWrite(0, "a", `{"n":0}`), newWrite(1, "b", `{"n":1}`))
	f.must(err)
	<-arrived
	f.beginStream(1, 0).mustWrite(newWrite(0, "a", `{"n":0}`), newWrite(1, "b", `{"n":1}`), newWrite(2, "a", `{"n":2}`), newWrite(3, "b", ""))
	close(release)
	f.must(late.AwaitStores())
	f.expectDocuments(map[string]string{"i/a": `{"n":2}`})
}

func TestAKeyThatMovesToAnotherPartitionIsUpdated(t *testing.T) {
	f := newFixture(t)
	f.redisServer.SetTime(time.Now()) // Versions must rise even if Redis's clock stands still.
	f.beginStream(1, 0).mustWrite(newWrite(1_000_000, "a", `{"n":0}`))
	f.beginStream(1, 0).mustWrite(write{partition: 1, id: "a", value: `{"n":1}`})
	f.expectDocuments(map[string]string{"i/a": `{"n":1}`})
}

func TestASeekOrALossOfRedisWritesAgain(t *testing.T) {
	f := newFixture(t)
	s := f.beginStream(1, 0)
	s.mustWrite(newWrite(0, "a", `{"n":0}`), newWrite(500, "a", `{"n":1}`))
	s = f.beginStream(2, 0)
	s.mustWrite(newWrite(0, "a", `{"other":"shape"}`))
	f.expectDocuments(map[string]string{"i/a": `{"other":"shape"}`})

	f.redisServer.FlushAll()
	if _, err := s.tryWrite(newWrite(1, "a", `{"n":2}`)); rpc.Reason(err) != "MARK_MOVED" {
		t.Errorf("a write after the loss gave %v", err)
	}
	f.beginStream(3, 1).mustWrite(newWrite(1, "a", `{"n":2}`))
	f.expectDocuments(map[string]string{"i/a": `{"n":2}`})
}

func TestARecordsLastWriteToADocumentWins(t *testing.T) {
	f := newFixture(t)
	// The server refuses the first attempt at each document, so that the retry arrives after the other writes.
	tried := map[string]bool{}
	f.search.Intercept = func(item testbed.BulkItem) (int, string) {
		if tried[item.ID] {
			return 0, ""
		}
		tried[item.ID] = true
		return http.StatusTooManyRequests, `{"type":"rejected_execution_exception"}`
	}
	f.beginStream(1, 0).mustWrite(newWrite(0, "a", `{"n":0}`), newWrite(0, "b", ""), newWrite(0, "c", `{}`), newWrite(0, "a", `{"n":1}`), newWrite(0, "b", `{}`), newWrite(0, "c", ""),
		newWrite(1, "d", `{"n":0}`), newWrite(2, "d", `{"n":1}`))
	f.expectDocuments(map[string]string{"i/a": `{"n":1}`, "i/b": `{}`, "i/d": `{"n":1}`})
}

func TestTheFirstDocumentIsKept(t *testing.T) {
	f := newFixture(t)
	var once atomic.Bool
	f.search.Intercept = func(item testbed.BulkItem) (int, string) {
		if item.Source == `{"n":0}` && !once.Swap(true) {
			return http.StatusServiceUnavailable, `{"type":"unavailable_shards_exception"}`
		}
		return 0, ""
	}
	s := f.beginStream(1, 0)
	first, err := s.startWrite(write{id: "a", value: `{"n":0}`, keepFirst: true})
	f.must(err)
	letters := s.mustWrite(write{offset: 1, id: "a", value: `{"n":1}`, keepFirst: true})
	f.must(first.AwaitStores())
	if f.expectDocuments(map[string]string{"i/a": `{"n":0}`}); len(letters) > 0 {
		t.Errorf("dead letters: %v", letters)
	}
}
