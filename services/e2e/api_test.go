package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

// example is a command from docs/api.md, and the part of its response that the page shows.
type example struct{ command, shown string }

func apiExamples(page string) (examples []example) {
	for _, block := range regexp.MustCompile("(?s)```console(\n.*?)```").FindAllStringSubmatch(page, -1) {
		for _, text := range strings.Split(block[1], "\n$ ")[1:] {
			command, shown, _ := strings.Cut(strings.ReplaceAll(text, "\\\n", " "), "\n")
			examples = append(examples, example{command, shown})
		}
	}
	return examples
}

func TestEveryPublicRPCHasAnExample(t *testing.T) {
	internal := []protoreflect.Name{"Split", "Publish", "Deliver"}
	examples, checked := apiExamples(projectFile(t, "docs/api.md")), 0
	for file := range protoregistry.GlobalFiles.RangeFiles {
		for i := 0; i < file.Services().Len() && strings.HasPrefix(file.Path(), "shunt/"); i++ {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				name := service.Methods().Get(j).Name()
				calls := func(e example) bool { return strings.HasSuffix(e.command, fmt.Sprint(service.FullName(), "/", name)) }
				if !slices.Contains(internal, name) && !slices.ContainsFunc(examples, calls) {
					t.Errorf("%s/%s has none", service.FullName(), name)
				}
			}
			checked++
		}
	}
	if checked != len(testbed.Services) {
		t.Errorf("found %d services", checked)
	}
}

func TestTheExamplesRunInGrpcurl(t *testing.T) {
	if _, err := exec.LookPath("grpcurl"); err != nil && os.Getenv("CI") == "" {
		t.Skip("needs grpcurl on the PATH; see docs/api.md")
	}
	t.Parallel()
	env, page := testbed.New(t), projectFile(t, "docs/api.md")
	block := func(language string) string {
		return regexp.MustCompile("(?s)```" + language + "\n(.*?)\n```").FindStringSubmatch(page)[1]
	}
	topics := strings.NewReplacer("ODS", env.Name+"ODS", "DWD", env.Name+"DWD")
	source, p := env.CreateTopic("ODS", 1), env.Pipeline(topics.Replace(block("yaml")))
	must(t, env.Redis.SAdd(t.Context(), "FACT:TABLES", "orders").Err())
	env.ProduceValues(source, strings.Split(block("jsonl"), "\n")...)
	p.StartInOneProcess()
	p.WaitCaughtUp(source)

	address := regexp.MustCompile(`127\.0\.0\.1:\d+`)
	services := map[string]string{"127.0.0.1:7401": testbed.Ingest, "127.0.0.1:7402": testbed.Router, "127.0.0.1:7403": testbed.Keeper, "127.0.0.1:7404": testbed.Publisher}
	for _, e := range apiExamples(page) {
		service := services[address.FindString(e.command)]
		if !strings.HasPrefix(e.command, "grpcurl ") || service == "" {
			t.Fatalf("%s is no call of a service", e.command)
		}
		e.command, e.shown = topics.Replace(address.ReplaceAllString(e.command, p.Service(service).Addr)), topics.Replace(e.shown)
		if err := e.check(t.Context()); err != nil {
			t.Errorf("%s\n%v", e.command, err)
		}
	}
}

// check runs the command, and compares its output with the page. It cancels an endless
// stream once the expected output has arrived.
func (e example) check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, testbed.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", "-c", "exec "+e.command)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	if err = cmp.Or(err, cmd.Start()); err != nil {
		return err
	}
	if code, fails := strings.CutPrefix(e.shown, "ERROR:"); fails {
		if cmd.Wait() == nil || !strings.Contains(stderr.String(), strings.TrimSpace(code)) {
			return fmt.Errorf("want %s, got %q", code, &stderr)
		}
		return nil
	}
	mismatch := expectJSON(stdout, e.shown)
	endless := strings.HasSuffix(e.command, "/Tap") || strings.HasSuffix(e.command, "/Watch")
	if endless {
		cancel()
	}
	_, _ = io.Copy(io.Discard, stdout)
	if err := cmd.Wait(); mismatch != nil || err != nil && !endless {
		return fmt.Errorf("%w\n%s", errors.Join(mismatch, err), &stderr)
	}
	return nil
}

// expectJSON reads as many JSON values from r as shown has, and compares them. shown must have at least one value.
func expectJSON(r io.Reader, shown string) error {
	responses, wanted := json.NewDecoder(r), json.NewDecoder(strings.NewReader(shown))
	for more := true; more; more = wanted.More() {
		var got, want any
		if err := errors.Join(wanted.Decode(&want), responses.Decode(&got)); err != nil || !containsJSON(got, want) {
			return errors.Join(fmt.Errorf("got %v, want %v", got, want), err)
		}
	}
	return nil
}

// containsJSON reports whether got contains want. An object may have more members than want,
// and an array may have more elements at its end.
func containsJSON(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		members, isObject := got.(map[string]any)
		for name, value := range want {
			isObject = isObject && containsJSON(members[name], value)
		}
		return isObject
	case []any:
		elements, _ := got.([]any)
		return len(elements) >= len(want) && slices.EqualFunc(elements[:len(want)], want, containsJSON)
	}
	return got == want
}
