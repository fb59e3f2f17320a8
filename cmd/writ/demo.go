package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	busclient "writ/bus/client"
	"writ/cmd/writ/localserver"
	"writ/cmd/writ/node"
	"writ/cmd/writ/shop"
	"writ/events"
	"writ/events/api"
	"writ/services/config"
	"writ/services/config/configfile"
	"writ/services/decide/expr"
)

func init() {
	commandFactories = append(commandFactories, func(*app) *cobra.Command {
		return &cobra.Command{
			Use: "demo", Short: "Run a short, self-contained demonstration", Args: cobra.NoArgs,
			Long: "Run a short demonstration on a sample order service. It uses a temporary data directory, and deletes it afterwards.",
			RunE: func(cmd *cobra.Command, _ []string) error { return runDemo(cmd.Context()) },
		}
	})
}

// demo runs a real node in front of a real tool server, and verifies every outcome that it prints.
type demo struct {
	*printer
	ctx     context.Context
	dataDir string
	shop    *shop.Shop
	agent   *busclient.Client
	// enterPressed receives a value for each line of input. It is nil without a terminal.
	enterPressed chan struct{}
	// err is the first error. Once it is set, every step does nothing.
	err error
}

func runDemo(ctx context.Context) (err error) {
	d := &demo{printer: newPrinter(os.Stdout, false), ctx: ctx, shop: shop.NewInMemory()}
	if d.dataDir, err = os.MkdirTemp("", "writ-demo-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(d.dataDir)) }()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	server := &http.Server{Handler: d.shop, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // Serve returns after Close.
	defer func() { err = errors.Join(err, server.Close()) }()

	n, err := node.Start(ctx, node.Options{
		Dir: d.dataDir, ListenAddress: "127.0.0.1:0", Author: getOperatorSubject(), Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})),
		LoadConfig: func() (*config.File, error) {
			return configfile.Parse(localserver.ConfigFile, fmt.Appendf(nil, "notify: {desktop: off}\nupstreams:\n  shop:\n    url: http://%s/mcp%s", listener.Addr(), shop.ToolsConfig))
		},
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, n.Abort()) }()
	token, err := n.Issuer.Mint(events.Principal{Subject: "alice", Actor: "support-agent", Scopes: []string{"orders:cancel"}}, 24*time.Hour)
	if err != nil {
		return err
	}
	if d.agent, err = busclient.Connect(ctx, n.URL, token); err != nil {
		return err
	}
	defer d.agent.Close()
	// The demo's commands must run as the operator, even if the shell has a token.
	d.err = os.Unsetenv("WRIT_TOKEN")
	d.startInputReader()
	if d.runSteps(); ctx.Err() != nil {
		return nil
	}
	return d.err
}

func (d *demo) runSteps() {
	d.printLine(styleBold, "In this demo, writ sits between an order service and an agent that works for alice.")

	d.printHeading("1. A read runs immediately, but only on alice's own orders.")
	d.callTool("get_order", "1", api.Intent{}, events.Committed, "")
	d.callTool("get_order", "4", api.Intent{}, events.NotStarted, events.ObjectNotAuthorized)

	d.printHeading("2. A change waits for approval, and the approver sees exactly what would happen.")
	cancelIntent := api.Intent{Key: "cancel-1"}
	pendingID := d.callTool("cancel_order", "1", cancelIntent, events.AwaitingApproval, events.ApprovalRequired)
	d.runCommand("approvals")
	d.checkEffectCount(0)

	d.printHeading("3. The approval for order 1 cannot be used for order 2.")
	d.callTool("cancel_order", "2", api.Intent{Key: "cancel-2", Approval: pendingID}, events.NotStarted, events.ApprovalInvalid)

	d.printHeading("4. Once approved, the call runs.")
	d.waitForEnter("Press Enter to approve.")
	d.runCommand("approve", pendingID, "--wait", "1m")
	d.checkEffectCount(1)

	d.printHeading("5. A retry with the same key returns the first result without running again. Reusing the key for another order is refused.")
	d.callTool("cancel_order", "1", cancelIntent, events.Committed, "")
	d.callTool("cancel_order", "2", cancelIntent, events.NotStarted, events.IdempotencyConflict)
	d.checkEffectCount(1)

	d.printHeading("6. The log records every step, and verification detects any tampering.")
	d.runCommand("audit", "log", "--tool", "cancel_order")
	d.runCommand("audit", "verify")

	if d.enterPressed != nil {
		d.printHeading("The web console is available while the demo runs.")
		d.runCommand("console")
		d.waitForEnter("Press Enter to exit.")
	}
	d.printHeading("Next, put writ in front of your agent hosts' MCP servers: writ import")
}

