// Package config reads the pipeline file, which is the YAML form of shunt.pipeline.v1.Pipeline.
//
// It checks every setting except the routes, which the router checks when it compiles them. It
// remembers the line of each setting, so that any package can report an error with its line (see
// [Config.Errorf]). A loaded Config is never changed, so goroutines may share it.
//
// Read [Parse] first. It decodes the YAML (decode.go), then fills in the defaults and runs the
// checks (settings.go).
package config

import (
	"fmt"
	"io"
	"os"
	"strings"

	pipelinev1 "github.com/shunt-cdc/shunt/gen/shunt/pipeline/v1"
)

// MaxFileBytes is the size of the largest pipeline file.
const MaxFileBytes = 4 << 20

// Config is a checked pipeline file with its defaults filled in.
type Config struct {
	*pipelinev1.Pipeline
	// File is the file name that was given to Load or Parse.
	File string

	// lines maps the path of each setting in the file to its line. The path "" is the whole
	// document.
	lines   map[string]int
	sources []*Source
}

// Error is a mistake in a pipeline file.
type Error struct {
	File string
	// Line is 0 for a mistake in the file as a whole.
	Line int
	// Path names the setting, such as routes[2].kafka.topic.
	Path    string
	Message string
}

func (e *Error) Error() string {
	where := e.File
	if e.Line > 0 {
		where = fmt.Sprintf("%s:%d", where, e.Line)
	}
	if e.Path != "" {
		where += ": " + e.Path
	}
	return where + ": " + e.Message
}

// Load reads and checks a pipeline file. Every error is an *Error.
func Load(file string) (*Config, error) {
	text, err := readFile(file)
	if err != nil {
		return nil, &Error{File: file, Message: "cannot read the pipeline file: " + err.Error()}
	}
	return Parse(file, text)
}

func readFile(file string) ([]byte, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, MaxFileBytes+1))
}

// Parse checks the text of a pipeline file. Every error is an *Error.
func Parse(file string, text []byte) (*Config, error) {
	c := &Config{Pipeline: &pipelinev1.Pipeline{}, File: file, lines: map[string]int{}}
	if len(text) > MaxFileBytes {
		return nil, c.Errorf("", "the file is larger than %d MiB", MaxFileBytes>>20)
	}
	if err := decode(c, text); err != nil {
		return nil, err
	}
	c.setDefaults()
	if err := c.check(); err != nil {
		return nil, err
	}
	return c, nil
}

// Errorf returns an *Error for the setting at path, such as routes[2].unless[0] or
// routes[0].select.uid. If the file does not have that setting, the error has the line of the
// nearest enclosing setting.
func (c *Config) Errorf(path, format string, args ...any) error {
	at := path
	for c.lines[at] == 0 && at != "" {
		at = at[:max(strings.LastIndexAny(at, ".["), 0)]
	}
	return &Error{File: c.File, Line: c.lines[at], Path: path, Message: fmt.Sprintf(format, args...)}
}

// Has reports whether the setting at path is written in the file. It is false for a default.
func (c *Config) Has(path string) bool { return c.lines[path] > 0 }

// Name is the pipeline's name.
func (c *Config) Name() string { return c.Pipeline.Pipeline }

// DeadTopic is the topic of the pipeline's dead letters.
func (c *Config) DeadTopic() string { return c.OwnTopic("dead") }

// OutputTopics lists the routes' kafka.topic templates.
func (c *Config) OutputTopics() (templates []string) {
	for _, route := range c.Routes {
		if route.Kafka != nil {
			templates = append(templates, route.Kafka.Topic)
		}
	}
	return templates
}

// OwnTopicPrefix starts the name of every topic that Shunt uses internally.
const OwnTopicPrefix = "shunt."

// OwnTopic returns the name of one of this pipeline's internal topics: shunt.PIPELINE.PURPOSE.
func (c *Config) OwnTopic(purpose string) string { return OwnTopicPrefix + c.Name() + "." + purpose }
