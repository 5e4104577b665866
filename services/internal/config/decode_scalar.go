package config

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
)

// parseScalar expands the environment variables in text, and converts the result to the field's
// type. Its errors never quote the text, which may be a secret.
func parseScalar(text string, field protoreflect.FieldDescriptor) (protoreflect.Value, error) {
	text, err := expandEnv(text)
	if err != nil {
		return protoreflect.Value{}, err
	}
	var v protoreflect.Value
	var expected string
	switch {
	case isDuration(field):
		var d time.Duration
		d, err = ParseDuration(text)
		v, expected = protoreflect.ValueOfMessage(durationpb.New(d).ProtoReflect()), "a duration above zero, such as 20ms, 10s, 12h or 7d"
		if d <= 0 {
			err = strconv.ErrRange
		}
	case field.Kind() == protoreflect.BoolKind:
		var b bool
		b, err = strconv.ParseBool(text)
		v, expected = protoreflect.ValueOfBool(b), "true or false"
	case field.Kind() == protoreflect.Uint32Kind:
		var n uint64
		n, err = strconv.ParseUint(text, 10, 31)
		v, expected = protoreflect.ValueOfUint32(uint32(n)), "a whole number, not below zero"
	default:
		v = protoreflect.ValueOfString(text)
	}
	if err != nil {
		return v, errors.New("expected " + expected)
	}
	return v, nil
}

func isDuration(field protoreflect.FieldDescriptor) bool {
	return field.Message() != nil && field.Message().FullName() == "google.protobuf.Duration"
}

// ParseDuration is like time.ParseDuration, and also accepts whole days, such as 7d.
func ParseDuration(text string) (time.Duration, error) {
	if count, ok := strings.CutSuffix(text, "d"); ok {
		days, err := strconv.ParseInt(count, 10, 16)
		return time.Duration(days) * 24 * time.Hour, err
	}
	return time.ParseDuration(text)
}

var envReference = regexp.MustCompile(`\$(\$?)\{([A-Za-z_][A-Za-z0-9_]*)(:-[^}]*)?\}`)

// expandEnv replaces ${NAME} and ${NAME:-default} with the environment variable's value. $${NAME}
// becomes the literal text ${NAME}. expandEnv runs after the YAML is parsed, so a variable's value
// is never read as YAML.
func expandEnv(text string) (string, error) {
	var err error
	return envReference.ReplaceAllStringFunc(text, func(ref string) string {
		parts := envReference.FindStringSubmatch(ref)
		escaped, name, fallback := parts[1] != "", parts[2], parts[3]
		value, set := os.LookupEnv(name)
		switch {
		case escaped:
			return ref[1:]
		case value == "" && fallback != "":
			return fallback[len(":-"):]
		case !set:
			err = fmt.Errorf("the environment variable %s is not set", name)
		}
		return value
	}), err
}
