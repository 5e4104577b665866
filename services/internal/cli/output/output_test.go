package output

import (
	"strings"
	"testing"
)

func TestUsersTextCannotBreakATable(t *testing.T) {
	var got strings.Builder
	err := Write(&got, func(page *Page) {
		page.Table(Row{"NAME", "COUNT"}, []Row{{"a\tb\n\x1b[2J", new(int64(7))}, {"", (*int64)(nil)}})
	})
	if want := "NAME           COUNT\n" + `a\tb\n\x1b[2J  7` + "\n-              -\n"; err != nil || got.String() != want {
		t.Errorf("got %v and\n%s", err, &got)
	}
}
