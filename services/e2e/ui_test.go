package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/shunt-cdc/shunt/services/internal/testsupport/testbed"
)

const (
	uiToken = "the-token-of-this-test"
	markup  = `<img src=x onerror=alert(1)>`
	// A double would round the id and drop the price's zero.
	hostileRow = `{"id":18446744073709551615,"price":59.90,"note":"</pre><script>alert(1)</script>` + markup + `"}`
)

// startUI serves a pipeline's page, and returns its address.
func startUI(t *testing.T, p *testbed.Pipeline) (*testbed.Process, string) {
	t.Helper()
	address := testbed.FreeAddr(t)
	ui := testbed.NewProcess(t, "ui", testbed.Binary(t), "ui", "-c", p.File, "--listen", address)
	ui.Start()
	ui.WaitForLog("http://" + address)
	return ui, address
}

// tab is a page in Chromium.
type tab struct {
	t   *testing.T
	ctx context.Context //nolint:containedctx // chromedp identifies a tab by its context.
}

func openTab(t *testing.T) tab {
	t.Helper()
	if testbed.Real() {
		testbed.Install(t, "chromium")
	}
	path, err := exec.LookPath("chromium")
	if err != nil && !testbed.Real() {
		t.Skip("needs chromium on PATH")
	}
	must(t, err)
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1440, 1000),
		chromedp.StartTimeout(testbed.Patience), chromedp.WSURLReadTimeout(testbed.Patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("force-prefers-reduced-motion", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0))...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	must(t, chromedp.Do(ctx))
	return tab{t, ctx}
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, testbed.Patience)
	defer cancel()
	must(b.t, chromedp.Do(ctx, steps...))
}

func (b tab) click(selector string) {
	b.t.Helper()
	b.do(chromedp.Click(chromedp.CSS(selector)))
}

// awaitText waits until an element's visible text holds each of texts.
func (b tab) awaitText(selector string, texts ...string) {
	b.t.Helper()
	testbed.Eventually(b.t, selector, func() error {
		shown, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](fmt.Sprintf("document.querySelector(%q).innerText", selector)))
		shown = strings.Join(strings.Fields(shown), " ")
		for _, text := range texts {
			if err == nil && !strings.Contains(shown, text) {
				err = fmt.Errorf("%q is not in %q", text, shown)
			}
		}
		return err
	})
}

func (b tab) expectTrue(condition string) {
	b.t.Helper()
	if ok, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool](condition, chromedp.EvalAwaitPromise)); !ok {
		b.t.Errorf("not true: %s (%v)", condition, err)
	}
}

// refusesOtherOrigin checks, in a second tab, that a page on another port of the same host gets nothing from origin.
func (b tab) refusesOtherOrigin(origin string) {
	b.t.Helper()
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<!doctype html><body>") }))
	defer site.Close()
	ctx, closeTab := chromedp.NewContext(b.ctx)
	defer closeTab()
	must(b.t, chromedp.Do(ctx))
	other := tab{b.t, ctx}
	other.do(chromedp.Navigate(site.URL), chromedp.Evaluate[chromedp.Void](fmt.Sprintf(`window.flow = %q`, origin)))
	other.expectTrue(`fetch("/").then(r => r.ok)`)
	other.expectTrue(`fetch(flow + "/api/state", {credentials: "include"}).then(() => false, () => true)`)
	other.expectTrue(`new Promise(done => Object.assign(new Image(), {onload: () => done(false), onerror: () => done(true), src: flow + "/icon.svg"}))`)
	other.expectTrue(`new Promise(done => Object.assign(new EventSource(flow + "/api/tap?route=facts", {withCredentials: true}),
		{onopen: () => done(false), onerror: () => done(true)}))`)
}

