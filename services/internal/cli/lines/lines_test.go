package lines

import (
	"fmt"
	"strings"
	"testing"
)

// readAll returns the lines of input as "NUMBER:TEXT", separated by spaces.
func readAll(input string) (string, error) {
	var got []string
	for line, err := range Read(strings.NewReader(input)) {
		if err != nil {
			return strings.Join(got, " "), err
		}
		got = append(got, fmt.Sprintf("%d:%s", line.Number, line.Text))
	}
	return strings.Join(got, " "), nil
}

func TestFilesAsPeopleSaveThemGiveTheSameMessages(t *testing.T) {
	for name, c := range map[string]struct{ input, want string }{
		"clean":                  {"a\n茶\n", "1:a 2:茶"},
		"no last newline":        {"a\n茶", "1:a 2:茶"},
		"BOM and CRLF":           {"\ufeffa\r\n茶\r\n", "1:a 2:茶"},
		"UTF-16":                 {"\xff\xfea\x00\r\x00\n\x00\x36\x83", "1:a 2:茶"},
		"blank lines":            {"\n a \n\t\r\n茶\n\n", "2:a 4:茶"},
		"empty":                  {"", ""},
		"invalid UTF-8":          {"a\xff\n", "1:a\xff"},
		"invalid UTF-8 with BOM": {"\ufeffa\xff\n", "1:a\xff"},
	} {
		if got, err := readAll(c.input); err != nil || got != c.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
}

func TestLineOverTheLimitIsRefusedByNumber(t *testing.T) {
	if got, err := readAll(strings.Repeat("x", MaxBytes-1) + "\n"); err != nil || len(got) != MaxBytes+1 {
		t.Errorf("a line at the limit gave %d bytes, %v", len(got), err)
	}
	got, err := readAll("a\n\n" + strings.Repeat("x", MaxBytes+1))
	if got != "1:a" || err == nil || !strings.Contains(err.Error(), "line 3 is longer than 16 MiB") {
		t.Errorf("got %.20q, %v", got, err)
	}
}
