package publisher

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"google.golang.org/grpc/codes"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/reserved"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/sinks"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

// validator checks direct writes. A write that fails a check fails its whole request, before anything is written.
type validator struct {
	cfg               *config.Config
	reservedKeys      reserved.Keys
	requireConfigured func(...*flowv1.Destination) error
}

func newValidator(cfg *config.Config, requireConfigured func(...*flowv1.Destination) error) *validator {
	return &validator{cfg, reserved.NewKeys(cfg, reserved.TableSets(cfg)), requireConfigured}
}

// convertRequest converts the outputs of a Write request to the form that Deliver takes.
func (v *validator) convertRequest(request *publisherv1.WriteRequest) (writes []*publisherv1.DirectWrite, _ error) {
	if n := len(request.Writes); n == 0 || n > rpc.MaxEntries {
		return nil, rpc.Invalidf("expected 1 to %d writes, got %d", rpc.MaxEntries, n)
	}
	for i, out := range request.Writes {
		destination, err := destinationOf(out)
		if err != nil {
			return nil, rpc.Invalidf("writes[%d]: %v", i, err)
		}
		if out.Sink == mark.Redis && v.reservedKeys.HasReservedPrefix(out.GetKey()) {
			return nil, errReservedKey(i)
		}
		writes = append(writes, &publisherv1.DirectWrite{Destination: destination, Key: rpc.OptionalBytes(out.Key), Value: rpc.OptionalBytes(out.Value)})
	}
	return writes, nil
}

// destinationOf returns an output's destination, or says what is wrong with the output.
func destinationOf(out *routerv1.Output) (*flowv1.Destination, error) {
	store := sinks.Store(out.Sink)
	if store == nil && out.Sink != mark.Kafka {
		return nil, errors.New("sink must be " + sinks.NamesInWords())
	}
	if err := checkUnusedFields(out, store); err != nil {
		return nil, err
	}
	if store != nil {
		return store.DestinationOf(out)
	}
	if !config.LegalTopic(out.Topic) {
		return nil, errors.New("topic must be 1 to 249 letters, digits, dots, hyphens and underscores")
	}
	to := &flowv1.KafkaDestination{Topic: out.Topic}
	for _, name := range slices.Sorted(maps.Keys(out.Headers)) {
		to.Headers = append(to.Headers, &flowv1.Header{Name: name, Value: []byte(out.Headers[name])})
	}
	return &flowv1.Destination{Sink: &flowv1.Destination_Kafka{Kafka: to}}, nil
}

// checkUnusedFields refuses a field that the output's sink would ignore. store is nil for Kafka.
func checkUnusedFields(out *routerv1.Output, store sink.Connector) error {
	if store != nil && (out.Topic != "" || len(out.Headers) > 0) {
		return errors.New("topic and headers are only for kafka")
	}
	message := out.ProtoReflect()
	for _, other := range sinks.Stores {
		for _, field := range other.OutputFields() {
			if message.Has(message.Descriptor().Fields().ByName(field)) && (store == nil || !slices.Contains(store.OutputFields(), field)) {
				return fmt.Errorf("%s is only for %s", field, other.Name())
			}
		}
	}
	if len(out.KeepColumns) > 0 {
		return errors.New("keep_columns is not allowed")
	}
	return nil
}

func (v *validator) checkWrites(writes []*publisherv1.DirectWrite) error {
	for i, w := range writes {
		if err := checkFields(w); err != nil {
			return rpc.Invalidf("items[%d]: %v", i, err)
		}
		if err := cmp.Or(v.requireConfigured(w.Destination), v.checkNotReserved(i, w)); err != nil {
			return err
		}
	}
	return nil
}

func checkFields(w *publisherv1.DirectWrite) error {
	switch kafka := w.Destination.GetKafka(); {
	case mark.SinkOf(w.Destination) == "":
		return errors.New("the destination names no sink")
	case w.Partition < 0 || kafka.GetPartitions() < 0 || kafka.GetReplicas() < 0 || kafka.GetReplicas() > math.MaxInt16:
		return errors.New("partition, partitions or replicas is out of range")
	case len(kafka.GetHeaderNames()) > 0:
		return errors.New("header_names is not allowed")
	case kafka == nil:
		return sinks.StoreOf(w.Destination).CheckDestination(w.Destination)
	}
	return nil
}

// checkNotReserved refuses the i-th write of a request if the write goes to a source topic, or to a topic or key of Shunt's own.
func (v *validator) checkNotReserved(i int, w *publisherv1.DirectWrite) error {
	if to := w.Destination.GetKafka(); to != nil {
		if why := reserved.TopicRefusal(v.cfg, to.Topic); why != "" {
			return rpc.Errorf(codes.PermissionDenied, "RESERVED_TOPIC", "writes[%d]: %s", i, why)
		}
	}
	if w.Destination.GetRedis() != nil && v.reservedKeys.Has(w.Key) {
		return errReservedKey(i)
	}
	return nil
}

func errReservedKey(i int) error {
	return rpc.Errorf(codes.PermissionDenied, "RESERVED_KEY", "writes[%d]: the key is Shunt's own: a shunt:* key, an offsets hash or a tables_from set", i)
}