func (d *demo) printHeading(text string) {
	if d.err == nil {
		d.printLine(stylePlain, "")
		d.printLine(styleBold, "%s", text)
		d.err = d.Flush()
	}
}

// callTool submits intent for tool and orderID, checks the resulting state and reason, and returns the operation's ID.
func (d *demo) callTool(tool, orderID string, intent api.Intent, expectedState events.State, expectedReason events.Reason) string {
	if d.err != nil {
		return ""
	}
	intent.Tool, intent.Args = tool, fmt.Appendf(nil, `{"order_id":%q}`, orderID)
	summary := fmt.Sprintf("%s %s", tool, intent.Args)
	if intent.Key != "" {
		summary += ", key " + intent.Key
	}
	if intent.Approval != "" {
		summary += ", approval " + intent.Approval
	}
	d.printRow("agent", stylePlain, summary)
	op, err := d.agent.Call(d.ctx, intent)
	if d.err = err; err != nil {
		return ""
	}
	switch {
	case op.State != expectedState || op.Reason != expectedReason:
		d.err = fmt.Errorf("unexpected demo outcome: expected %s %s, got %s %s: %s", expectedState, expectedReason, op.State, op.Reason, op.Detail)
	case op.Replayed && expectedState == events.Committed:
		d.printRow("writ", styleGreen, fmt.Sprintf("%s earlier, as %s: %s", op.State, op.ID, expr.NewResultDoc(op.Result).JSON()))
	case expectedState == events.Committed:
		d.printRow("writ", styleGreen, fmt.Sprintf("%s: %s", op.State, expr.NewResultDoc(op.Result).JSON()))
	case expectedState == events.AwaitingApproval:
		d.printRow("writ", styleYellow, string(op.State))
	default:
		d.printRow("writ", styleRed, fmt.Sprintf("%s: %s", op.Reason, op.Detail))
	}
	return op.ID
}

// runCommand runs a writ command on the demo's data directory.
func (d *demo) runCommand(args ...string) {
	if d.err != nil {
		return
	}
	d.printLine(stylePlain, "")
	d.printLine(styleFaint, "$ writ %s", strings.Join(args, " "))
	if d.err = d.Flush(); d.err != nil {
		return
	}
	if exitCode := runCommandLine(d.ctx, append(args, "--data", d.dataDir)); exitCode != 0 {
		d.err = fmt.Errorf("the demo step `writ %s` failed with exit code %d", args[0], exitCode)
	}
}

// checkEffectCount prints the shop's own count of its changes, and checks it against expected.
func (d *demo) checkEffectCount(expected int) {
	if d.err != nil {
		return
	}
	effectCount, err := d.shop.CountEffects(d.ctx)
	d.printRow("shop", stylePlain, fmt.Sprintf("orders cancelled so far: %d", effectCount))
	if d.err = err; err == nil && effectCount != expected {
		d.err = fmt.Errorf("the shop made %d changes, expected %d", effectCount, expected)
	}
}

// startInputReader reads the terminal in a goroutine, so that an interrupt can end waitForEnter.
func (d *demo) startInputReader() {
	if !term.IsTerminal(int(os.Stdin.Fd())) || !term.IsTerminal(int(os.Stdout.Fd())) {
		return
	}
	d.enterPressed = make(chan struct{})
	go func() {
		defer close(d.enterPressed)
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			d.enterPressed <- struct{}{}
		}
	}()
}

func (d *demo) waitForEnter(prompt string) {
	if d.err != nil || d.enterPressed == nil {
		return
	}
	d.printText(styleYellow, prompt+" ")
	d.err = d.Flush()
	select {
	case <-d.enterPressed:
	case <-d.ctx.Done():
		d.err = d.ctx.Err()
	}
}
