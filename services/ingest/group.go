package ingest

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
)

// discoverInterval is how soon new partitions and topics are found.
const discoverInterval = 5 * time.Second

// assignment is a membership and its partitions, captured together. The broker
// checks only the generation of a commit, so a newer one must never be paired
// with these partitions.
type assignment struct {
	memberID   string
	generation int32
	partitions []mark.Partition
}

// groupMember runs the service's work from each assignment until its revocation.
type groupMember struct {
	*service
	ctx context.Context
	// abortClient ends the client at once, before it can join again and take the name back.
	abortClient context.CancelFunc
	// joinResponseLost is set once a JoinGroup was sent and may still be on its way.
	joinResponseLost atomic.Bool

	mu          sync.Mutex
	id          string
	stopStreams func()
}

// errLateJoin means that the member may have been replaced by a late copy of its
// own JoinGroup. Kafka can't tell that from a second ingest with the same name.
var errLateJoin = errors.New("the group gave this ingest's place to another join under its name, probably its own that was delayed")

// runGroup is a member of the group until ctx ends.
func (s *service) runGroup(ctx context.Context) error {
	for {
		if err := s.runSession(ctx); !errors.Is(err, errLateJoin) {
			return err
		}
		// If it was a second ingest after all, this ends that one. One of the two remains.
		s.groupErrors.Warn(s.log, "joining the consumer group again", errLateJoin)
	}
}

// runSession runs one client of the group. That client fetches nothing: each stream has a consumer of its own.
func (s *service) runSession(ctx context.Context) error {
	clientCtx, replaced := context.WithCancel(context.Background())
	defer replaced()
	m := &groupMember{service: s, ctx: ctx, abortClient: replaced}
	session := s.cfg.Kafka.SessionTimeout.AsDuration()
	client, err := kafkaconn.Open(s.cfg, append(subscription(s.cfg),
		kgo.WithContext(clientCtx),
		kgo.WithHooks(m),
		kgo.ConsumerGroup(s.cfg.Kafka.Group),
		kgo.InstanceID(s.name),
		// An eager balancer on the classic protocol: every new generation is announced by a revocation.
		kgo.Balancers(kgo.StickyBalancer()),
		kgo.SessionTimeout(session),
		kgo.HeartbeatInterval(min(time.Second, session/4)),
		kgo.RebalanceTimeout(session+2*rpc.DrainTimeout),
		kgo.MetadataMaxAge(discoverInterval),
		kgo.DisableAutoCommit(),
		kgo.AdjustFetchOffsetsFn(func(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			return map[string]map[int32]kgo.Offset{}, nil
		}),
		kgo.OnPartitionsAssigned(m.onAssigned),
		kgo.OnPartitionsRevoked(m.onRevoked),
		kgo.OnPartitionsLost(m.onRevoked),
	)...)
	if err != nil {
		return err
	}
	// The client queues each error of the group for a poll.
	for ctx.Err() == nil && clientCtx.Err() == nil {
		polling, cancel := context.WithTimeout(ctx, discoverInterval)
		client.PollFetches(polling)
		cancel()
	}
	m.drainStreams()
	wasReplaced, lateJoin := clientCtx.Err() != nil, m.joinResponseLost.Load()
	client.Close()
	if wasReplaced && lateJoin {
		return errLateJoin
	}
	if wasReplaced {
		return fmt.Errorf("another ingest joined group %s under this one's name, %s; give each its own services.ingest.name", s.cfg.Kafka.Group, s.name)
	}
	m.sendLeaveGroup()
	return nil
}

func subscription(cfg *config.Config) []kgo.Opt {
	var names, patterns []string
	for _, source := range cfg.Sources {
		names = append(names, source.Topic)
		patterns = append(patterns, "^(?:"+regexp.QuoteMeta(source.Topic)+source.TopicPattern+")$")
	}
	if kafkaconn.HasPattern(cfg) {
		return []kgo.Opt{kgo.ConsumeRegex(), kgo.ConsumeTopics(patterns...)}
	}
	return []kgo.Opt{kgo.ConsumeTopics(names...)}
}

func (m *groupMember) onAssigned(_ context.Context, client *kgo.Client, topics map[string][]int32) {
	var a assignment
	a.memberID, a.generation = client.GroupMetadata()
	for topic, numbers := range topics {
		for _, number := range numbers {
			if m.cfg.SourceOf(topic) != nil {
				a.partitions = append(a.partitions, mark.Partition{Topic: topic, Number: number})
			}
		}
	}
	slices.SortFunc(a.partitions, mark.Compare)
	m.groupErrors.End(m.log, "joined the group")
	m.log.Info("assigned", "instance", m.name, "generation", a.generation, "partitions", len(a.partitions))

	m.mu.Lock()
	defer m.mu.Unlock()
	m.id = a.memberID
	if len(a.partitions) == 0 || m.ctx.Err() != nil {
		m.streamErrors.End(m.log, "nothing to read")
		return
	}
	ctx, cancel := context.WithCancel(m.ctx)
	var working sync.WaitGroup
	working.Go(func() { m.runStreams(ctx, a) })
	m.stopStreams = func() {
		cancel()
		working.Wait()
	}
}

// onRevoked drains before the client joins again. The old generation holds until
// then, so a rebalance aborts no transaction.
func (m *groupMember) onRevoked(context.Context, *kgo.Client, map[string][]int32) { m.drainStreams() }

func (m *groupMember) drainStreams() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stopStreams != nil {
		m.stopStreams()
		m.stopStreams = nil
	}
}

// OnBrokerRead implements kgo.HookBrokerRead.
func (m *groupMember) OnBrokerRead(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, err error) {
	if key == kmsg.JoinGroup.Int16() && err != nil {
		m.joinResponseLost.Store(true)
	}
}

// OnGroupManageError implements kgo.HookGroupManageError.
func (m *groupMember) OnGroupManageError(err error) {
	if errors.Is(err, kerr.FencedInstanceID) {
		m.abortClient()
		return
	}
	if errors.Is(err, kerr.InconsistentGroupProtocol) {
		err = fmt.Errorf("another kind of consumer is in the group; stop it, or set kafka.group: %w", err)
	}
	m.groupErrors.Warn(m.log, "cannot stay in the consumer group, retrying", err)
}

// sendLeaveGroup hands the partitions over at once. The client wouldn't, for a static member.
func (m *groupMember) sendLeaveGroup() {
	if m.id == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	req := kmsg.NewPtrLeaveGroupRequest()
	req.Group, req.Members = m.cfg.Kafka.Group, []kmsg.LeaveGroupRequestMember{{MemberID: m.id, InstanceID: &m.name}}
	if _, err := req.RequestWith(ctx, m.kafka); err != nil {
		m.log.Warn("could not leave the group; the partitions move after the session timeout", "err", err)
	}
}
