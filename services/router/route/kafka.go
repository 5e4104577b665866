package route

import (
	"math"
	"slices"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/format"
	"github.com/shunt-cdc/shunt/services/internal/reserved"
)

// The sinks, by the names that counts and positions use.
const (
	SinkKafka      = "kafka"
	SinkRedis      = "redis"
	SinkOpenSearch = "opensearch"
)

const opHeader = "op"

// kafkaOutput is a route's `kafka`, compiled.
type kafkaOutput struct {
	// key is nil for records without one.
	topic, key template
	headers    []header
}

type header struct {
	name  string
	value template
}

func (p *Plan) compileKafka(r *route, at place) (err error) {
	spec, at := r.Kafka, at.at("kafka")
	if spec == nil {
		return nil
	}
	if spec.Replicas > math.MaxInt16 {
		return at.at("replicas").errorf("expected at most %d", math.MaxInt16)
	}
	r.kafka = &kafkaOutput{key: template{{kind: keyPart, text: "pk"}}}
	if r.kafka.topic, err = parseTemplate(spec.Topic, r.variables()); err != nil {
		return at.at("topic").errorf("%v", err)
	}
	if f := p.checkTopicTemplate(r.kafka.topic); f != nil {
		return at.at("topic").errorf("%s", f.detail)
	}
	if spec.Key != nil {
		if r.kafka.key, err = parseKey(*spec.Key, r.variables()); err != nil && *spec.Key != "" {
			return at.at("key").errorf("%v", err)
		}
	}
	for _, h := range spec.Headers {
		value, err := parseTemplate(h.Value, r.variables())
		if err != nil {
			return at.at("headers").at(h.Name).errorf("%v", err)
		}
		r.kafka.headers = append(r.kafka.headers, header{h.Name, value})
	}
	if !r.kafka.topic.uses("op", "OP") && !slices.ContainsFunc(r.kafka.headers, func(h header) bool { return h.name == opHeader }) {
		r.kafka.headers = slices.Insert(r.kafka.headers, 0, header{opHeader, template{{kind: namePart, text: "op"}}})
	}
	return nil
}

// checkTopicTemplate finds what is wrong with every topic that a template could name.
func (p *Plan) checkTopicTemplate(t template) *failure {
	if len(t) == 1 && t[0].kind == literalPart {
		return p.checkTopic(t[0].text)
	}
	// A pattern that reads several unlike fillings reads the template's fixed text.
	var f *failure
	for _, filling := range []string{"X", "y", "0"} {
		if f = p.checkTopic(t.filledWith(filling)); f == nil {
			break
		}
	}
	return f
}

// checkTopic doesn't quote the name, which may be made of a row's values.
func (p *Plan) checkTopic(name string) *failure {
	if !config.LegalTopic(name) {
		return failf(ReasonIllegalTopic, "a topic's name must be 1 to 249 letters, digits, dots, hyphens and underscores")
	}
	if why := reserved.Topic(p.cfg, name); why != "" {
		return failf(ReasonReservedTopic, "%s", why)
	}
	return nil
}

// kafkaTarget is a Kafka output bound to a table and an operation.
type kafkaTarget struct {
	topic, key template
	// The fixed headers travel once per batch, the others with each write.
	fixed   []*flowv1.Header
	names   []string
	headers []template
	// only is the destination, unless the topic depends on the row. Then it is one of byTopic.
	only    *destination
	byTopic map[string]*destination
}

func (s *Splitter) bindKafka(r *route, t *table, op format.Op) (*kafkaTarget, *failure) {
	if t.name == "" && r.kafka.topic.uses("table", "TABLE") {
		return nil, failNoTable
	}
	k := &kafkaTarget{topic: r.kafka.topic.bind(t, op, topicName), key: r.kafka.key.bind(t, op, keyName)}
	for _, h := range r.kafka.headers {
		if value := h.value.bind(t, op, plainName); value.perRow() {
			k.names, k.headers = append(k.names, h.name), append(k.headers, value)
		} else {
			k.fixed = append(k.fixed, &flowv1.Header{Name: h.name, Value: []byte(value.String())})
		}
	}
	if k.topic.perRow() {
		k.byTopic = map[string]*destination{}
		return k, nil
	}
	var f *failure
	k.only, f = s.kafkaDestination(r, k, k.topic.String())
	return k, f
}

func (s *Splitter) kafkaDestination(r *route, k *kafkaTarget, topic string) (*destination, *failure) {
	if f := s.plan.checkTopic(topic); f != nil {
		return nil, f
	}
	return s.destination(countKey{outputCount, r.Name, SinkKafka, topic}, &flowv1.Destination{
		Route: r.Name,
		Sink: &flowv1.Destination_Kafka{Kafka: &flowv1.KafkaDestination{
			Topic: topic, Headers: k.fixed, HeaderNames: k.names,
			Partitions: int32(r.Kafka.Partitions), Replicas: int32(r.Kafka.Replicas),
		}},
	}), nil
}

func (s *Splitter) writeKafka(k *kafkaTarget, value []byte) *failure {
	to, f := s.topicOf(k)
	if f != nil {
		return f
	}
	var ok bool
	s.key, ok = s.render(s.key[:0], k.key, forKey)
	switch {
	case ok && k.key != nil:
		s.out.add(to, s.key, value)
	case ok || s.route.Kafka.Key == nil && !s.gap.unreadable():
		s.out.add(to, nil, value)
	default:
		return s.gap.failure("kafka.key")
	}
	for _, h := range k.headers {
		switch s.key, ok = s.render(s.key[:0], h, forHeader); {
		case ok:
			s.out.Add(s.key)
		case s.gap.unavailable || s.gap.unreadable():
			return s.gap.failure("kafka.headers")
		default:
			s.out.Add(nil)
		}
	}
	return nil
}

func (s *Splitter) topicOf(k *kafkaTarget) (to *destination, f *failure) {
	if k.only != nil {
		return k.only, nil
	}
	var ok bool
	if s.key, ok = s.render(s.key[:0], k.topic, forTopic); !ok {
		return nil, s.gap.failure("kafka.topic")
	}
	if to = k.byTopic[string(s.key)]; to == nil {
		if to, f = s.kafkaDestination(s.route, k, string(s.key)); f == nil {
			k.byTopic[string(s.key)] = to
		}
	}
	return to, f
}
