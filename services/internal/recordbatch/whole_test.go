package recordbatch

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed/stored"
)

func TestRecordsPastTheLimitKeepTheirOffsetsAndTimestamps(t *testing.T) {
	long := strings.Repeat("x", 600)
	b := stored.Of(0, long, long, "c")
	var compressed []byte
	b.Codec, b.Recode = kgo.GzipCompression(), func(_, records []byte) []byte { compressed = records; return records }
	b.Bytes()

	var r Reader
	records, err := r.Decompress(compressed, kgo.CodecGzip, 1000)
	if err != nil || r.Reset(records, kgo.CodecNone) != nil {
		t.Fatal(err)
	}
	var got []string
	for record := (Record{}); r.Next(&record) == nil; got = append(got, string(record.Value)) {
		if int(record.OffsetDelta) != len(got) || int(record.TimestampDelta) != len(got) {
			t.Errorf("record %d has the deltas %d and %d", len(got), record.OffsetDelta, record.TimestampDelta)
		}
	}
	if !slices.Equal(got, []string{long, BeyondLimit, "c"}) {
		t.Errorf("got %.20q", got)
	}
}
