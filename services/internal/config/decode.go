package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
)

// These limits are needed because YAML aliases can make a small file expand enormously, or forever.
const (
	maxSettings   = 1_000_000
	maxMergeDepth = 32
)

// decoder fills a proto message from YAML nodes, and records the line of each setting. In its
// methods, path is the path of the setting that is being decoded, such as routes[2].kafka.
type decoder struct {
	cfg     *Config
	visited int
}

// member is one key of a YAML mapping, with its value.
type member struct{ key, value *yaml.Node }

// decode fills c.Pipeline and c.lines from the text of a pipeline file.
func decode(c *Config, text []byte) error {
	var doc, second yaml.Node
	stream := yaml.NewDecoder(bytes.NewReader(text))
	err := stream.Decode(&doc)
	if errors.Is(err, io.EOF) {
		return c.Errorf("", "the file is empty")
	}
	if err == nil {
		err = stream.Decode(&second)
	}
	switch {
	case err == nil && second.Content[0].ShortTag() != "!!null":
		return &Error{File: c.File, Line: second.Line, Message: "expected one YAML document, found a second"}
	case err != nil && !errors.Is(err, io.EOF):
		return syntaxError(c.File, text, err)
	}
	c.lines[""] = doc.Content[0].Line
	return (&decoder{cfg: c}).decodeMessage(doc.Content[0], c.ProtoReflect(), "")
}

var (
	yamlError     = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	unknownAnchor = regexp.MustCompile(`unknown anchor '(.*)' referenced`)
)

// syntaxError converts an error of the YAML library to an *Error.
func syntaxError(file string, text []byte, err error) error {
	// The library's error for an unknown anchor has no line. It also quotes the anchor's name,
	// which may really be a password that starts with *.
	if anchor := unknownAnchor.FindStringSubmatch(err.Error()); anchor != nil {
		before, _, _ := bytes.Cut(text, []byte("*"+anchor[1]))
		return &Error{File: file, Line: 1 + bytes.Count(before, []byte("\n")), Message: "not valid YAML: an alias names no anchor; text that starts with * needs quotes"}
	}
	parts := yamlError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1]) // The library gives no line number for line 1.
	return &Error{File: file, Line: max(line, 1), Message: "not valid YAML: " + parts[2]}
}

func (d *decoder) decodeMessage(n *yaml.Node, m protoreflect.Message, path string) error {
	members, err := d.mappingMembers(n, path, 0)
	if err != nil {
		return err
	}
	fields := m.Descriptor().Fields()
	names := settingNames(fields)
	for _, mem := range members {
		if path == "" && strings.HasPrefix(mem.key.Value, "x-") {
			continue // Top-level x- keys are ignored. They can hold anchors, as in Docker Compose files.
		}
		at := d.recordLine(mem.key, joinPath(path, mem.key.Value))
		index := slices.Index(names, mem.key.Value)
		if index < 0 && mem.value.ShortTag() == "!!null" && holdsSecret(fields) {
			// The error must not quote the unknown name. In {password: a,b}, YAML reads b as a
			// name, but b is part of the password.
			return &Error{File: d.cfg.File, Line: mem.key.Line, Path: path, Message: "unknown setting without a value; a colon needs a space after it, and text with a comma needs quotes"}
		}
		if index < 0 {
			return d.cfg.Errorf(at, "unknown setting; expected one of %s", strings.Join(names, ", "))
		}
		if err := d.decodeField(mem.value, m, fields.Get(index), at); err != nil {
			return err
		}
	}
	return nil
}

// holdsSecret reports whether any of the fields is a secret. The proto file marks secrets with
// debug_redact.
func holdsSecret(fields protoreflect.FieldDescriptors) bool {
	for i := range fields.Len() {
		if options, _ := fields.Get(i).Options().(*descriptorpb.FieldOptions); options.GetDebugRedact() {
			return true
		}
	}
	return false
}

func (d *decoder) decodeField(n *yaml.Node, m protoreflect.Message, field protoreflect.FieldDescriptor, path string) error {
	n = resolveAlias(n)
	// Empty values are refused because they are dangerous: an empty filter would match everything,
	// and an empty mask would hide nothing.
	if n.ShortTag() == "!!null" || field.IsList() && n.Kind != yaml.ScalarNode && len(n.Content) == 0 {
		return d.cfg.Errorf(path, "is empty; give it a value or remove it")
	}
	if isTLS(field) && n.Kind == yaml.ScalarNode {
		return d.decodeToggle(n, m, field, path)
	}
	if !field.IsList() {
		v, err := d.decodeValue(n, m.NewField(field), field, path)
		if err == nil {
			m.Set(field, v)
		}
		return err
	}
	list := m.Mutable(field).List()
	if isOrderedMapping(field) {
		return d.decodeOrderedMapping(n, list, path)
	}
	items := n.Content
	if n.Kind == yaml.ScalarNode && field.Message() == nil {
		items = []*yaml.Node{n}
	} else if n.Kind != yaml.SequenceNode {
		return d.cfg.Errorf(path, "expected a list, found %s", describeKind(n))
	}
	for i, item := range items {
		v, err := d.decodeValue(resolveAlias(item), list.NewElement(), field, d.recordLine(item, fmt.Sprintf("%s[%d]", path, i)))
		if err != nil {
			return err
		}
		list.Append(v)
	}
	return nil
}

func isTLS(field protoreflect.FieldDescriptor) bool {
	return field.Message() != nil && field.Message().FullName() == "shunt.pipeline.v1.TLS"
}

