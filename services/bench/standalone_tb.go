package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"testing"
)

// standaloneTB lets this program use package testbed outside `go test`. It implements only
// the methods of testing.TB that testbed calls.
type standaloneTB struct {
	testing.TB
	cleanups []func()
	failed   bool
}

// fatalPanic is the value with which Fatalf panics, to end the function that runWithCleanup runs.
type fatalPanic struct{}

// runWithCleanup runs f, and then the cleanups that f registered. It reports whether all of them succeeded.
func runWithCleanup(f func(t *standaloneTB)) (ok bool) {
	t := &standaloneTB{}
	defer func() {
		for _, cleanup := range slices.Backward(t.cleanups) {
			t.catchFatal(cleanup)
		}
		ok = !t.failed
	}()
	t.catchFatal(func() { f(t) })
	return
}

func (t *standaloneTB) catchFatal(f func()) {
	defer func() {
		if r := recover(); r != nil && r != (fatalPanic{}) {
			panic(r)
		}
	}()
	f()
}

func (*standaloneTB) Helper()                         {}
func (*standaloneTB) Context() context.Context        { return context.Background() }
func (*standaloneTB) Logf(format string, args ...any) { log.Printf(format, args...) }
func (t *standaloneTB) Cleanup(f func())              { t.cleanups = append(t.cleanups, f) }
func (t *standaloneTB) Failed() bool                  { return t.failed }
func (t *standaloneTB) Fatal(args ...any)             { t.Fatalf("%s", fmt.Sprint(args...)) }

func (t *standaloneTB) Fatalf(format string, args ...any) {
	log.Printf("FAILED: "+format, args...)
	t.failed = true
	panic(fatalPanic{})
}

func (t *standaloneTB) TempDir() string {
	dir, err := os.MkdirTemp("", "shunt-bench-")
	t.check(err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (t *standaloneTB) check(err error) {
	if err != nil {
		t.Fatal(err)
	}
}
