package route

import "testing"

func TestOnlyARouteThatUpdatesOrDeletesHasMutableDocuments(t *testing.T) {
	row := maxwell("d.t", "insert", `{"id":1}`)
	for _, c := range []struct {
		settings string
		in       record
		want     bool
	}{
		{"", row, true},
		{"ops: [insert, delete]", row, true},
		{"ops: [insert, snapshot]", row, false},
		{`first_seen: {key: "{pk}", time: ts, zone: UTC}`, row, false},
		{"", event(`{"id":1}`), false},
	} {
		b := newBenchWithSearch(t, `- {name: r, opensearch: {index: "i{row.id}"}, `+c.settings+`}`)
		writes, _, err := b.splitWhole(pack([]record{c.in}))
		if err != nil {
			t.Fatal(err)
		}
		if to := writes.Destinations[0].GetOpensearch(); to == nil || to.Mutable != c.want {
			t.Errorf("%q on %s: got %v", c.settings, c.in.topic, writes.Destinations[0])
		}
	}
}
