package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	pipelinev1 "github.com/shunt-cdc/shunt/gen/shunt/pipeline/v1"
	"github.com/shunt-cdc/shunt/services/internal/format"
)

// The values of a source's start, besides a time.
const (
	Earliest = "earliest"
	Latest   = "latest"
)

// Source is one entry of the file's sources.
type Source struct {
	*pipelinev1.Source
	// Index is the source's index in the file's list of sources.
	Index int
	// FormatDescriptor describes the format that the Format setting names.
	FormatDescriptor *format.Descriptor
	// StartTime is set if Start is a time.
	StartTime time.Time

	pattern *regexp.Regexp
}

// Matches reports whether the source reads a topic. A pattern must match the whole name, and never
// matches the internal topics of Shunt or Kafka.
func (s *Source) Matches(topic string) bool {
	if s.pattern == nil {
		return topic == s.Topic
	}
	return s.pattern.FindString(topic) == topic && !strings.HasPrefix(topic, OwnTopicPrefix) && !strings.HasPrefix(topic, "__")
}

// SourceOf returns the first source that reads a topic, or nil.
func (c *Config) SourceOf(topic string) *Source {
	for _, s := range c.sources {
		if s.Matches(topic) {
			return s
		}
	}
	return nil
}

// RequireSources returns an error if the file has no sources. Only the offset-keeper can run
// without sources.
func (c *Config) RequireSources() error {
	if len(c.sources) == 0 {
		return c.Errorf("sources", "is required: at least one topic with its format")
	}
	return nil
}

var legalTopic = regexp.MustCompile(`^[A-Za-z0-9._-]{1,249}$`)

// LegalTopic says whether Kafka accepts a topic name.
func LegalTopic(name string) bool { return legalTopic.MatchString(name) && name != "." && name != ".." }

// checkSources checks the file's sources, and builds c.sources from them.
func (c *Config) checkSources() error {
	for i, entry := range c.Sources {
		s, path := &Source{Source: entry, Index: i, FormatDescriptor: format.Lookup(entry.Format)}, fmt.Sprintf("sources[%d]", i)
		switch {
		case (s.Topic == "") == (s.TopicPattern == ""):
			return c.Errorf(path, "expected exactly one of topic and topic_pattern")
		case s.Topic != "" && !LegalTopic(s.Topic):
			return c.Errorf(path+".topic", "expected at most 249 letters, digits, dots, hyphens and underscores")
		case s.Topic == c.DeadTopic():
			return c.Errorf(path+".topic", "a pipeline cannot read its own dead letters")
		case s.Topic != "" && c.SourceOf(s.Topic) != nil:
			return c.Errorf(path+".topic", "sources[%d] reads this topic already", c.SourceOf(s.Topic).Index)
		case s.Name != "" && slices.ContainsFunc(c.sources, func(other *Source) bool { return other.Name == s.Name }):
			return c.Errorf(path+".name", "another source is named %q", s.Name)
		case s.FormatDescriptor == nil:
			return c.Errorf(path+".format", "expected one of %s", strings.Join(format.Names(), ", "))
		case s.UnavailableValue != "" && !s.FormatDescriptor.HasPlaceholder:
			names := format.NamesWhere(func(d *format.Descriptor) bool { return d.HasPlaceholder })
			return c.Errorf(path+".unavailable_value", "only the %s format has one", strings.Join(names, " or "))
		}
		var err error
		if s.TopicPattern != "" {
			if s.pattern, err = regexp.Compile(s.TopicPattern); err != nil {
				return c.Errorf(path+".topic_pattern", "expected a regular expression: %v", err)
			}
			s.pattern.Longest()
		}
		if s.Start != "" && s.Start != Earliest && s.Start != Latest {
			if s.StartTime, err = time.Parse(time.RFC3339, s.Start); err != nil || s.StartTime.Unix() < 0 {
				return c.Errorf(path+".start", "expected earliest, latest or a time with its zone, such as 2026-01-31T08:00:00+08:00")
			}
		}
		c.sources = append(c.sources, s)
	}
	return nil
}
