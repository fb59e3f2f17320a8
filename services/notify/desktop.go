package notify

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"strings"
	"unicode"

	"github.com/gen2brain/beeep"

	"writ/events"
)

func init() { beeep.AppName = "writ" }

func hasDesktop() bool {
	return runtime.GOOS == "darwin" || runtime.GOOS == "windows" || os.Getenv("DISPLAY")+os.Getenv("WAYLAND_DISPLAY") != ""
}

// desktopSender shows one desktop notification for all due notifications. It never includes arguments, because notifications also
// appear on a locked screen.
type desktopSender struct{}

func (desktopSender) isAvailable() bool { return true }

func (desktopSender) shouldNotify(string) bool { return true }

func (desktopSender) send(ctx context.Context, due []notification) (int, error) {
	n := due[0]
	if n.passkey != nil { // These precede the notifications of operations.
		return 1, showNotification(ctx, formatPasskeyTitle(n), "If that is unexpected, see: writ passkeys")
	}
	body := fmt.Sprintf("Called by %s for %s.", sanitizeName(n.op.Actor), sanitizeName(n.op.Subject))
	if len(due) > 1 {
		body += fmt.Sprintf(" %d more need attention.", len(due)-1)
	}
	if n.op.State == events.AwaitingApproval {
		body += " Approve or deny with: writ approvals --watch"
	} else {
		body += " See: writ op " + sanitizeName(n.op.ID)
	}
	return len(due), showNotification(ctx, "writ: "+sanitizeName(n.op.Tool)+" "+n.statusText, body)
}

func showNotification(ctx context.Context, title, body string) error {
	done := make(chan error, 1)
	go func() { done <- beeep.Notify(title, body, "") }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// sanitizeName truncates name to 64 characters and replaces each character that could be special in the markup, AppleScript or
// PowerShell through which a notification passes.
func sanitizeName(name string) string {
	sanitized := []rune(strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("_-. ", r) {
			return r
		}
		return '_'
	}, name))
	return string(sanitized[:min(len(sanitized), 64)])
}
