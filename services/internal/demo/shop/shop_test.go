package shop

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"testing"
)

func TestHistoryIsConsistent(t *testing.T) {
	g := New(Options{Seed: 1, Tables: 15, Rows: 20})
	rows := map[string]map[string]json.RawMessage{}
	tables := map[string]bool{}
	for range 5000 {
		m := g.Next()
		var got struct {
			Table, Type string
			Data, Old   map[string]json.RawMessage
		}
		if err := json.Unmarshal(m.Value, &got); err != nil || !json.Valid(m.Key) || !json.Valid(m.Row) {
			t.Fatalf("%s %s: %v", m.Key, m.Value, err)
		}
		if got.Table != m.Table || got.Type != m.Op || string(got.Data["id"]) != fmt.Sprint(m.ID) {
			t.Fatalf("%s is described as %s %s %d", m.Value, m.Op, m.Table, m.ID)
		}
		var before map[string]json.RawMessage
		if m.Op != "insert" {
			before = maps.Clone(got.Data)
			maps.Copy(before, got.Old)
		}
		if !reflect.DeepEqual(before, rows[string(m.Key)]) {
			t.Fatalf("%s follows %s", m.Value, rows[string(m.Key)])
		}
		rows[string(m.Key)], tables[m.Table] = got.Data, true
		if m.Op == "delete" {
			delete(rows, string(m.Key))
		}
	}
	if len(tables) != 15 {
		t.Errorf("saw %d tables", len(tables))
	}
}

func TestSeedDecidesTheMessages(t *testing.T) {
	a, b, other := New(Options{Seed: 1}), New(Options{Seed: 1}), New(Options{Seed: 2})
	for range 100 {
		value := a.Next().Value
		if !bytes.Equal(value, b.Next().Value) || bytes.Equal(value, other.Next().Value) {
			t.Fatalf("at %s", value)
		}
	}
}

func TestOptionsSetSizeAndShare(t *testing.T) {
	for _, c := range []struct {
		options      Options
		bytes, share float64
	}{{Options{}, 550, 0.2}, {Options{RowBytes: 2000, DimensionShare: 0.9}, 2120, 0.9}, {Options{DimensionShare: -1}, 550, 0}} {
		const n = 10_000
		g := New(c.options)
		var size, dimensions float64
		for range n {
			m := g.Next()
			size += float64(len(m.Value))
			if m.Dimension {
				dimensions++
			}
		}
		if math.Abs(size/n/c.bytes-1) > 0.02 || math.Abs(dimensions/n-c.share) > 0.02 {
			t.Errorf("%+v: %.0f bytes, share %.2f", c.options, size/n, dimensions/n)
		}
	}
}
