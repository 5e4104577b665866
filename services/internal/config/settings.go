package config

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pipelinev1 "github.com/shunt-cdc/shunt/gen/shunt/pipeline/v1"
)

// The services, by the names that commands, logs and the pipeline file use.
const (
	Ingest       = "ingest"
	Router       = "router"
	OffsetKeeper = "offset-keeper"
	Publisher    = "publisher"
)

// ServiceNames lists the services in the order of their default ports.
var ServiceNames = []string{Ingest, Router, OffsetKeeper, Publisher}

const firstPort = 7401

// Compressions lists the values of kafka.compression.
var Compressions = []string{"snappy", "lz4", "zstd", "gzip", "none"}

// Service returns the settings of a service. name must be one of ServiceNames.
func (c *Config) Service(name string) *pipelinev1.Service { return *c.serviceField(name) }

// serviceField returns a pointer to the field of c.Services that holds the named service.
func (c *Config) serviceField(name string) **pipelinev1.Service {
	s := c.Services
	return []**pipelinev1.Service{&s.Ingest, &s.Router, &s.OffsetKeeper, &s.Publisher}[slices.Index(ServiceNames, name)]
}

// Addresses returns the addresses at which clients reach a service's replicas.
func (c *Config) Addresses(name string) []string { return splitCommas(c.Service(name).Address) }

func splitCommas(lists ...string) []string {
	return strings.Fields(strings.ReplaceAll(strings.Join(lists, ","), ",", " "))
}

func (c *Config) setDefaults() {
	c.Kafka = cmp.Or(c.Kafka, &pipelinev1.Kafka{})
	c.Kafka.Brokers = splitCommas(c.Kafka.Brokers...)
	if len(c.Kafka.Brokers) == 0 {
		c.Kafka.Brokers = []string{"127.0.0.1:9092"}
	}
	c.Kafka.Group = cmp.Or(c.Kafka.Group, c.Name())
	if sasl := c.Kafka.Sasl; sasl != nil {
		sasl.Mechanism = strings.ToLower(sasl.Mechanism)
	}
	c.Kafka.Compression = cmp.Or(c.Kafka.Compression, Compressions[0])
	c.Kafka.CommitInterval = cmp.Or(c.Kafka.CommitInterval, durationpb.New(20*time.Millisecond))
	c.Kafka.SessionTimeout = cmp.Or(c.Kafka.SessionTimeout, durationpb.New(10*time.Second))

	c.Redis = cmp.Or(c.Redis, &pipelinev1.Redis{})
	c.Redis.Url = cmp.Or(c.Redis.Url, "redis://127.0.0.1:6379/0")
	c.Redis.MaxStamps = cmp.Or(c.Redis.MaxStamps, 1_000_000)
	c.Redis.OffsetsKey = cmp.Or(c.Redis.OffsetsKey, "offsets:{topic}:{group}")

	c.Services = cmp.Or(c.Services, &pipelinev1.Services{})
	for i, name := range ServiceNames {
		s := cmp.Or(c.Service(name), &pipelinev1.Service{})
		s.Listen = cmp.Or(s.Listen, fmt.Sprintf("127.0.0.1:%d", firstPort+i))
		s.Address = cmp.Or(s.Address, Dialable(s.Listen))
		*c.serviceField(name) = s
	}
}

// Dialable returns an address at which a client on the same host reaches a listener. It replaces a
// host that means "all interfaces" with 127.0.0.1, and returns any other address unchanged.
func Dialable(listen string) string {
	host, port, err := net.SplitHostPort(listen)
	if err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		return net.JoinHostPort("127.0.0.1", port)
	}
	return listen
}

var (
	legalName        = regexp.MustCompile(`^[A-Za-z0-9._-]{1,200}$`)
	templateVariable = regexp.MustCompile(`\{[^{}]*\}`)
)

const legalNameRule = "expected at most 200 letters, digits, dots, hyphens and underscores"

// check returns the first error in the settings. The defaults must already be filled in.
func (c *Config) check() error {
	if c.Name() == "" {
		return c.Errorf("pipeline", "is required: a name such as shop")
	}
	if !legalName.MatchString(c.Name()) {
		return c.Errorf("pipeline", legalNameRule)
	}
	return cmp.Or(c.checkKafka(), c.checkSASL(), c.checkRedis(), c.checkOpenSearch(), c.checkServices(), c.checkAccess(), c.checkSources())
}

func (c *Config) checkKafka() error {
	k := c.Kafka
	switch session := k.SessionTimeout.AsDuration(); {
	case !slices.Contains(Compressions, k.Compression):
		return c.Errorf("kafka.compression", "expected one of %s", strings.Join(Compressions, ", "))
	case k.Replicas > math.MaxInt16:
		return c.Errorf("kafka.replicas", "expected at most %d", math.MaxInt16)
	case session < time.Second || session > 15*time.Minute:
		return c.Errorf("kafka.session_timeout", "expected 1s to 15m")
	case k.CommitInterval.AsDuration() > session/2:
		return c.Errorf("kafka.commit_interval", "expected at most half of kafka.session_timeout (%s)", session)
	}
	return c.checkAddresses("kafka.brokers", k.Brokers...)
}

func (c *Config) checkRedis() error {
	if _, err := c.redisOptionsWithLogin(); err != nil {
		return err
	}
	names := templateVariable.FindAllString(c.Redis.OffsetsKey, -1)
	if slices.Sort(names); !slices.Equal(names, []string{"{group}", "{topic}"}) {
		return c.Errorf("redis.offsets_key", "expected a name with {topic} and {group}, such as offsets:{topic}:{group}")
	}
	return nil
}

func (c *Config) checkServices() error {
	for _, name := range ServiceNames {
		s, path := c.Service(name), "services."+name
		if s.Name != "" && name != Ingest {
			return c.Errorf(path+".name", "only ingest has a name")
		}
		if s.Name != "" && !legalName.MatchString(s.Name) {
			return c.Errorf(path+".name", legalNameRule)
		}
		if len(c.Addresses(name)) == 0 {
			return c.Errorf(path+".address", "expected host:port")
		}
		err := cmp.Or(
			c.checkAddresses(path+".listen", s.Listen),
			c.checkAddresses(path+".address", c.Addresses(name)...),
			c.checkAddresses(path+".http", splitCommas(s.Http)...))
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *Config) checkAddresses(path string, addresses ...string) error {
	for _, address := range addresses {
		_, port, splitErr := net.SplitHostPort(address)
		if _, err := strconv.ParseUint(port, 10, 16); err != nil || splitErr != nil {
			return c.Errorf(path, "expected host:port")
		}
	}
	return nil
}
