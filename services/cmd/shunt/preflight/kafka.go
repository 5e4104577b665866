package preflight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/shunt-cdc/shunt/services/internal/kafkaconn"
)

func (c *checker) checkKafkaReachable(ctx context.Context) (string, error) {
	brokers := strings.Join(c.Config.Kafka.Brokers, ",")
	if err := c.kafka.Ping(ctx); err != nil {
		return "", fmt.Errorf("reaching %s: %w", brokers, err)
	}
	return brokers + " answers", nil
}

// checkSourceTopics checks that each source has at least one topic. It sets c.sources for the later checks.
func (c *checker) checkSourceTopics(ctx context.Context) (_ string, err error) {
	if c.sources, err = kafkaconn.SourceTopics(ctx, c.kafka, c.Config); err != nil {
		return "", err
	}
	for i, source := range c.Config.Sources {
		if !slices.ContainsFunc(c.sources.Names(), func(topic string) bool { return c.Config.SourceOf(topic).Index == i }) {
			c.report(Fail, "sources[%d]: Kafka has no topic %s", i, cmp.Or(source.Topic, "that matches "+source.TopicPattern))
		}
	}
	return "found " + strings.Join(c.sources.Names(), ", "), nil
}

// checkKafkaPermissions checks the operations that the broker lists as allowed on each source and output
// topic. It also checks that Shunt may create the dead letter topic and use transactions. It cannot check the
// topics that routes will create later, because their names are not known yet.
func (c *checker) checkKafkaPermissions(ctx context.Context) (string, error) {
	topics, err := c.admin.ListTopics(kadm.WithAuthorizedOps(ctx))
	if err != nil {
		return "", fmt.Errorf("listing topics: %w", err)
	}
	outputs := append(c.Config.OutputTopics(), c.Config.OwnTopic("{purpose}"))
	isOutput := kafkaconn.TopicPattern(outputs...).MatchString
	for _, topic := range topics.Sorted() {
		if c.sources.Has(topic.Topic) {
			c.requirePermission(kadm.OpRead, topic.AuthorizedOperations, "topic "+topic.Topic)
		} else if isOutput(topic.Topic) {
			c.requirePermission(kadm.OpWrite, topic.AuthorizedOperations, "topic "+topic.Topic)
		}
	}
	if dead := c.Config.DeadTopic(); !topics.Has(dead) {
		validation, err := c.admin.ValidateCreateTopics(ctx, 1, cmp.Or(int16(c.Config.Kafka.Replicas), -1), nil, dead)
		if err = cmp.Or(err, validation.Error()); err != nil {
			c.report(Fail, "cannot create topic %s: %v", dead, err)
		}
	}
	id := kafkaconn.TransactionalID(c.Config.Kafka.Group, c.Instance)
	if err := c.findTransactionCoordinator(ctx, id); errors.Is(err, kerr.TransactionalIDAuthorizationFailed) {
		c.report(Fail, "no permission to use transactional id %s", id)
	} else if err != nil {
		c.report(Fail, "no broker coordinates transactions: %v; is transaction.state.log.replication.factor above the number of brokers?", err)
	}
	return "may read the sources, write the outputs that exist, and use transactions", nil
}

// findTransactionCoordinator waits for a coordinator. A cluster that has never had a transaction creates its
// transaction log at the first such request, and responds with COORDINATOR_NOT_AVAILABLE until the log is ready.
func (c *checker) findTransactionCoordinator(ctx context.Context, id string) error {
	retryCtx, cancel := context.WithTimeout(ctx, kafkaconn.RequestTimeout)
	defer cancel()
	return kafkaconn.Retry(retryCtx, func() error { return c.admin.FindTxnCoordinators(ctx, id).Error() })
}

// requirePermission reports a Fail if operation is not in allowed. An empty list passes, because it means that
// the broker does not list permissions: a client that can see a resource always has at least the permission to
// describe it.
func (c *checker) requirePermission(operation kadm.ACLOperation, allowed []kadm.ACLOperation, resource string) {
	if len(allowed) > 0 && !slices.Contains(allowed, operation) {
		c.report(Fail, "no permission to %s %s", operation, resource)
	}
}

// checkGroup checks that Shunt may use the consumer group, and that no other application is a member.
func (c *checker) checkGroup(ctx context.Context) (string, error) {
	name := c.Config.Kafka.Group
	groups, err := c.admin.DescribeGroups(ctx, name)
	group := groups[name]
	if err = cmp.Or(err, group.Err); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return "", fmt.Errorf("describing group %s: %w", name, err)
	}
	c.requirePermission(kadm.OpRead, group.AuthorizedOperations, "group "+name)
	for _, member := range group.Members {
		if member.ClientID != kafkaconn.ClientID(c.Config) {
			c.report(Fail, "another consumer is in group %s (client %s at %s); stop it first", name, member.ClientID, member.ClientHost)
		}
	}
	return "no other consumer is in group " + name, nil
}
