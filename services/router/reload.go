package router

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	routerv1 "github.com/shunt-cdc/shunt/gen/shunt/router/v1"
	"github.com/shunt-cdc/shunt/services/internal/config"
	"github.com/shunt-cdc/shunt/services/router/route"
)

// The file is read by its name again and again, which sees through editors'
// renames and the symbolic links of a Kubernetes ConfigMap alike. Half a file
// can be a valid one that lacks routes or masks, so a change counts only once
// it has stayed the same for settlePolls more readings.
const (
	pollInterval = 250 * time.Millisecond
	settlePolls  = 3
)

// liveRoutes follows the pipeline file. Any goroutine may read current; the rest belongs to watch.
type liveRoutes struct {
	current atomic.Pointer[generation]

	// running holds the settings that the service started with.
	running *config.Config
	log     *slog.Logger
	applied []*routerv1.Route
	seen    []byte
	seenErr string
	// unchanged counts the readings that agreed with seen.
	unchanged int
}

// generation is never changed once it is current.
type generation struct {
	plan   *route.Plan
	reload *routerv1.Reload
}

func newLiveRoutes(cfg *config.Config, plan *route.Plan, log *slog.Logger) *liveRoutes {
	l := &liveRoutes{running: cfg, log: log, applied: cfg.Routes}
	l.current.Store(&generation{plan, &routerv1.Reload{Generation: 1, Loaded: timestamppb.Now()}})
	return l
}

func (l *liveRoutes) plan() *route.Plan { return l.current.Load().plan }

func (l *liveRoutes) watch(ctx context.Context) {
	if _, err := readRegular(l.running.File); err != nil {
		return // The pipeline came from a pipe, or from memory.
	}
	for tick := time.Tick(pollInterval); ; l.poll() {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}

func readRegular(file string) ([]byte, error) {
	info, err := os.Stat(file)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > config.MaxFileBytes {
		return nil, fmt.Errorf("%s: expected a file of at most %d MiB", file, config.MaxFileBytes>>20)
	}
	return os.ReadFile(file)
}

func (l *liveRoutes) poll() {
	text, err := readRegular(l.running.File)
	if !bytes.Equal(text, l.seen) || fmt.Sprint(err) != l.seenErr {
		l.seen, l.seenErr, l.unchanged = text, fmt.Sprint(err), 0
		return
	}
	if l.unchanged++; l.unchanged != settlePolls {
		return
	}
	last := l.current.Load()
	next := &generation{last.plan, &routerv1.Reload{Generation: last.reload.Generation, Loaded: last.reload.Loaded}}
	if err == nil {
		err = l.load(text, next)
	}
	switch {
	case err != nil:
		next.reload.Error = err.Error()
		l.log.Error("pipeline file refused, the running routes stay", "err", err)
	case next.plan != last.plan:
		l.log.Info("routes reloaded", "generation", next.reload.Generation, "routes", len(l.applied))
	case last.reload.Error != "":
		l.log.Info("pipeline file mended, with the routes that are running")
	}
	if len(next.reload.NeedsRestart) > 0 {
		l.log.Warn("changed settings take effect only after a restart", "settings", next.reload.NeedsRestart)
	}
	l.current.Store(next)
}

// load gives next the routes of a pipeline file, if they are new and sound.
func (l *liveRoutes) load(text []byte, next *generation) error {
	cfg, err := config.Parse(l.running.File, text)
	if err != nil {
		return err
	}
	next.reload.NeedsRestart = changedSettings(l.running, cfg)
	if cfg.Name() != l.running.Name() {
		return cfg.Errorf("pipeline", "the running pipeline is %q, and takes no other's routes", l.running.Name())
	}
	plan, err := route.Compile(cfg)
	if err == nil && len(next.reload.NeedsRestart) > 0 {
		if plan, err = route.CompileFor(l.running, cfg); err != nil {
			err = errors.Join(err, errors.New("these routes need the file's other changes, and so a restart"))
		}
	}
	if err != nil || slices.EqualFunc(l.applied, cfg.Routes, func(a, b *routerv1.Route) bool { return proto.Equal(a, b) }) {
		return err
	}
	l.applied, next.plan = cfg.Routes, plan
	next.reload.Generation++
	next.reload.Loaded = timestamppb.Now()
	return nil
}

// changedSettings names what differs between two pipelines, but for the routes.
func changedSettings(a, b *config.Config) (names []string) {
	x, y := a.ProtoReflect(), b.ProtoReflect()
	fields := x.Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); field.Name() != "routes" && !x.Get(field).Equal(y.Get(field)) {
			names = append(names, string(field.Name()))
		}
	}
	return names
}
