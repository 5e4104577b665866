package deadletter

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/mark"
)

func TestStoredLettersStayReadable(t *testing.T) {
	stored := &kgo.Record{Key: []byte("k"), Value: []byte("\xff{")}
	for _, h := range [][2]string{
		{"shunt.version", "1"}, {"shunt.reason", "NO_KEY"}, {"shunt.detail", "no id"}, {"shunt.route", "dims"},
		{"shunt.topic", "ods"}, {"shunt.partition", "3"}, {"shunt.offset", "9007199254740993"},
	} {
		stored.Headers = append(stored.Headers, kgo.RecordHeader{Key: h[0], Value: []byte(h[1])})
	}
	want := Letter{
		Reason: "NO_KEY", Detail: "no id", Route: "dims", Source: mark.Partition{Topic: "ods", Number: 3},
		Offset: 9007199254740993, Key: []byte("k"), Value: []byte("\xff{"),
	}
	got, err := Parse(stored)
	if diff := cmp.Diff(want, got) + cmp.Diff(stored.Headers, want.Record().Headers); err != nil || diff != "" {
		t.Errorf("error %v\n%s", err, diff)
	}

	want.Omitted = true
	if got, _ := Parse(new(want.Record())); !got.Omitted || got.Value != nil || got.Offset != want.Offset {
		t.Errorf("a letter without its original came back as %+v", got)
	}
	stored.Headers[0].Value = []byte("2")
	if _, err := Parse(stored); err == nil {
		t.Error("a later format was read")
	}
}
