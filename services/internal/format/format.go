// Package format parses a Kafka record into row changes. It has one [Reader] for each input
// format. In this package, a "message" is the JSON in a record's value.
//
// Read this file first, then change.go for the result, then maxwell.go as an example of a Reader.
// reader.go and key.go hold the code that the Readers share.
//
// To add a format, write one file with its [Descriptor] and its Reader, and add the Descriptor to
// the list named all. The tests expect sample records of a CDC format in testdata/NAME.jsonl.
//
// A Reader belongs to one goroutine. Its result depends only on the current record, never on
// earlier records, so a record that is read again gives the same changes. Errors name the cause
// and hold no value from the record.
package format

import (
	"fmt"
	"slices"
	"strings"
)

// all is the only list of formats. Errors and help texts show the formats in this order.
var all = []*Descriptor{
	Maxwell,
	Canal,
	Debezium,
	JSON,
}

// Descriptor holds everything that differs from one format to another. Code outside this package
// should test these properties instead of comparing names. A Descriptor is never changed.
type Descriptor struct {
	// Name is the value of a source's format setting.
	Name string
	// EventsOnly is true if the records are plain events, not changes to a database. Every change
	// is then an Insert, and has no database, table or primary key.
	EventsOnly bool
	// HasPlaceholder is true if the producer may send a placeholder instead of an unchanged value.
	// Only such a format uses Options.Placeholder and accepts a source's unavailable_value setting.
	HasPlaceholder bool

	// bootstrapTable is the table that IsBootstrapTable looks for, or nil if the tool has none.
	bootstrapTable *tableName
	newReader      func(Options) (Reader, error)
}

type tableName struct{ database, table string }

// NewReader returns a new Reader for the format. It fails if opts is invalid.
func (d *Descriptor) NewReader(opts Options) (Reader, error) { return d.newReader(opts) }

// IsBootstrapTable reports whether a table is the CDC tool's own queue of bootstrap (snapshot)
// requests. The changes to that table look like any others, but they are not the user's data.
func (d *Descriptor) IsBootstrapTable(database, table string) bool {
	return d.bootstrapTable != nil && *d.bootstrapTable == tableName{database, table}
}

// Reader parses the records of one format.
type Reader interface {
	// Read returns exactly one of three results: one or more changes, a Control constant, or an
	// error that says why the whole record is invalid. A nil value is a tombstone. A nil key is
	// not the same as an empty key. The changes are valid until the next call of Read.
	//
	// All changes of one record must belong to one table, because the router looks up only the first
	// change's table. For {pk} to work, set each Change's keys field, as maxwellReader does.
	Read(key, value []byte) (changes []Change, control string, err error)
}

// Options adapts a Reader to the settings of the tool that produces the records. The zero value
// matches the tool's default settings.
type Options struct {
	// Placeholder is Debezium's unavailable.value.placeholder, or empty for Debezium's default.
	// As in Debezium, it is either text, or "hex:" followed by bytes in hexadecimal.
	Placeholder string
}

// Lookup returns the format with the given name, or nil if there is no such format.
func Lookup(name string) *Descriptor {
	if i := slices.IndexFunc(all, func(d *Descriptor) bool { return d.Name == name }); i >= 0 {
		return all[i]
	}
	return nil
}

// Names returns the names of all formats.
func Names() []string { return NamesWhere(func(*Descriptor) bool { return true }) }

// NamesWhere returns the names of the formats for which match returns true.
func NamesWhere(match func(*Descriptor) bool) (names []string) {
	for _, d := range all {
		if match(d) {
			names = append(names, d.Name)
		}
	}
	return names
}

// New returns a Reader for the format with the given name.
func New(name string, opts Options) (Reader, error) {
	d := Lookup(name)
	if d == nil {
		return nil, fmt.Errorf("no format named %q; formats are %s", name, strings.Join(Names(), ", "))
	}
	return d.NewReader(opts)
}
