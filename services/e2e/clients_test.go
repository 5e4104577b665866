package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

func TestGoClientFollowsATapAndKeepsItsOffsets(t *testing.T) {
	t.Parallel()
	const client = "github.com/shunt-cdc/shunt/services/clients/go/follow"
	if imports := runProgram(t, "go", "list", "-f", "{{.Imports}}", client); strings.Contains(imports, "shunt/services") {
		t.Errorf("a client can import only gen, and this one has %s", imports)
	}
	program := filepath.Join(t.TempDir(), "follow")
	runProgram(t, "go", "build", "-buildvcs=false", "-ldflags=-w", "-o", program, client)
	followsATapAndKeepsItsOffsets(t, testbed.NewProcess(t, "client", program))
}

func TestPythonClientFollowsATapAndKeepsItsOffsets(t *testing.T) {
	testbed.NeedReal(t)
	t.Parallel()
	proto, stubs, python := filepath.Join(testbed.Root(t), "proto"), t.TempDir(), installPython(t)
	files, err := filepath.Glob(filepath.Join(proto, "shunt/*/v1/*.proto"))
	must(t, err)
	runProgram(t, python, append([]string{"-m", "grpc_tools.protoc", "-I", proto, "--python_out", stubs, "--pyi_out", stubs, "--grpc_python_out", stubs}, files...)...)
	client := testbed.NewProcess(t, "client", python, filepath.Join(testbed.Root(t), "services/clients/python/follow.py"))
	client.Env = []string{"PYTHONPATH=" + stubs}
	followsATapAndKeepsItsOffsets(t, client)
}

// installPython returns a Python interpreter that has the client's requirements. The virtual
// environment stays in the user's cache.
func installPython(t *testing.T) string {
	const requirements = "services/clients/python/requirements.txt"
	cache, err := os.UserCacheDir()
	must(t, err)
	venv := filepath.Join(cache, "shunt", fmt.Sprintf("python-%.6x", sha256.Sum256([]byte(projectFile(t, requirements)))))
	if _, err := os.Stat(filepath.Join(venv, "bin/python")); err != nil {
		// The virtual environment is built in another folder and then renamed. So neither a failure
		// nor a concurrent run leaves an incomplete environment.
		must(t, os.MkdirAll(filepath.Dir(venv), 0o755))
		fresh, err := os.MkdirTemp(filepath.Dir(venv), "python-new-") //nolint:usetesting // A rename must stay on one file system.
		must(t, err)
		defer os.RemoveAll(fresh)
		runProgram(t, "python3", "-m", "venv", fresh)
		runProgram(t, filepath.Join(fresh, "bin/python"), "-m", "pip", "install", "--quiet", "-r", filepath.Join(testbed.Root(t), requirements))
		_ = os.Rename(fresh, venv) // The rename fails if another run finished first.
	}
	return filepath.Join(venv, "bin/python")
}

func followsATapAndKeepsItsOffsets(t *testing.T, client *testbed.Process) {
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 1)
	p := env.Pipeline(`
sources: [{topic: "{prefix}ODS", format: json}]
routes: [{name: all, kafka: {topic: "{prefix}DWD"}}]`)
	p.StartInOneProcess()
	p.Service(testbed.Router).Dial()
	p.Service(testbed.Keeper).Dial()
	client.Args = append(client.Args, "--router", p.Service(testbed.Router).Addr, "--keeper", p.Service(testbed.Keeper).Addr, "--route", "all", "--group", "mine")
	start := func() {
		client.Start()
		client.WaitForLog("the tap is open")
	}
	committed := func(want string) {
		testbed.Eventually(t, "the client to commit "+want, func() error {
			if got := env.Redis.HGet(t.Context(), "offsets:"+source+":mine", "0").Val(); got != want {
				return fmt.Errorf("it is at %q", got)
			}
			return nil
		})
	}
	start()
	env.ProduceValues(source, `{"n":0}`, `{"n":1}`)
	committed("2")

	// A seek makes the pipeline repeat its records. The restarted client skips them, because it
	// has stored its offset.
	p.WaitCaughtUp(source)
	client.Kill()
	start()
	expectOutput(t, p.RunShunt("offsets", "seek", "--to", "earliest", "--yes", "--wait"), 0, "")
	env.ProduceValues(source, `{"n":2}`)
	committed("3")

	// The client learns of a seek of its own group from its next commit.
	expectOutput(t, p.RunShunt("offsets", "seek", "--group", "mine", "--to", "0", "--yes"), 0, "")
	env.ProduceValues(source, `{"n":3}`, `{"n":4}`)
	committed("5")
	var want []string
	for n := range 5 {
		want = append(want, fmt.Sprintf(`%s/0/%d {"n":%[2]d}`, source, n))
	}
	if got := regexp.MustCompile(`(?m)^`+source+`.*`).FindAllString(client.Log(), -1); !slices.Equal(got, want) {
		t.Errorf("it printed %q", got)
	}
}
