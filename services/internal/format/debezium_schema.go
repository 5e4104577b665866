package format

import (
	"encoding/json"
	"errors"
	"strconv"
)

var (
	errSchema  = errors.New("schema is not a Kafka Connect schema")
	errNoScale = errors.New("the schema gives the decimal no scale")
)

// decimalLayout says where the decimals are in a value, according to the value's Kafka Connect
// schema. A value without decimals has a nil layout.
type decimalLayout struct {
	kind    layoutKind
	scale   int64                     // for fixedDecimal
	members map[string]*decimalLayout // for structWithDecimals: only the members that have decimals
	element *decimalLayout            // for arrayWithDecimals
	err     error                     // for invalidSchema
}

type layoutKind uint8

const (
	fixedDecimal    layoutKind = iota // "F2Y=", with the scale in the schema
	variableDecimal                   // {"scale":2,"value":"F2Y="}
	structWithDecimals
	arrayWithDecimals
	invalidSchema // the schema cannot be read, so the value might be a decimal
)

// member returns the layout of one member of a struct. If l is nil or invalid, so is the result.
func (l *decimalLayout) member(name string) *decimalLayout {
	if l == nil || l.kind == invalidSchema {
		return l
	}
	return l.members[name]
}

// connectSchema is the part of a Kafka Connect schema that locates decimals.
type connectSchema struct {
	Name       string          `json:"name"`
	Field      string          `json:"field"`
	Fields     []connectSchema `json:"fields"`
	Items      *connectSchema  `json:"items"`
	Parameters struct {
		Scale json.Number `json:"scale"`
	} `json:"parameters"`
}

// parseLayout returns the layout for a schema's JSON token.
func parseLayout(token []byte) *decimalLayout {
	var schema connectSchema
	if json.Unmarshal(token, &schema) != nil {
		return &decimalLayout{kind: invalidSchema, err: errSchema}
	}
	return schema.layout()
}

func (s *connectSchema) layout() *decimalLayout {
	switch {
	case s.Name == "org.apache.kafka.connect.data.Decimal":
		scale, err := strconv.ParseInt(string(s.Parameters.Scale), 10, 64)
		if err != nil {
			return &decimalLayout{kind: invalidSchema, err: errNoScale}
		}
		return &decimalLayout{kind: fixedDecimal, scale: scale}
	case s.Name == "io.debezium.data.VariableScaleDecimal":
		return &decimalLayout{kind: variableDecimal}
	case s.Items != nil:
		if element := s.Items.layout(); element != nil {
			return &decimalLayout{kind: arrayWithDecimals, element: element}
		}
	}
	var l *decimalLayout
	for i := range s.Fields {
		if member := s.Fields[i].layout(); member != nil {
			if l == nil {
				l = &decimalLayout{kind: structWithDecimals, members: map[string]*decimalLayout{}}
			}
			l.members[s.Fields[i].Field] = member
		}
	}
	return l
}
