package report

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func rates(system string, values ...float64) (all Results) {
	for i, value := range values {
		all = append(all, Result{Part: "base", System: system, Run: i + 1, Figures: Figures{Rate: value}})
	}
	return all
}

func TestARerunReplacesOnlyItsOwnRuns(t *testing.T) {
	path := filepath.Join(t.TempDir(), "results.jsonl")
	for _, r := range slices.Concat(rates(Run, 1, 2, 3), rates(Flink, 4), rates(Run, 5, 6)) {
		if err := Save(path, r); err != nil {
			t.Fatal(err)
		}
	}
	all, err := Load(path)
	if err != nil || !slices.Equal(all.Sample("base", Run, Rate), Sample{5, 6}) || !slices.Equal(all.Sample("base", Flink, Rate), Sample{4}) {
		t.Errorf("got %v, %v", all, err)
	}
}

func TestATargetIsComparedWithTheBestOfAllPeers(t *testing.T) {
	some := slices.Concat(rates(Run, 900e3, 400e3, 500e3), rates(Services, 400e3), rates(Streams, 100e3), rates(Flink, 200e3))
	for want, all := range map[string]Results{
		"| Base | 500 (400–900) | 400 |  | 100 | 200 |  | not measured | not measured |":                    some,
		"| Base | 500 (400–900) | 400 |  | 100 | 200 | 250 | 2.00× meets 2× | 1.60× meets 1.6× |":           slices.Concat(some, rates(Spark, 250e3)),
		"| Base | 500 (400–900) | 400 |  | 100 | 200 | 400 | 1.25× **misses** 2× | 1.00× **misses** 1.6× |": slices.Concat(some, rates(Spark, 400e3)),
	} {
		path := filepath.Join(t.TempDir(), "page.md")
		if err := os.WriteFile(path, []byte("above\n"+blockStart+"stale\n"+blockEnd+"\nbelow\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := all.WritePage(path); err != nil {
			t.Fatal(err)
		}
		text, _ := os.ReadFile(path)
		page := string(text)
		if !strings.Contains(page, want) || strings.Contains(page, "stale") || !strings.HasPrefix(page, "above\n") || !strings.HasSuffix(page, "\nbelow\n") {
			t.Errorf("want %s in place of the old block:\n%s", want, page)
		}
	}
}

func TestPercentileIsTheNearestRank(t *testing.T) {
	var s Sample
	for i := range 200 {
		s = append(s, float64(200-i))
	}
	if s.Percentile(99) != 198 || s.Percentile(50) != 100 || s.Median() != 100.5 {
		t.Errorf("got %v, %v, %v", s.Percentile(99), s.Percentile(50), s.Median())
	}
}
