package route

import (
	"math"
	"slices"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/reserved"
	"github.com/shunt-cdc/shunt/services/router/route/failure"
	"github.com/shunt-cdc/shunt/services/router/route/template"
)

var (
	defaultKafkaKey = template.MustParse("{pk}", template.KafkaKey)
	// opHeader is added to the records of a route whose topic does not show the operation.
	opHeader = header{"op", template.MustParse("{op}", template.Header)}
)

// kafkaOutput is a route's kafka section, compiled.
type kafkaOutput struct {
	// key is nil if the records have no key.
	topic, key *template.Template
	headers    []header
}

type header struct {
	name  string
	value *template.Template
}

func (p *Plan) compileKafka(r *route, at settingPath) (err error) {
	spec, at := r.Kafka, at.field("kafka")
	if spec == nil {
		return nil
	}
	if spec.Replicas > math.MaxInt16 {
		return at.field("replicas").errorf("expected at most %d", math.MaxInt16)
	}
	out := &kafkaOutput{}
	if out.topic, err = r.parseTemplate(spec.Topic, template.Name, at.field("topic")); err != nil {
		return err
	}
	if f := p.checkTopicTemplate(out.topic); f != nil {
		return at.field("topic").errorf("%s", f.Detail)
	}
	if spec.Key == nil {
		out.key = defaultKafkaKey
	} else if *spec.Key != "" {
		if out.key, err = r.parseTemplate(*spec.Key, template.KafkaKey, at.field("key")); err != nil {
			return err
		}
	}
	for _, h := range spec.Headers {
		value, err := r.parseTemplate(h.Value, template.Header, at.field("headers").field(h.Name))
		if err != nil {
			return err
		}
		out.headers = append(out.headers, header{h.Name, value})
	}
	if !out.topic.UsesOp() && !slices.ContainsFunc(out.headers, func(h header) bool { return h.name == opHeader.name }) {
		out.headers = slices.Insert(out.headers, 0, opHeader)
	}
	r.kafka = out
	return nil
}

// checkTopicTemplate fails if the template's literal text makes its topics illegal or reserved.
func (p *Plan) checkTopicTemplate(t *template.Template) (f *failure.Failure) {
	// A source's topic pattern may match one sample by chance. If the pattern
	// matches three very different samples, it matches because of the literal text.
	for _, sample := range []string{"X", "y", "0"} {
		if f = p.checkTopic(t.FilledWith(sample)); f == nil {
			break
		}
	}
	return f
}

// checkTopic fails for an illegal or reserved topic. The failure does not quote the name, which may be made of a row's values.
func (p *Plan) checkTopic(name string) *failure.Failure {
	if !config.LegalTopic(name) {
		return failure.Newf(failure.IllegalTopic, "a topic's name must be 1 to 249 letters, digits, dots, hyphens and underscores")
	}
	if why := reserved.TopicRefusal(p.cfg, name); why != "" {
		return failure.Newf(failure.ReservedTopic, "%s", why)
	}
	return nil
}

// boundKafka is a kafkaOutput bound to a table and an operation.
type boundKafka struct {
	topic, key *template.Template
	// fixedHeaders are the same for all rows, and are sent as part of the destination.
	fixedHeaders []*flowv1.Header
	// The other headers depend on the row, and their values are sent with each write.
	headerNames  []string
	headerValues []*template.Template
	// destination is set if the topic is the same for all rows. Otherwise byTopic caches the destinations.
	destination *destination
	byTopic     map[string]*destination
}

func (s *Splitter) bindKafka(r *route, t *table, names template.Names) (k *boundKafka, f *failure.Failure) {
	if t.name == "" && r.kafka.topic.UsesTable() {
		return nil, failNoTable
	}
	k = &boundKafka{topic: r.kafka.topic.Bind(names), key: r.kafka.key.Bind(names)}
	for _, h := range r.kafka.headers {
		if value := h.value.Bind(names); value.DependsOnRow() {
			k.headerNames, k.headerValues = append(k.headerNames, h.name), append(k.headerValues, value)
		} else {
			k.fixedHeaders = append(k.fixedHeaders, &flowv1.Header{Name: h.name, Value: []byte(value.String())})
		}
	}
	if k.topic.DependsOnRow() {
		k.byTopic = map[string]*destination{}
	} else {
		k.destination, f = s.newKafkaDestination(r, t, k, k.topic.String())
	}
	return k, f
}

func (s *Splitter) newKafkaDestination(r *route, t *table, k *boundKafka, topic string) (*destination, *failure.Failure) {
	if f := s.plan.checkTopic(topic); f != nil {
		return nil, f
	}
	return s.newDestination(r, t, mark.Kafka, topic, &flowv1.Destination{
		Sink: &flowv1.Destination_Kafka{Kafka: &flowv1.KafkaDestination{
			Topic: topic, Headers: k.fixedHeaders, HeaderNames: k.headerNames,
			Partitions: int32(r.Kafka.Partitions), Replicas: int32(r.Kafka.Replicas),
		}},
	}), nil
}

// writeKafka adds the write of one Kafka record. After a failure, the caller must roll the batch back.
func (s *Splitter) writeKafka(row *routedRow, value []byte) *failure.Failure {
	to, f := s.kafkaDestinationOf(row)
	if f != nil {
		return f
	}
	k := row.bound.kafka
	var key []byte
	var problem *template.Problem
	if k.key != nil {
		// If the route names no key, a row without a usable primary key gives a record with a null key.
		if s.key, problem = s.renderer.Append(s.key[:0], k.key, &row.values); problem == nil {
			key = s.key
		} else if row.route.Kafka.Key != nil || problem.MaskFailed() {
			return problem.Failure("kafka.key")
		}
	}
	s.out.addWrite(to, key, value)
	for _, h := range k.headerValues {
		switch s.key, problem = s.renderer.Append(s.key[:0], h, &row.values); {
		case problem == nil:
			s.out.Add(s.key)
		case problem.Unavailable || problem.MaskFailed():
			return problem.Failure("kafka.headers")
		default:
			s.out.Add(nil) // The publisher leaves out a header with a null value.
		}
	}
	return nil
}

// kafkaDestinationOf returns the destination for the row's topic.
func (s *Splitter) kafkaDestinationOf(row *routedRow) (to *destination, f *failure.Failure) {
	k := row.bound.kafka
	if k.destination != nil {
		return k.destination, nil
	}
	var problem *template.Problem
	if s.name, problem = s.renderer.Append(s.name[:0], k.topic, &row.values); problem != nil {
		return nil, problem.Failure("kafka.topic")
	}
	if to = k.byTopic[string(s.name)]; to == nil {
		topic := string(s.name)
		if to, f = s.newKafkaDestination(row.route, row.table, k, topic); f == nil {
			k.byTopic[topic] = to
		}
	}
	return to, f
}
