package kafkasink

import (
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
)

// throttle notes for how long the brokers have asked a producer to wait. A broker takes the
// request that exceeds a quota, and then reads no more from that connection for a while.
type throttle struct {
	mu    sync.Mutex
	until time.Time
}

// OnBrokerThrottle implements kgo.HookBrokerThrottle.
func (t *throttle) OnBrokerThrottle(_ kgo.BrokerMetadata, wait time.Duration, _ bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if until := time.Now().Add(wait); until.After(t.until) {
		t.until = until
	}
}

func (t *throttle) end() time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.until
}

// ThrottledUntil returns when the latest wait that a quota imposed ends or ended, or the zero time if there was none.
func (s *StreamWriter) ThrottledUntil() time.Time { return s.throttle.end() }

// Quota names what throttles a pipeline's producers. A broker does not say which of the two quotas it is.
func Quota(cfg *config.Config) string {
	return fmt.Sprintf("producer_byte_rate or request_percentage of client id %s or of its user", kafkaconn.ClientID(cfg))
}
