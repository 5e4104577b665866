package kafkasink

import (
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
)

// throttleTracker records until when the brokers have asked a producer to wait. A broker accepts
// the request that exceeds a quota, and then stops reading from that connection for a while.
type throttleTracker struct {
	mu    sync.Mutex
	until time.Time
}

// OnBrokerThrottle implements kgo.HookBrokerThrottle.
func (t *throttleTracker) OnBrokerThrottle(_ kgo.BrokerMetadata, wait time.Duration, _ bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if until := time.Now().Add(wait); until.After(t.until) {
		t.until = until
	}
}

func (t *throttleTracker) throttledUntil() time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.until
}

// ThrottledUntil returns the end of the latest throttle, which may be in the past. It returns the zero time if the producer was never throttled.
func (s *StreamWriter) ThrottledUntil() time.Time { return s.producer.throttle.throttledUntil() }

// DescribeQuota names the two quotas that can throttle a pipeline's producers. A broker does not say which quota was exceeded.
func DescribeQuota(cfg *config.Config) string {
	return fmt.Sprintf("producer_byte_rate or request_percentage of client id %s or of its user", kafkaconn.ClientID(cfg))
}
