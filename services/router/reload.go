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

// The pipeline file is polled by its name. Unlike a watch on the file, polling
// still works when an editor renames a new file over it, or when Kubernetes swaps
// the symbolic links of a ConfigMap.
//
// A half-written file can be valid and yet lack routes or masks. So a change is
// applied only after the file has stayed the same for stablePolls more polls.
const (
	pollInterval = 250 * time.Millisecond
	stablePolls  = 3
)

// routeReloader holds the running routes, and reloads them when the pipeline file changes.
// Any goroutine may read current. The other fields belong to the goroutine that runs watch.
type routeReloader struct {
	current atomic.Pointer[loadedRoutes]

	// startConfig holds the settings that the service started with.
	startConfig *config.Config
	log         *slog.Logger
	// applied are the routes that the current plan was compiled from.
	applied []*routerv1.Route
	// lastText and lastErr are the result of the latest poll.
	lastText []byte
	lastErr  string
	// unchangedPolls counts the polls that have repeated that result.
	unchangedPolls int
}

// loadedRoutes is a plan, with the status of the latest reload. It never changes after it is stored in current.
type loadedRoutes struct {
	plan   *route.Plan
	reload *routerv1.Reload
}

func newRouteReloader(cfg *config.Config, plan *route.Plan, log *slog.Logger) *routeReloader {
	r := &routeReloader{startConfig: cfg, log: log, applied: cfg.Routes}
	r.current.Store(&loadedRoutes{plan, &routerv1.Reload{Generation: 1, Loaded: timestamppb.Now()}})
	return r
}

func (r *routeReloader) plan() *route.Plan { return r.current.Load().plan }

// watch polls the pipeline file until ctx ends.
func (r *routeReloader) watch(ctx context.Context) {
	if _, err := readRegularFile(r.startConfig.File); err != nil {
		return // The pipeline came from a pipe, or from memory.
	}
	for tick := time.Tick(pollInterval); ; r.poll() {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}

func readRegularFile(file string) ([]byte, error) {
	info, err := os.Stat(file)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > config.MaxFileBytes {
		return nil, fmt.Errorf("%s: expected a file of at most %d MiB", file, config.MaxFileBytes>>20)
	}
	return os.ReadFile(file)
}

// poll reads the pipeline file once, and reloads it if a change has just become stable.
func (r *routeReloader) poll() {
	text, err := readRegularFile(r.startConfig.File)
	if !bytes.Equal(text, r.lastText) || fmt.Sprint(err) != r.lastErr {
		r.lastText, r.lastErr, r.unchangedPolls = text, fmt.Sprint(err), 0
		return
	}
	if r.unchangedPolls++; r.unchangedPolls != stablePolls {
		return
	}
	last := r.current.Load()
	next := &loadedRoutes{last.plan, &routerv1.Reload{Generation: last.reload.Generation, Loaded: last.reload.Loaded}}
	if err == nil {
		err = r.load(text, next)
	}
	switch {
	case err != nil:
		next.reload.Error = err.Error()
		r.log.Error("pipeline file refused, the running routes stay", "err", err)
	case next.plan != last.plan:
		r.log.Info("routes reloaded", "generation", next.reload.Generation, "routes", len(r.applied))
	case last.reload.Error != "":
		r.log.Info("pipeline file mended, with the routes that are running")
	}
	if len(next.reload.NeedsRestart) > 0 {
		r.log.Warn("changed settings take effect only after a restart", "settings", next.reload.NeedsRestart)
	}
	r.current.Store(next)
}

// load parses a pipeline file. If its routes are valid and differ from the running routes, load puts them into next.
func (r *routeReloader) load(text []byte, next *loadedRoutes) error {
	cfg, err := config.Parse(r.startConfig.File, text)
	if err != nil {
		return err
	}
	next.reload.NeedsRestart = changedSettings(r.startConfig, cfg)
	if cfg.Name() != r.startConfig.Name() {
		return cfg.Errorf("pipeline", "the running pipeline is %q, and takes no other's routes", r.startConfig.Name())
	}
	plan, err := route.Compile(cfg)
	if err == nil && len(next.reload.NeedsRestart) > 0 {
		if plan, err = route.CompileFor(r.startConfig, cfg); err != nil {
			err = errors.Join(err, errors.New("these routes need the file's other changes, and so a restart"))
		}
	}
	if err != nil || slices.EqualFunc(r.applied, cfg.Routes, func(a, b *routerv1.Route) bool { return proto.Equal(a, b) }) {
		return err
	}
	r.applied, next.plan = cfg.Routes, plan
	next.reload.Generation++
	next.reload.Loaded = timestamppb.Now()
	return nil
}

// changedSettings names the top-level settings that differ between two pipelines, except the routes.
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
