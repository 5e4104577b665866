// Command shunt runs Shunt's services and is the client of their APIs.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	_ "time/tzdata" // The image, like many small hosts, has no time zones of its own.

	"github.com/shunt-cdc/shunt/services/internal/config"
)

const exitFailure, exitUsage = 1, 2

// usageError is a mistake on the command line.
type usageError struct{ error }

func usageErrorf(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // The first signal drains; a second one kills.
	if err := execute(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "shunt:", err)
		if errors.As(err, new(usageError)) || errors.As(err, new(*config.Error)) {
			os.Exit(exitUsage)
		}
		os.Exit(exitFailure)
	}
}
