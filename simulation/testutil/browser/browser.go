// Package browser drives headless Chromium in tests, with mouse and keyboard input.
package browser

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"writ/simulation/testutil"
)

// Tab is the only tab of a new browser. Any error fails the test, including an uncaught exception or a CSP violation in the page.
type Tab struct {
	t   *testing.T
	ctx context.Context
}

// Start opens a browser that closes when the test ends.
func Start(t *testing.T) *Tab {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(testutil.RequireProgram(t, "chromium")), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		// Only 127.0.0.1 is reachable, also as localhost.
		chromedp.Flag("host-resolver-rules", "MAP localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-proxy-server", true),
		chromedp.WSURLReadTimeout(testutil.WaitTimeout), chromedp.WindowSize(1280, 900))
	allocatorCtx, closeBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(allocatorCtx)
	messages, consoleDone := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(consoleDone)
		for m, err := range messages {
			if err != nil {
				return
			}
			if m.IsException() || m.Source == "security" {
				t.Errorf("browser console error: %s", m)
			}
		}
	}()
	t.Cleanup(func() { closeTab(); closeBrowser(); <-consoleDone })
	return &Tab{t, ctx}
}

func runAction[T any](tab *Tab, action chromedp.Action[T]) (T, error) {
	ctx, cancel := context.WithTimeout(tab.ctx, testutil.WaitTimeout)
	defer cancel()
	return chromedp.Run(ctx, action)
}

func mustRunAction[T any](tab *Tab, action chromedp.Action[T]) T {
	tab.t.Helper()
	v, err := runAction(tab, action)
	if err != nil {
		tab.t.Fatal(err)
	}
	return v
}

// Evaluate returns the value of a JavaScript expression.
func Evaluate[T any](tab *Tab, expression string) T {
	tab.t.Helper()
	return mustRunAction(tab, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
}

// Navigate loads url and waits until the page has a visible element that matches selector.
func (tab *Tab) Navigate(url, selector string) {
	tab.t.Helper()
	mustRunAction(tab, chromedp.Navigate("about:blank"))
	_, _ = runAction(tab, chromedp.Navigate(url)) // A page that redirects interrupts its own load, which is reported as an error.
	tab.WaitForText(selector, "")
}

// WaitUntil waits until the JavaScript expression is truthy.
func (tab *Tab) WaitUntil(expression string) {
	tab.t.Helper()
	ctx, cancel := context.WithTimeout(tab.ctx, testutil.WaitTimeout)
	defer cancel()
	if !testutil.PollUntil(ctx, func() bool {
		ok, _ := runAction(tab, chromedp.Evaluate[bool]("Boolean("+expression+")")) // Evaluation fails during a navigation.
		return ok
	}) {
		tab.t.Fatalf("timed out waiting for %s\nPage text:\n%s", expression, tab.ReadText("body"))
	}
}

// WaitForText waits for a visible element that matches selector and contains text.
func (tab *Tab) WaitForText(selector, text string) {
	tab.t.Helper()
	tab.WaitUntil(fmt.Sprintf("[...document.querySelectorAll(%q)].some(e => e.checkVisibility() && (e.innerText ?? e.textContent).includes(%q))", selector, text))
}

// ReadText returns the rendered text of the first element that matches selector.
func (tab *Tab) ReadText(selector string) string {
	tab.t.Helper()
	return Evaluate[string](tab, fmt.Sprintf("document.querySelector(%q).innerText", selector))
}

// WaitForControls waits until the page has loaded its content and has enabled its newly displayed controls.
func (tab *Tab) WaitForControls() {
	tab.t.Helper()
	tab.WaitUntil(`!document.querySelector(".input-locked, [data-shell]")`)
}

// FindCenter returns the viewport coordinates of the center of the element that matches selector.
func (tab *Tab) FindCenter(selector string) [2]float64 {
	tab.t.Helper()
	return Evaluate[[2]float64](tab, fmt.Sprintf("(r => [r.x + r.width/2, r.y + r.height/2])(document.querySelector(%q).getBoundingClientRect())", selector))
}

// Click clicks the element that matches selector with the mouse.
func (tab *Tab) Click(selector string) {
	tab.t.Helper()
	tab.WaitForText(selector, "")
	tab.WaitForControls()
	Evaluate[bool](tab, fmt.Sprintf("document.querySelector(%q).scrollIntoView({block: 'nearest'}), true", selector))
	tab.ClickAt(tab.FindCenter(selector))
}

// ClickAt clicks at the viewport coordinates position.
func (tab *Tab) ClickAt(position [2]float64) {
	tab.t.Helper()
	mustRunAction(tab, chromedp.MouseClickXY(position[0], position[1]))
}

// PressKeys sends a key event for each character of keys.
func (tab *Tab) PressKeys(keys string) {
	tab.t.Helper()
	mustRunAction(tab, chromedp.KeyEvent(keys))
}

// FillField replaces the content of the field that matches selector by typing text.
func (tab *Tab) FillField(selector, text string) {
	tab.t.Helper()
	tab.Click(selector)
	Evaluate[bool](tab, "document.activeElement.select(), true")
	tab.PressKeys(text)
}

// SetViewport sets the viewport's size and the preferred color scheme, "light" or "dark".
func (tab *Tab) SetViewport(width, height int64, scheme string) {
	tab.t.Helper()
	mustRunAction(tab, chromedp.EmulateViewport(width, height))
	media := emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}
	if _, err := chromedp.Call(tab.ctx, emulation.SetEmulatedMedia, media); err != nil {
		tab.t.Fatal(err)
	}
}

// SaveScreenshot writes the viewport to a PNG file in dir. The file name is nameParts joined by hyphens.
func (tab *Tab) SaveScreenshot(dir string, nameParts ...string) {
	tab.t.Helper()
	if err := os.WriteFile(dir+"/"+strings.Join(nameParts, "-")+".png", mustRunAction(tab, chromedp.CaptureScreenshot()), 0o600); err != nil {
		tab.t.Fatal(err)
	}
}
