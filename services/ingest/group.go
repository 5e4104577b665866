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

// assignment is a member id, a generation and the partitions of that generation, captured together. On an
// offset commit the broker checks the generation, but not who owns the partitions. So these partitions must
// never be paired with a newer generation.
type assignment struct {
	memberID   string
	generation int32
	partitions []mark.Partition
}

// groupMember has the callbacks and hooks of one group client. It starts the streams when partitions are
// assigned, and drains them when the partitions are revoked.
type groupMember struct {
	*service
	ctx context.Context
	// abortClient stops the client at once when another member has taken this ingest's name. Otherwise the
	// client would join again and take the name back.
	abortClient context.CancelFunc
	// joinResponseLost is set once a JoinGroup request got no response. That request may still reach the
	// broker.
	joinResponseLost atomic.Bool

	mu sync.Mutex
	// id is the member id of the latest assignment.
	id string
	// stopStreams ends runStreams and waits for it. It is nil while runStreams is not running.
	stopStreams func()
}

// errLateJoin means that the member may have been replaced by its own earlier JoinGroup request, which
// reached the broker late. Kafka cannot tell such a request from a second ingest with the same name.
var errLateJoin = errors.New("the group gave this ingest's place to another join under its name, probably its own that was delayed")

// consume is the service's outermost loop, and runs until ctx ends. It waits until a source topic exists and
// the group belongs to this deployment, and then joins the group. If another deployment takes the group over,
// it leaves the group and waits again.
func (s *service) consume(ctx context.Context) error {
	for {
		for wait := minBackoff; !s.checkSourceTopics(ctx) || !s.mayJoin(ctx); wait = min(2*wait, maxBackoff/2) {
			if !sleep(ctx, wait) {
				return nil
			}
		}
		var joined context.Context
		joined, s.leaveGroup = context.WithCancel(ctx)
		err := s.runGroup(joined)
		if s.leaveGroup(); err != nil || ctx.Err() != nil {
			return err
		}
	}
}

// checkSourceTopics reports whether a source topic exists. The group cannot be joined without one. The first
// call that reaches Kafka sets startupTopics.
func (s *service) checkSourceTopics(ctx context.Context) bool {
	requestCtx, cancel := context.WithTimeout(ctx, kafkaconn.RequestTimeout)
	defer cancel()
	topics, err := kafkaconn.SourceTopics(requestCtx, s.kafka, s.cfg)
	if err == nil && s.startupTopics == nil {
		s.startupTopics = map[string]bool{}
		for name := range topics {
			s.startupTopics[name] = true
		}
	}
	if err == nil && len(topics) == 0 {
		err = errors.New("none of the source topics exists")
	}
	if err != nil && ctx.Err() == nil {
		s.groupErrors.Warn(s.log, "waiting for Kafka", err)
	}
	return err == nil
}

// runGroup keeps the ingest in the group until ctx ends. It starts a new session after errLateJoin.
func (s *service) runGroup(ctx context.Context) error {
	for {
		if err := s.runSession(ctx); !errors.Is(err, errLateJoin) {
			return err
		}
		// If the other join came from a second ingest after all, joining again ends that ingest. Exactly one
		// of the two remains.
		s.groupErrors.Warn(s.log, "joining the consumer group again", errLateJoin)
	}
}

// runSession runs one group client, until ctx ends or another member takes this ingest's name. The client
// only holds the membership and fetches nothing: each stream has its own client for fetching.
func (s *service) runSession(ctx context.Context) error {
	clientCtx, abortClient := context.WithCancel(context.Background())
	defer abortClient()
	m := &groupMember{service: s, ctx: ctx, abortClient: abortClient}
	sessionTimeout := s.cfg.Kafka.SessionTimeout.AsDuration()
	client, err := kafkaconn.Open(s.cfg, append(subscription(s.cfg),
		kgo.WithContext(clientCtx),
		kgo.WithHooks(m),
		kgo.ConsumerGroup(s.cfg.Kafka.Group),
		kgo.InstanceID(s.name),
		// With an eager balancer on the classic protocol, a revocation comes before every new generation.
		kgo.Balancers(kgo.StickyBalancer()),
		kgo.SessionTimeout(sessionTimeout),
		kgo.HeartbeatInterval(min(time.Second, sessionTimeout/4)),
		kgo.RebalanceTimeout(sessionTimeout+2*rpc.DrainTimeout),
		kgo.MetadataMaxAge(discoverInterval),
		kgo.DisableAutoCommit(),
		// With no offsets, the client fetches no partition.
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
	// The client queues each group error until the next poll, so it must be polled although it has no
	// records.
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

// subscription returns the options that subscribe a client to the source topics.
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

// onAssigned starts runStreams for a new assignment, unless the assignment is empty.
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
	var running sync.WaitGroup
	running.Go(func() { m.runStreams(ctx, a) })
	m.stopStreams = func() {
		cancel()
		running.Wait()
	}
}

// onRevoked drains the stream before the client joins again. The old generation stays valid until that join,
// so a rebalance aborts no transaction.
func (m *groupMember) onRevoked(context.Context, *kgo.Client, map[string][]int32) { m.drainStreams() }

// drainStreams stops the reading, and returns once the current stream has drained and closed.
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

// sendLeaveGroup lets the group reassign the partitions at once. franz-go sends no LeaveGroup request for a
// static member.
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
