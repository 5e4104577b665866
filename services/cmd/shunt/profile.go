package main

import (
	"fmt"
	"os"
	"runtime/pprof"
)

// profileVariable is the environment variable that names a file for a CPU profile. The profile covers the
// service from start to exit.
const profileVariable = "SHUNT_CPU_PROFILE"

// withCPUProfile calls run. If profileVariable is set, it records a CPU profile during the call.
func withCPUProfile(run func() error) error {
	path := os.Getenv(profileVariable)
	if path == "" {
		return run()
	}
	file, err := os.Create(path)
	if err != nil {
		return fmt.Errorf("$%s: %w", profileVariable, err)
	}
	defer file.Close()
	if err := pprof.StartCPUProfile(file); err != nil {
		return err
	}
	defer pprof.StopCPUProfile()
	return run()
}
