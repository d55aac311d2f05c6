package web_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/keytamer-dev/keytamer/internal/redis/topology"
	"github.com/keytamer-dev/keytamer/internal/test/browsertest"
	"github.com/keytamer-dev/keytamer/internal/test/redistest"
	"github.com/keytamer-dev/keytamer/internal/test/splittest"
	"github.com/keytamer-dev/keytamer/internal/watch/web"
)

type tab struct {
	t   *testing.T
	ctx context.Context
}

func (b tab) run(script string) { browsertest.Evaluate[bool](b.ctx, b.t, script+"; true") }

// await waits until the page shows a text. A page that is being replaced gives errors meanwhile.
func (b tab) await(text string) {
	b.t.Helper()
	redistest.Eventually(b.t, "the page to show "+text, func() bool {
		shown, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string](`document.readyState == "complete" ? document.querySelector("main").innerText : ""`))
		return strings.Contains(shown, text)
	})
}

// visit opens a page, waits for a text, and checks what holds for all pages.
// It leaves a screenshot in the folder $KEYTAMER_SCREENSHOTS, if that is set.
func (b tab) visit(name, url, text string) {
	b.t.Helper()
	must(b.t, chromedp.Do(b.ctx, chromedp.Navigate(url)))
	b.await(text)
	faults := browsertest.Evaluate[[]string](b.ctx, b.t, `[
		document.querySelector("main img, main script") && "a name became markup",
		document.documentElement.scrollWidth > innerWidth && "the page scrolls sideways",
		getComputedStyle(document.body).marginTop != "0px" && "it has no styles",
		/NaN|ZgotmplZ|%!|<nil>/.exec(document.body.innerHTML)?.[0],
		performance.getEntriesByType("resource").find(r => !r.name.startsWith(location.origin))?.name,
	].filter(Boolean)`)
	if len(faults) > 0 {
		b.t.Errorf("%s: %q", name, faults)
	}
	if dir := os.Getenv("KEYTAMER_SCREENSHOTS"); dir != "" {
		image, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		must(b.t, err)
		must(b.t, os.WriteFile(filepath.Join(dir, name+".png"), image, 0o644))
	}
}

func TestBrowserOnAnEmptyService(t *testing.T) {
	t.Parallel()
	s := open(t, web.Access{Token: token}, map[string]*topology.Deployment{"shop": redistest.Connect(t, redistest.Start(t).URL()), "feed": nil})
	b := tab{t, browsertest.Start(t)}
	b.visit("login", s.URL+"/ledger", "Sign in")
	b.run(fmt.Sprintf(`document.querySelector("#token").value = %q; document.querySelector("main button").click()`, token))
	b.await("The ledger is empty")
	for _, page := range [][2]string{{"overview", "No scan yet"}, {"ledger", "is empty"}, {"hot", "No client reports"}, {"audit", "Nothing has been done"}, {"splits", "No key of shop is split"}} {
		b.visit("empty-"+page[0], s.URL+"/"+page[0], page[1])
	}
	b.await("Cannot read feed")
	must(t, s.Config.Close())
	b.await("this view is out of date")
}

func TestBrowserOnAShop(t *testing.T) {
	t.Parallel()
	s := openShop(t, web.Access{})
	b, key := tab{t, browsertest.Start(t)}, s.URL+web.KeyPath(s.entry("profile:tags").ID)
	b.visit("overview", s.URL, "skew")
	b.visit("key", key, "buckets of about")
	if dots := browsertest.Evaluate[int](b.ctx, t, `document.querySelector("#growth svg").querySelectorAll("circle").length`); dots != 13 {
		t.Errorf("the growth chart has %d points, want 13", dots)
	}
	b.run(`document.querySelector("#assign input").value = "search"; document.querySelector("#assign button").click()`)
	b.await("search, assigned")
	b.run(`document.querySelector("#waive input").value = "until the sale ends"; document.querySelector("#waive button").click()`)
	b.await("Waived until")

	splittest.Fill(t, s.operator.Direct, hostile, "hash", 100)
	s.split(hostile)
	b.visit("ledger", s.URL+"/ledger", hostileShown)
	b.run(`const state = document.querySelector("[name=state]"); state.value = "waived"; state.dispatchEvent(new Event("change", {bubbles: true}))`)
	b.await("1 key, the most harmful first")
	b.visit("key-unmeasured", s.URL+web.KeyPath(s.entry(hostile).ID), hostileShown)

	busy := splittest.Go(t, func(ctx context.Context) error {
		for i := 0; ctx.Err() == nil; i++ {
			s.app.HGet(ctx, []string{hostile, "profile:likes", "profile:likes"}[i%3], "e1")
			time.Sleep(time.Millisecond) // a pace, to spare the machine
		}
		return nil
	})
	b.visit("hot", s.URL+"/hot", hostileShown)
	b.visit("splits", s.URL+"/splits", hostileShown)
	busy.Stop()

	const rollBack = `document.querySelector("[name=key][value*=img]").form.querySelector("button").click()`
	b.run(`window.confirm = () => false; ` + rollBack)
	s.operator.Read(hostile, 100)
	b.await("4 of 4 lanes") // without a reload
	b.run(`window.confirm = () => true; ` + rollBack)
	b.await("the old side serves everything")
	if rolled, other := s.operator.Anchor(hostile), s.operator.Anchor("profile:likes"); rolled.OnNew != 0 || !rolled.Moving() || other.OnNew != 50 {
		t.Errorf("the read switches are at %d and %d, want 0 and 50", rolled.OnNew, other.OnNew)
	}
	b.visit("audit", s.URL+"/audit", hostileShown)
	if rollbacks := strings.Count(s.do("GET /api/v1/audit", "").body, `"action":"rollback"`); rollbacks != 1 {
		t.Errorf("the audit trail has %d rollbacks, want only the confirmed one", rollbacks)
	}

	must(t, chromedp.Do(b.ctx, chromedp.EmulateViewport(390, 800)))
	b.visit("phone-overview", s.URL, "skew")
	b.visit("phone-splits", s.URL+"/splits", "Roll back")
}
