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

// Streams die at any point, and each next one replays from anywhere that the keeper could be.
func TestNoReplayTakesADocumentBack(t *testing.T) {
	for seed := range uint64(20) {
		w, random := newWorld(t), rand.New(rand.NewPCG(seed, 0))
		log := make([]write, 120)
		for i := range log {
			log[i] = put(int64(3*i), fmt.Sprint(random.IntN(5)), fmt.Sprintf(`{"n":%d}`, i))
			if random.IntN(4) == 0 {
				log[i].value = ""
			}
		}
		want, reached, kafka, keeper := map[string]string{}, 0, 0, 0
		for kafka < len(log) {
			keeper += random.IntN(kafka - keeper + 1)
			s := w.open(1, log[keeper].offset)
			for at := keeper; at < len(log) && random.IntN(8) > 0; {
				end := min(at+1+random.IntN(9), len(log))
				s.write(log[at:end]...)
				for at = end; reached < end; reached++ {
					if want["i/"+log[reached].id] = log[reached].value; log[reached].value == "" {
						delete(want, "i/"+log[reached].id)
					}
				}
				w.expect(want)
				if random.IntN(3) == 0 {
					s.committed.Store(s.sequence)
					kafka = max(kafka, end)
				}
			}
		}
	}
}

func TestAReplayLongAfterADeleteLeavesTheDocumentDeleted(t *testing.T) {
	w := newWorld(t)
	s := w.open(1, 0)
	s.write(put(0, "a", `{}`))
	s.write(put(1, "a", ""))
	s.committed.Store(s.sequence)
	s.write(put(2, "b", `{}`))
	s.write(put(3, "b", ""))
	w.fake.ForgetDeletes()

	s = w.open(1, 0)
	s.write(put(0, "a", `{}`))
	w.expect(map[string]string{}) // What Kafka had committed is not even sent.
	s.write(put(1, "a", ""), put(2, "b", `{}`))
	s.write(put(3, "b", ""))
	w.expect(map[string]string{})
}

func TestAStalePublisherCannotWrite(t *testing.T) {
	w := newWorld(t)
	stale, current := w.open(1, 0), w.open(1, 0)
	current.write(put(0, "a", `{}`), put(1, "a", ""))
	w.fake.ForgetDeletes()
	if _, err := stale.try(put(0, "a", `{}`)); rpc.Reason(err) != "MARK_MOVED" {
		t.Errorf("the stale write gave %v", err)
	}
	w.expect(map[string]string{})
}

func TestNothingIsSentAfterTheLease(t *testing.T) {
	w := newWorld(t)
	w.client.lease = -time.Second
	if _, err := w.open(1, 0).try(put(0, "a", `{}`)); err == nil || !strings.Contains(err.Error(), "held up") {
		t.Errorf("the late write gave %v", err)
	}
	w.expect(map[string]string{})
}

// holdFirstRequest keeps the next request from the store until release is closed.
func (w *world) holdFirstRequest() (arrived, release chan struct{}) {
	arrived, release = make(chan struct{}), make(chan struct{})
	var held atomic.Bool
	w.front = func(http.ResponseWriter, *http.Request) bool {
		if !held.Swap(true) {
			close(arrived)
			<-release
		}
		return false
	}
	return arrived, release
}

func TestARequestThatArrivesLateLoses(t *testing.T) {
	w := newWorld(t)
	arrived, release := w.holdFirstRequest()
	late, err := w.open(1, 0).start(put(0, "a", `{"n":0}`), put(1, "b", `{"n":1}`))
	w.must(err)
	<-arrived
	w.open(1, 0).write(put(0, "a", `{"n":0}`), put(1, "b", `{"n":1}`), put(2, "a", `{"n":2}`), put(3, "b", ""))
	close(release)
	w.must(late.AwaitStores())
	w.expect(map[string]string{"i/a": `{"n":2}`})
}

func TestAKeyThatMovesToAnotherPartitionIsUpdated(t *testing.T) {
	w := newWorld(t)
	w.mini.SetTime(time.Now()) // Even if the clock stands still.
	w.open(1, 0).write(put(1_000_000, "a", `{"n":0}`))
	w.open(1, 0).write(write{partition: 1, id: "a", value: `{"n":1}`})
	w.expect(map[string]string{"i/a": `{"n":1}`})
}

func TestASeekOrALossOfRedisWritesAgain(t *testing.T) {
	w := newWorld(t)
	s := w.open(1, 0)
	s.write(put(0, "a", `{"n":0}`), put(500, "a", `{"n":1}`))
	s = w.open(2, 0)
	s.write(put(0, "a", `{"other":"shape"}`))
	w.expect(map[string]string{"i/a": `{"other":"shape"}`})

	w.mini.FlushAll()
	if _, err := s.try(put(1, "a", `{"n":2}`)); rpc.Reason(err) != "MARK_MOVED" {
		t.Errorf("a write after the loss gave %v", err)
	}
	w.open(3, 1).write(put(1, "a", `{"n":2}`))
	w.expect(map[string]string{"i/a": `{"n":2}`})
}

func TestOfOneRecordsWritesToADocumentTheLastWins(t *testing.T) {
	w := newWorld(t)
	// The first attempt at each document is put off, so that its retry comes after the others.
	tried := map[string]bool{}
	w.fake.Intercept = func(item testbed.BulkItem) (int, string) {
		if tried[item.ID] {
			return 0, ""
		}
		tried[item.ID] = true
		return http.StatusTooManyRequests, `{"type":"rejected_execution_exception"}`
	}
	w.open(1, 0).write(put(0, "a", `{"n":0}`), put(0, "b", ""), put(0, "c", `{}`), put(0, "a", `{"n":1}`), put(0, "b", `{}`), put(0, "c", ""),
		put(1, "d", `{"n":0}`), put(2, "d", `{"n":1}`))
	w.expect(map[string]string{"i/a": `{"n":1}`, "i/b": `{}`, "i/d": `{"n":1}`})
}

func TestTheFirstDocumentIsKept(t *testing.T) {
	w := newWorld(t)
	var once atomic.Bool
	w.fake.Intercept = func(item testbed.BulkItem) (int, string) {
		if item.Source == `{"n":0}` && !once.Swap(true) {
			return http.StatusServiceUnavailable, `{"type":"unavailable_shards_exception"}`
		}
		return 0, ""
	}
	s := w.open(1, 0)
	first, err := s.start(write{id: "a", value: `{"n":0}`, keepFirst: true})
	w.must(err)
	letters := s.write(write{offset: 1, id: "a", value: `{"n":1}`, keepFirst: true})
	w.must(first.AwaitStores())
	if w.expect(map[string]string{"i/a": `{"n":0}`}); len(letters) > 0 {
		t.Errorf("dead letters: %v", letters)
	}
}
