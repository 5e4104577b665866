package publisher

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	flowv1 "github.com/shunt-cdc/shunt/gen/shunt/flow/v1"
	publisherv1 "github.com/shunt-cdc/shunt/gen/shunt/publisher/v1"
	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/internal/jsonscan"
	"github.com/shunt-cdc/shunt/services/internal/mark"
	"github.com/shunt-cdc/shunt/services/internal/reserved"
	"github.com/shunt-cdc/shunt/services/internal/rpc"
	"github.com/shunt-cdc/shunt/services/sinks/sink"
)

const maxTTLMillis = math.MaxInt64 / int64(time.Millisecond)

var errNoOpenSearch = rpc.Errorf(codes.FailedPrecondition, "NO_OPENSEARCH",
	"a write is for OpenSearch, but the publisher's pipeline file has no opensearch.url; after adding it, restart the publisher")

// inspector checks the writes that come outside a pipeline's stream.
type inspector struct {
	cfg  *config.Config
	keys reserved.Keys
}

func newInspector(cfg *config.Config) *inspector {
	return &inspector{cfg, reserved.NewKeys(cfg, reserved.TableSets(cfg))}
}

// parcelOf converts another service's request.
func (in *inspector) parcelOf(request *publisherv1.WriteRequest) (*publisherv1.DirectWrites, error) {
	if n := len(request.Writes); n == 0 || n > rpc.MaxEntries {
		return nil, rpc.Invalidf("expected 1 to %d writes, got %d", rpc.MaxEntries, n)
	}
	parcel := &publisherv1.DirectWrites{}
	for i, out := range request.Writes {
		if fault := faultOf(out); fault != "" {
			return nil, rpc.Invalidf("writes[%d]: %s", i, fault)
		}
		if out.Sink == mark.Redis && in.keys.Resembles(out.GetKey()) {
			return nil, errReservedKey(i)
		}
		parcel.Items = append(parcel.Items, &publisherv1.DirectWrite{Destination: destinationOf(out), Key: rpc.Bytes(out.Key), Value: rpc.Bytes(out.Value)})
	}
	return parcel, nil
}

func faultOf(out *routerv1.Output) string {
	switch kafka, redis, search := out.Sink == mark.Kafka, out.Sink == mark.Redis, out.Sink == "opensearch"; {
	case !kafka && !redis && !search:
		return "sink must be kafka, redis or opensearch"
	case !kafka && (out.Topic != "" || len(out.Headers) > 0):
		return "topic and headers are only for kafka"
	case !redis && out.Ttl != nil:
		return "ttl is only for redis"
	case !search && out.Index != "":
		return "index is only for opensearch"
	case len(out.KeepColumns) > 0:
		return "keep_columns is not allowed"
	case kafka && !config.LegalTopic(out.Topic):
		return "topic must be 1 to 249 letters, digits, dots, hyphens and underscores"
	case redis && out.GetKey() == "":
		return "key is required"
	case out.Ttl != nil && (!out.Ttl.IsValid() || out.Ttl.AsDuration() < time.Millisecond):
		return "ttl must be at least 1ms"
	case search && !config.LegalIndex(out.Index):
		return config.LegalIndexRule
	case search && !config.LegalDocumentID([]byte(out.GetKey())):
		return config.LegalDocumentIDRule
	case search && out.Value != nil && (!strings.HasPrefix(*out.Value, "{") || jsonscan.Validate([]byte(*out.Value)) != nil):
		return "a document must be a JSON object"
	}
	return ""
}

func destinationOf(out *routerv1.Output) *flowv1.Destination {
	switch out.Sink {
	case mark.Redis:
		return &flowv1.Destination{Sink: &flowv1.Destination_Redis{Redis: &flowv1.RedisDestination{TtlMs: out.Ttl.AsDuration().Milliseconds()}}}
	case "opensearch":
		return &flowv1.Destination{Sink: &flowv1.Destination_Opensearch{Opensearch: &flowv1.OpenSearchDestination{Index: out.Index}}}
	}
	to := &flowv1.KafkaDestination{Topic: out.Topic}
	for _, name := range slices.Sorted(maps.Keys(out.Headers)) {
		to.Headers = append(to.Headers, &flowv1.Header{Name: name, Value: []byte(out.Headers[name])})
	}
	return &flowv1.Destination{Sink: &flowv1.Destination_Kafka{Kafka: to}}
}

// unpack checks a parcel. Each write has its item's index for an offset.
func (in *inspector) unpack(parcel *publisherv1.DirectWrites) ([]*sink.Write, error) {
	var writes []*sink.Write
	for i, item := range parcel.GetItems() {
		if err := cmp.Or(in.checkForm(i, item), in.checkRight(i, item)); err != nil {
			return nil, err
		}
		writes = append(writes, &sink.Write{
			Source: mark.Partition{Number: item.Partition}, Offset: int64(i), Timestamp: item.Timestamp, Destination: item.Destination, Key: item.Key, Value: item.Value,
		})
	}
	return writes, nil
}

func (in *inspector) checkForm(i int, item *publisherv1.DirectWrite) error {
	var fault string
	switch kafka, redis := item.Destination.GetKafka(), item.Destination.GetRedis(); {
	case mark.SinkOf(item.Destination) == "":
		fault = "the destination names no sink"
	case item.Partition < 0 || kafka.GetPartitions() < 0 || kafka.GetReplicas() < 0 || kafka.GetReplicas() > math.MaxInt16:
		fault = "partition, partitions or replicas is out of range"
	case len(kafka.GetHeaderNames()) > 0:
		fault = "header_names is not allowed"
	case redis.GetTtlMs() < 0 || redis.GetTtlMs() > maxTTLMillis:
		fault = fmt.Sprintf("ttl_ms must be 0 to %d", maxTTLMillis)
	case item.Destination.GetOpensearch() != nil && in.cfg.Opensearch == nil:
		return errNoOpenSearch
	default:
		return nil
	}
	return rpc.Invalidf("items[%d]: %s", i, fault)
}

func (in *inspector) checkRight(i int, item *publisherv1.DirectWrite) error {
	if to := item.Destination.GetKafka(); to != nil {
		if why := reserved.Topic(in.cfg, to.Topic); why != "" {
			return rpc.Errorf(codes.PermissionDenied, "RESERVED_TOPIC", "writes[%d]: %s", i, why)
		}
	}
	if item.Destination.GetRedis() != nil && in.keys.Has(item.Key) {
		return errReservedKey(i)
	}
	return nil
}

func errReservedKey(i int) error {
	return rpc.Errorf(codes.PermissionDenied, "RESERVED_KEY", "writes[%d]: the key is Shunt's own: a shunt:* key, an offsets hash or a tables_from set", i)
}
