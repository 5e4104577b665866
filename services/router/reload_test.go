package router

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/router/route"
)

func TestReloadTakesOnlyStableAndValidFiles(t *testing.T) {
	dir := t.TempDir()
	file, version := filepath.Join(dir, "shunt.yaml"), 0
	// As in a ConfigMap, the file is a symbolic link into "..data", and "..data" is a link that is swapped.
	swap := func(text string) {
		version++
		folder := filepath.Join(dir, fmt.Sprint(version))
		check(t, errors.Join(os.Mkdir(folder, 0o700), os.WriteFile(filepath.Join(folder, "shunt.yaml"), []byte(text), 0o600),
			os.Symlink(folder, filepath.Join(dir, "next")), os.Rename(filepath.Join(dir, "next"), filepath.Join(dir, "..data"))))
	}
	const head, a, b = "pipeline: p\nsources: [{topic: in, format: json}]\nroutes:\n", "- {name: a, kafka: {topic: x}}\n", "- {name: b, kafka: {topic: y}}\n"
	swap(head + a + b)
	check(t, os.Symlink("..data/shunt.yaml", file))
	cfg, err := config.Load(file)
	check(t, err)
	plan, err := route.Compile(cfg)
	check(t, err)
	reloader := newRouteReloader(cfg, plan, discardLog)
	expectReload := func(text string, polls int, wantGeneration uint64, wantRoutes, wantError string, wantRestart ...string) {
		t.Helper()
		swap(text)
		for range polls {
			reloader.poll()
		}
		r, routes := reloader.current.Load().reload, strings.Join(reloader.plan().Names(), "")
		if r.Generation != wantGeneration || routes != wantRoutes || !strings.Contains(r.Error, wantError) || (r.Error == "") != (wantError == "") || !slices.Equal(r.NeedsRestart, wantRestart) {
			t.Errorf("routes %s, and %v", routes, r)
		}
	}
	const untilStable = stablePolls + 1
	expectReload("\uFEFF# 注释\r\n\r\n"+strings.ReplaceAll(head+a+b, "\n", "\r\n"), untilStable, 1, "ab", "")
	expectReload(head+b, untilStable-1, 1, "ab", "") // Half written.
	expectReload(head+b+a, untilStable, 2, "ba", "")
	expectReload(head+"- {name: a, when: 'row.', kafka: {topic: x}}", untilStable, 2, "ba", "shunt.yaml:4: routes[0].when")
	expectReload("", untilStable, 2, "ba", "the file is empty")
	expectReload(head+a+"kafka: {group: g}", untilStable, 3, "a", "", "kafka")
	expectReload(head+a, untilStable, 3, "a", "")
	expectReload(strings.Replace(head, "topic: in", "topic: new", 1)+"- {name: c, from: [new], kafka: {topic: x}}", untilStable, 3, "a", "a restart", "sources")
}