// decodeToggle decodes true or false for a message field, as in "tls: true". True sets the field to
// an empty message, which has the default settings. False leaves the field unset.
func (d *decoder) decodeToggle(n *yaml.Node, m protoreflect.Message, field protoreflect.FieldDescriptor, path string) error {
	text, err := expandEnv(n.Value)
	if err != nil {
		return d.cfg.Errorf(path, "%v", err)
	}
	on, err := strconv.ParseBool(text)
	if err != nil {
		return d.cfg.Errorf(path, "expected true, false or a mapping of %s", strings.Join(settingNames(field.Message().Fields()), ", "))
	}
	if on {
		m.Set(field, m.NewField(field))
	}
	return nil
}

// isOrderedMapping reports whether a repeated field holds name-value pairs. The file writes such a
// field as a mapping. The field is not a proto map, because a map would lose the order of the
// pairs.
func isOrderedMapping(field protoreflect.FieldDescriptor) bool {
	return field.Message() != nil && slices.Equal(settingNames(field.Message().Fields()), []string{"name", "value"})
}

func (d *decoder) decodeOrderedMapping(n *yaml.Node, list protoreflect.List, path string) error {
	members, err := d.mappingMembers(n, path, 0)
	if err != nil {
		return err
	}
	for _, mem := range members {
		pair := list.AppendMutable().Message()
		fields := pair.Descriptor().Fields()
		pair.Set(fields.Get(0), protoreflect.ValueOfString(mem.key.Value))
		if err := d.decodeField(mem.value, pair, fields.Get(1), d.recordLine(mem.key, joinPath(path, mem.key.Value))); err != nil {
			return err
		}
	}
	return nil
}

// decodeValue decodes a field's value, or one element if the field is a list. newValue is an empty
// value of the right type, which is filled in if the type is a message.
func (d *decoder) decodeValue(n *yaml.Node, newValue protoreflect.Value, field protoreflect.FieldDescriptor, path string) (protoreflect.Value, error) {
	if err := d.countSetting(); err != nil {
		return newValue, err
	}
	if field.Message() != nil && !isDuration(field) {
		return newValue, d.decodeMessage(n, newValue.Message(), path)
	}
	if n.Kind != yaml.ScalarNode || n.ShortTag() == "!!null" {
		hint := ""
		if n.Kind == yaml.MappingNode && n.Style == yaml.FlowStyle {
			hint = "; text that starts with { needs quotes"
		}
		return newValue, d.cfg.Errorf(path, "expected a single value, found %s%s", describeKind(n), hint)
	}
	v, err := parseScalar(n.Value, field)
	if err != nil {
		return newValue, d.cfg.Errorf(path, "%v", err)
	}
	return v, nil
}

// mappingMembers returns the members of a mapping, with each merge key (<<) replaced by the members
// that it merges in. The mapping's own members win over merged members, and an earlier merged
// member wins over a later one. depth counts the nested merges.
func (d *decoder) mappingMembers(n *yaml.Node, path string, depth int) ([]member, error) {
	if n = resolveAlias(n); n.Kind != yaml.MappingNode {
		return nil, d.cfg.Errorf(path, "expected a mapping, found %s", describeKind(n))
	}
	if depth > maxMergeDepth {
		return nil, d.cfg.Errorf(path, "merge keys nest deeper than %d", maxMergeDepth)
	}
	defined := map[string]bool{}
	for pair := range slices.Chunk(n.Content, 2) {
		key := resolveAlias(pair[0])
		if defined[key.Value] {
			return nil, d.cfg.Errorf(d.recordLine(key, joinPath(path, key.Value)), "is given twice")
		}
		defined[key.Value] = true
	}
	var all []member
	for pair := range slices.Chunk(n.Content, 2) {
		if err := d.countSetting(); err != nil {
			return nil, err
		}
		if pair[0].ShortTag() != "!!merge" {
			all = append(all, member{resolveAlias(pair[0]), pair[1]})
			continue
		}
		bases := []*yaml.Node{pair[1]}
		if pair[1].Kind == yaml.SequenceNode {
			bases = pair[1].Content
		}
		for _, base := range bases {
			inherited, err := d.mappingMembers(base, path, depth+1)
			if err != nil {
				return nil, err
			}
			for _, mem := range inherited {
				if !defined[mem.key.Value] {
					defined[mem.key.Value] = true
					all = append(all, mem)
				}
			}
		}
	}
	return all, d.countSetting()
}

// countSetting counts one step of decoding, and fails after maxSettings steps.
func (d *decoder) countSetting() error {
	if d.visited++; d.visited > maxSettings {
		return d.cfg.Errorf("", "the file's aliases expand to more than %d settings", maxSettings)
	}
	return nil
}

// recordLine records the line of n as the line of the setting at path, and returns path.
func (d *decoder) recordLine(n *yaml.Node, path string) string {
	d.cfg.lines[path] = n.Line
	return path
}

func resolveAlias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func joinPath(path, name string) string { return strings.TrimPrefix(path+"."+name, ".") }

// describeKind returns the kind of a node in words, for error messages.
func describeKind(n *yaml.Node) string {
	switch {
	case n.Kind == yaml.MappingNode:
		return "a mapping"
	case n.Kind == yaml.SequenceNode:
		return "a list"
	case n.ShortTag() == "!!null":
		return "nothing"
	}
	return "a single value"
}

// settingName returns a field's name in the pipeline file. That is the field's json_name if the
// json_name has a hyphen, as in offset-keeper, and otherwise the field's proto name.
func settingName(field protoreflect.FieldDescriptor) string {
	if strings.Contains(field.JSONName(), "-") {
		return field.JSONName()
	}
	return string(field.Name())
}

func settingNames(fields protoreflect.FieldDescriptors) []string {
	names := make([]string, fields.Len())
	for i := range names {
		names[i] = settingName(fields.Get(i))
	}
	return names
}
