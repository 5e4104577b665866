package e2e

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/deadletter"
	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// insert returns a Maxwell message that inserts a row into a table of the database shop.
func insert(table, row string) string {
	return fmt.Sprintf(`{"database":"shop","table":%q,"type":"insert","ts":1767225600,"data":%s}`, table, row)
}

func insertInto(database, table, row string) string {
	return fmt.Sprintf(`{"database":%q,"table":%q,"type":"insert","ts":1767225600,"data":%s}`, database, table, row)
}

func wipeRedis(t *testing.T, env *testbed.Env) {
	t.Helper()
	must(t, env.Redis.FlushAll(t.Context()).Err())
}

// awaitRows waits until Redis holds exactly these rows.
func awaitRows(t *testing.T, env *testbed.Env, want map[string]string) {
	t.Helper()
	testbed.Eventually(t, "the rows in Redis", func() error {
		got, wrong, example := redisValues(t, env), 0, ""
		for key, value := range want {
			if !slices.Equal(got[key], []string{value}) {
				wrong, example = wrong+1, fmt.Sprintf("%s is %q, want %s", key, got[key], value)
			}
		}
		if wrong > 0 || len(got) != len(want) {
			return fmt.Errorf("there are %d keys, want %d, and %d are wrong: %s", len(got), len(want), wrong, example)
		}
		return nil
	})
}

// kafkaValues returns the values in the environment's DWD topics, grouped by the result of name.
func kafkaValues(env *testbed.Env, name func(topic string, record *kgo.Record) string) map[string][]string {
	values := map[string][]string{}
	for _, topic := range env.Topics() {
		if short := strings.TrimPrefix(topic, env.Name); strings.HasPrefix(short, "DWD") {
			for _, record := range env.Read(topic) {
				values[name(short, record)] = append(values[name(short, record)], string(record.Value))
			}
		}
	}
	return values
}

func byTopic(topic string, _ *kgo.Record) string { return topic }

// redisValues returns the dimension rows in Redis by key, in the form that expectValues takes.
func redisValues(t *testing.T, env *testbed.Env) map[string][]string {
	t.Helper()
	keys, err := env.Redis.Keys(t.Context(), "DIM:*:*").Result()
	must(t, err)
	values := map[string][]string{}
	for _, key := range keys {
		value, err := env.Redis.Get(t.Context(), key).Result()
		must(t, err)
		values[key] = []string{value}
	}
	return values
}

// expectValues fails the test unless got equals want. It shows at most three differences.
func expectValues(t *testing.T, got, want map[string][]string) {
	t.Helper()
	all := maps.Clone(got)
	maps.Copy(all, want)
	wrong := slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool { return slices.Equal(got[name], want[name]) })
	for _, name := range wrong[:min(len(wrong), 3)] {
		t.Errorf("%s (one of %d that differ):\n got %.150q\nwant %.150q", name, len(wrong), got[name], want[name])
	}
}

func deadLetters(t *testing.T, p *testbed.Pipeline) (all []deadletter.Letter) {
	t.Helper()
	for _, record := range p.DeadLetters() {
		letter, err := deadletter.Parse(record)
		must(t, err)
		all = append(all, letter)
	}
	return all
}

func sortedValues(records []*kgo.Record) (values []string) {
	for _, r := range records {
		values = append(values, string(r.Value))
	}
	slices.Sort(values)
	return values
}

// expectOutput checks a command's exit code, and that its output contains each text. Any run
// of white space in the output counts as one space.
func expectOutput(t *testing.T, got testbed.Result, code int, texts ...string) {
	t.Helper()
	output := strings.Join(strings.Fields(got.Stdout+got.Stderr), " ")
	for _, text := range texts {
		if got.Code != code || !strings.Contains(output, text) {
			t.Errorf("want exit %d and %q, got exit %d and:\n%s%s", code, text, got.Code, got.Stdout, got.Stderr)
		}
	}
}

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// projectFile returns the text of a file, given its path from the repository's root.
func projectFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(testbed.Root(t), path))
	must(t, err)
	return string(text)
}

// httpBody returns the body of a 200 response.
func httpBody(url string) (string, error) {
	resp, err := http.Get(url)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %.300s", resp.Status, body)
	}
	return string(body), err
}

// runProgram runs a program, and returns its standard output.
func runProgram(t *testing.T, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, stdout, &stderr)
	}
	return strings.TrimSpace(string(stdout))
}