func TestThePageShowsAPipelineInABrowser(t *testing.T) {
	t.Parallel()
	page := openTab(t)
	env := testbed.New(t)
	source := env.CreateTopic("ODS", 2)
	p := env.Pipeline(shopPipeline + "services: {token: " + uiToken + "}")
	// Partition 1 has lost a record that is still needed.
	env.Produce(&kgo.Record{Topic: source, Partition: 1}, &kgo.Record{Topic: source, Partition: 1})
	_, err := env.Admin.DeleteRecords(t.Context(), kadm.Offsets{source: {1: {Topic: source, Partition: 1, At: 1}}})
	must(t, errors.Join(err, env.Redis.HSet(t.Context(), p.OffsetsKey(source), "0", "0", "1", "0").Err()))
	ui, address := startUI(t, p)

	page.do(chromedp.Navigate("http://anyone:"+uiToken+"@"+address), chromedp.Evaluate[chromedp.Void](
		`window.faults = []; for (const kind of ["error", "unhandledrejection", "securitypolicyviolation"]) addEventListener(kind, e => faults.push(e))`))
	page.awaitText("#state", "stopped")
	page.awaitText("#alerts", "No answer from the ingest")

	p.StartInOneProcess()
	env.ProduceValues(source, insert("users", `{"id":1}`), insert(markup, `{"id":1}`), `{"broken`)
	page.awaitText("#alerts", "Problem in the ingest", "FACT:TABLES")

	tables := []string{"orders"}
	for i := range 100 {
		tables = append(tables, fmt.Sprintf("table_%02d", i))
	}
	must(t, errors.Join(env.Redis.SAdd(t.Context(), "FACT:TABLES", tables).Err(), env.Redis.SAdd(t.Context(), "DIM:TABLES", "users").Err()))
	page.awaitText("#alerts", source+"/1 is halted", "shunt offsets seek --topic "+source+" --partition 1 --to earliest")
	page.awaitText("#flow", source, "1 of 2 halted", "dimensions", "DIM:USERS:{pk} 1")
	page.awaitText("#unrouted", "shop."+markup)
	page.awaitText("#dead", "INVALID_MESSAGE")

	page.click(`[data-tap="facts"]`)
	page.awaitText("#tap-status", "Live")
	env.ProduceValues(source, insert("orders", hostileRow), insert("orders", "{\"id\":2,\"note\":\"\u202eturned\"}"))
	page.awaitText("#tap", "key 18446744073709551615", hostileRow, `\u202eturned`)
	page.click("#tap-switch")
	page.click(fmt.Sprintf(`#tap [data-explain="%s/0/3"]`, source))
	page.awaitText("#explanation", "facts takes it", hostileRow)

	page.do(chromedp.Evaluate[chromedp.Void](fmt.Sprintf("message.value = %q", insert("users", hostileRow))))
	page.click("#explain button")
	page.awaitText("#explanation", "facts skips it", "shunt tables add FACT:TABLES users", "DIM:USERS:18446744073709551615", hostileRow)
	page.do(chromedp.SendKeys(chromedp.CSS("#topic"), "other\r"))
	page.awaitText("#explanation", `no source reads a topic "other"`)

	var rows []string
	for _, table := range tables[1:] {
		rows = append(rows, insert(table, `{"id":1}`))
	}
	env.ProduceValues(source, rows...)
	page.awaitText("#flow", "95 more")
	page.do(chromedp.SendKeys(chromedp.CSS("#filter"), "table_77"))
	page.awaitText("#flow", "DWD_TABLE_77_I 1")

	// An edit of the hash is a seek, here to an offset that a double cannot hold exactly.
	must(t, env.Redis.HSet(t.Context(), p.OffsetsKey(source), "1", "9007199254740993").Err())
	page.awaitText("#partitions", "halted 9,007,199,254,740,993 – –")

	page.expectTrue(`document.querySelectorAll("#chart .line").length > 0 && document.querySelectorAll("#links .band").length > 3`)
	page.expectTrue(`document.querySelector("main img, main script") === null && faults.length === 0`)
	page.expectTrue(`performance.getEntriesByType("resource").every(r => new URL(r.name).origin === location.origin)`)
	page.expectTrue(`try { document.createElement("p").innerHTML = "<b>"; false } catch { true }`)

	// The browser has the login by now, and would add it to another site's requests.
	page.refusesOtherOrigin("http://" + address)

	if code := ui.Stop(); code != 0 {
		t.Errorf("the page's server ended with %d", code)
	}
	page.awaitText("#state", "offline")
}

func get(t *testing.T, url string, headers ...string) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	must(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(body)
}

func TestThePageFollowsTheAccessRules(t *testing.T) {
	t.Parallel()
	env := testbed.New(t)
	_, address := startUI(t, env.Pipeline(shopPipeline+"services: {token: "+uiToken+"}"))
	login := []string{"Authorization", "Bearer " + uiToken}
	for _, path := range []string{"/", "/main.js", "/api/state", "/api/tap?route=facts"} {
		anonymous, _ := get(t, "http://"+address+path)
		otherSite, _ := get(t, "http://"+address+path, append(login, "Sec-Fetch-Site", "cross-site")...)
		own, _ := get(t, "http://"+address+path, login...)
		if anonymous != http.StatusUnauthorized || otherSite != http.StatusForbidden || own != http.StatusOK {
			t.Errorf("%s answers %d without the token, %d to another site and %d to its own page", path, anonymous, otherSite, own)
		}
	}
	expectOutput(t, testbed.RunShunt(t, "health", "--url", "http://"+address+"/healthz"), 0, "")
	open := env.Pipeline(shopPipeline)
	expectOutput(t, open.RunShunt("ui", "--listen", ":0"), 2, "other machines can reach :0")
	expectOutput(t, open.RunShunt("ui", "--listen", "7400"), 2, "expected HOST:PORT")
}

func TestTheDemoServesThePage(t *testing.T) {
	t.Parallel()
	demo := testbed.NewProcess(t, "demo", testbed.Binary(t), "demo")
	demo.Start()
	demo.WaitForLog("in a browser")
	page := regexp.MustCompile(`http://\S+`).FindString(demo.Log())
	testbed.Eventually(t, "the page to show the demo's flow", func() error {
		if _, state := get(t, page+"/api/state"); !strings.Contains(state, `"destination":"DIM:USER_INFO:{pk}"`) {
			return errors.New(state)
		}
		return nil
	})
}
