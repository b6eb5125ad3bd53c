package monitor_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"

	"github.com/amqproute/amqproute/internal/testbed"
)

// chromium is the one browser of all tests. It starts when the first needs it.
var chromium struct {
	once sync.Once
	ctx  context.Context
	stop func()
	err  error
}

func TestMain(m *testing.M) {
	m.Run()
	if chromium.stop != nil {
		chromium.stop()
	}
}

func startChromium(path string) {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		// No name is looked up. The one that resolves stands for a site whose DNS leads here.
		chromedp.Flag("host-resolver-rules", "MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	if os.Geteuid() == 0 { // Chromium does not start as root otherwise
		options = append(options, chromedp.NoSandbox)
	}
	allocator, release := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, stop := chromedp.NewContext(allocator)
	chromium.ctx, chromium.stop, chromium.err = ctx, func() { stop(); release() }, chromedp.Do(ctx)
}

// A tab fails its test if a page throws, breaks its content security policy, or
// asks for anything beyond loopback.
type tab struct {
	*site
	ctx context.Context
}

func (s *site) browse() *tab {
	s.Helper()
	path := testbed.Chromium(s.T)
	chromium.once.Do(func() { startChromium(path) })
	s.check(chromium.err)
	ctx, closeTab := chromedp.NewContext(chromium.ctx, chromedp.WithNewBrowserContext())
	var watching sync.WaitGroup
	s.Cleanup(func() {
		closeTab()
		watching.Wait()
	})
	b, messages, requests := &tab{s, ctx}, chromedp.Console(ctx), chromedp.Events(ctx, network.RequestWillBeSent)
	watching.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			} else if m.Type == chromedp.ConsoleException || strings.Contains(m.Text, "Content Security Policy") {
				s.Errorf("%s: %s", m.URL, m.Text)
			}
		}
	})
	watching.Go(func() {
		for r, err := range requests {
			if err != nil {
				return
			} else if url := r.Request.URL; strings.HasPrefix(url, "http") && !strings.Contains(url, "127.0.0.1:") && !strings.Contains(url, "rebound.test:") {
				s.Errorf("a page asked for %s", url)
			}
		}
	})
	_, err := chromedp.Call(ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
	s.check(err)
	b.do(chromedp.EmulateViewport(1280, 900))
	return b
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, 2*time.Minute)
	defer cancel()
	b.check(chromedp.Do(ctx, steps...))
}

func (b *tab) open(path string) *tab {
	b.Helper()
	b.do(chromedp.Navigate(b.url + path))
	return b
}

func (b *tab) press(keys string) {
	b.Helper()
	b.do(chromedp.KeyEvent(keys))
}

// search uses the shortcut to the search field, and types there. KeyEvent would
// type the slash too, although the page has cancelled it.
func (b *tab) search(text string) {
	b.Helper()
	_, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: input.DispatchKeyEventTypeRawKeyDown, Key: "/"})
	b.check(err)
	b.press(text)
}

func evaluate[T any](b *tab, expression string) T {
	b.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
	b.check(err)
	return value
}

// until waits for an expression to be true, through any navigation.
func (b *tab) until(expression string) {
	b.Helper()
	failedBefore := b.Failed()
	defer func() {
		if b.Failed() && !failedBefore {
			text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText"))
			b.Logf("the page reads:\n%s", text)
		}
	}()
	testbed.Eventually(b.T, expression, func() bool {
		holds, _ := chromedp.Run(b.ctx, chromedp.Evaluate[bool]("document.readyState === 'complete' && Boolean("+expression+")"))
		return holds
	})
}

// see waits until a visible element that the selector matches holds the text.
func (b *tab) see(selector, text string) {
	b.Helper()
	b.until(find(selector, text))
}

func find(selector, text string) string {
	return fmt.Sprintf("[...document.querySelectorAll(%q)].find(e => e.checkVisibility() && e.textContent.includes(%q))", selector, text)
}

// activate gives the focus to the element that see would find, and presses Enter.
func (b *tab) activate(selector, text string) {
	b.Helper()
	b.until("(e => e && (e.focus(), document.activeElement === e))(" + find(selector, text) + ")")
	b.press("\r")
}

// fill types over a field's text.
func (b *tab) fill(selector, text string) {
	b.Helper()
	b.until("(e => e && (e.focus(), e.select(), true))(" + find(selector, "") + ")")
	b.press(text)
}

// wantSound checks that no text on the page became markup, and that the page
// fits a phone without scrolling sideways.
func (b *tab) wantSound() {
	b.Helper()
	var page struct {
		Ready, Injected bool
		URL, Widest     string
		Width           int
	}
	b.do(chromedp.EmulateViewport(360, 700))
	testbed.Eventually(b.T, "the page is laid out for a phone", func() bool {
		text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](measurePage))
		return err == nil && json.Unmarshal([]byte(text), &page) == nil && page.Ready
	})
	if page.Injected {
		b.Errorf("%s took text for markup", page.URL)
	}
	if page.Width > 360 {
		b.Errorf("%s is %dpx wide on a screen of 360px; furthest out is %s", page.URL, page.Width, page.Widest)
	}
	b.do(chromedp.EmulateViewport(1280, 900))
	b.until("innerWidth === 1280")
}

// measurePage takes everything in one turn of the page's event loop. Between two
// turns, a navigation could bring a document whose styles have not loaded yet.
const measurePage = `JSON.stringify({
	ready: document.readyState === "complete" && innerWidth === 360 && matchMedia("(width: 360px)").matches,
	injected: "injected" in window || document.scripts.length !== 1,
	url: location.href,
	width: document.documentElement.scrollWidth,
	widest: [...document.querySelectorAll("body *")]
		.sort((a, b) => b.getBoundingClientRect().right - a.getBoundingClientRect().right)[0]?.outerHTML.slice(0, 200),
})`
