package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

var (
	// fileLink matches a Markdown link to a file of the repository. Its groups are the text and the path.
	fileLink = regexp.MustCompile(`\[([^\]]+)\]\(([^):#]+)(?:#[^)]*)?\)`)
	// quotedPath matches a path of the repository that is written as code.
	quotedPath = regexp.MustCompile("`((?:services|proto|deploy)/[\\w./-]*)`")
)

// A link whose text is a Go name, such as `packer.add`, must lead to the file that declares the name.
func TestTheDocsNameFilesAndFunctionsThatExist(t *testing.T) {
	root := testbed.Root(t)
	pages, err := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	must(t, err)
	declarations := 0
	for _, page := range append(pages, filepath.Join(root, "README.md")) {
		text, err := os.ReadFile(page)
		must(t, err)
		for _, path := range quotedPath.FindAllStringSubmatch(string(text), -1) {
			if _, err := os.Stat(filepath.Join(root, path[1])); err != nil {
				t.Errorf("%s: %v", filepath.Base(page), err)
			}
		}
		for _, link := range fileLink.FindAllStringSubmatch(string(text), -1) {
			target := filepath.Join(filepath.Dir(page), link[2])
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", filepath.Base(page), err)
			} else if name, isCode := strings.CutPrefix(link[1], "`"); isCode && strings.HasSuffix(target, ".go") && !strings.Contains(name, ".go") {
				source, err := os.ReadFile(target)
				must(t, err)
				if declarations++; !declarationOf(strings.TrimSuffix(name, "`")).Match(source) {
					t.Errorf("%s: %s does not declare %s", filepath.Base(page), link[2], link[1])
				}
			}
		}
	}
	if declarations == 0 {
		t.Error("no link to a declaration was found")
	}
}

// declarationOf matches the declaration of NAME or of TYPE.METHOD.
func declarationOf(name string) *regexp.Regexp {
	if receiver, method, isMethod := strings.Cut(name, "."); isMethod {
		return regexp.MustCompile(`(?m)^func \(\w* ?\*?` + regexp.QuoteMeta(receiver) + `\) ` + regexp.QuoteMeta(method) + `\(`)
	}
	return regexp.MustCompile(`(?m)^(func|type|var) (\([^)]*\) )?` + regexp.QuoteMeta(name) + `\b`)
}
