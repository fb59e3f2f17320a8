package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"writ/cmd/writ/activity"
	"writ/cmd/writ/localserver"
	"writ/cmd/writ/suggest"
	"writ/events"
	"writ/events/agenthost"
	"writ/events/api"
	"writ/services/console/render"
)

const (
	// standingApprovalDuration is the duration of the standing approvals that the t, a and p keys create.
	standingApprovalDuration = "8h"
	// keyIgnoreDelay is how long a new prompt ignores keys, which were probably meant for the previous prompt.
	keyIgnoreDelay = 500*time.Millisecond + keyIsolationDelay
	// minToolListInterval limits how often a watcher fetches the tool list, which can be large.
	minToolListInterval = 10 * time.Second
)

// approvalWatcher shows calls as they begin to await approval.
type approvalWatcher struct {
	*invocation
	// shownExpiriesByOpID holds the approval requests that have already been shown.
	shownExpiriesByOpID map[string]events.Time
	// awaitingOps is the latest list, and promptedOp is the operation on screen, or nil.
	awaitingOps []*api.Inspection
	promptedOp  *api.Inspection
	// promptedAt is when promptedOp was shown. isTruncated is true if its card was incomplete.
	promptedAt  time.Time
	isTruncated bool
	// withheldTools is the latest list of tools that await review. shownPins is the set of those that have been shown.
	withheldTools []api.Tool
	shownPins     map[api.Pin]bool
}

// watchApprovals prompts for a decision on each call in turn. Without a terminal it only prints the calls. If no server is running
// it waits, because an agent host may be about to start one.
func (a *app) watchApprovals(cmd *cobra.Command) error {
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	if _, err := a.newAPIClient(); err != nil && !errors.Is(err, localserver.ErrNotRunning) {
		return err
	}
	asJSON, _ := cmd.Flags().GetBool("json")
	limits := render.ListLimits
	if full, _ := cmd.Flags().GetBool("full"); full {
		limits = render.NoLimits
	}
	s := &invocation{printer: newPrinter(cmd.OutOrStdout(), asJSON), ctx: ctx, cmd: cmd}
	w := &approvalWatcher{invocation: s, shownExpiriesByOpID: map[string]events.Time{}, shownPins: map[api.Pin]bool{}}
	var keys <-chan byte
	if stdin := int(os.Stdin.Fd()); !s.asJSON && term.IsTerminal(stdin) {
		state, err := term.MakeRaw(stdin)
		if err != nil {
			return err
		}
		defer func() { _ = term.Restore(stdin, state) }()
		s.Reset(crlfWriter{s.cmd.OutOrStdout()})
		keys = getStdinKeys()
		s.printHint("Watching for calls that await approval. Press q to stop.")
	}
	updates := make(chan approvalsUpdate)
	runName, _ := cmd.Flags().GetString("run")
	go a.followApprovals(ctx, runName, runName == "" && !asJSON, updates)
	for {
		if err := s.Flush(); err != nil {
			return err
		}
		select {
		case update := <-updates:
			if _, isRefusal := errors.AsType[*events.Refusal](update.err); isRefusal {
				return update.err
			}
			if s.apiClient, w.awaitingOps, w.withheldTools = update.client, update.awaitingOps, update.withheldTools; update.err != nil {
				s.printHint("writ is not running or not responding. Waiting for it.")
				w.promptedOp = nil
				clear(w.shownExpiriesByOpID)
			}
		case key, isOpen := <-keys:
			if !isOpen || strings.IndexByte("q\x03\x04", key) >= 0 {
				return nil
			}
			w.handleKey(key)
		case <-ctx.Done():
			return nil
		}
		s.now = events.Now()
		if err := w.showNextOperation(limits, keys != nil); err != nil {
			return err
		}
	}
}

// approvalsUpdate is the calls that await approval, the withheld tools and the client that fetched them, or an error.
type approvalsUpdate struct {
	client        *apiClient
	awaitingOps   []*api.Inspection
	withheldTools []api.Tool
	err           error
}

// followApprovals sends the list, restricted to runName unless that is empty, to updates whenever it changes. After an error it
// locates the server again, because another program may have taken the previous server's port.
func (a *app) followApprovals(ctx context.Context, runName string, includesTools bool, updates chan<- approvalsUpdate) {
	send := func(update approvalsUpdate) {
		select {
		case updates <- update:
		case <-ctx.Done():
		}
	}
	for isDown := false; ctx.Err() == nil; time.Sleep(time.Second) {
		c, err := a.newAPIClient()
		var withheldTools []api.Tool
		var toolsFetchedAt time.Time
		for page := new(api.Inbox); err == nil; {
			if page, err = getJSON[api.Inbox](ctx, c, "/v1/approvals?limit=200&run="+url.QueryEscape(runName)+"&seen="+page.Version); err == nil {
				isDown = false
				if includesTools && time.Since(toolsFetchedAt) >= minToolListInterval {
					withheldTools, _ = fetchWithheldTools(ctx, c) // The calls are shown without them.
					toolsFetchedAt = time.Now()
				}
				send(approvalsUpdate{client: c, awaitingOps: page.Operations, withheldTools: withheldTools})
			}
		}
		if !isDown && ctx.Err() == nil {
			send(approvalsUpdate{err: err})
		}
		isDown = true
	}
}

// showNextOperation shows the oldest call that has not been shown, unless a prompt is still open.
func (w *approvalWatcher) showNextOperation(limits render.DisplayLimits, isInteractive bool) error {
	if w.promptedOp != nil {
		if i := slices.IndexFunc(w.awaitingOps, func(op *api.Inspection) bool { return op.ID == w.promptedOp.ID && op.Expires == w.promptedOp.Expires }); i >= 0 {
			if w.awaitingOps[i].CallerGone && !w.promptedOp.CallerGone {
				w.printLine(styleYellow, "  %s", render.CallerGoneNotice)
			}
			w.promptedOp = w.awaitingOps[i]
			return nil
		}
		w.printHint("This call no longer awaits approval: it was decided elsewhere, withdrawn or changed, or it expired.")
		w.promptedOp = nil
	}
	w.showWithheldTools()
	for id, expires := range w.shownExpiriesByOpID {
		if expires < w.now {
			delete(w.shownExpiriesByOpID, id)
		}
	}
	for _, op := range w.awaitingOps {
		if w.shownExpiriesByOpID[op.ID] == op.Expires || op.Expires < w.now {
			continue
		}
		w.shownExpiriesByOpID[op.ID] = op.Expires
		if err := printResult(w.printer, op, func() { w.printLine(stylePlain, ""); w.isTruncated = w.printCard(op, limits) }); err != nil {
			return err
		}
		if isInteractive {
			w.promptedOp = op
			w.printPrompt("\a")
			break
		}
	}
	return nil
}

func (w *approvalWatcher) printPrompt(bell string) {
	_, _ = w.WriteString(bell)
	w.printLine(styleYellow, "  y approve  n deny  t allow this tool for %s  a allow all of %s for %[1]s  s skip", standingApprovalDuration, w.promptedOp.Upstream)
	if project, condition := buildProjectCondition(w.promptedOp); condition != "" {
		w.printLine(styleYellow, "  p allow %s for %s, only on paths in %s that are not hidden", w.promptedOp.Upstream, standingApprovalDuration, project)
	}
	w.promptedAt = time.Now()
}

// buildProjectCondition returns the project of op's host session, and a condition for the calls on paths in it. The condition is
// empty unless op is such a call.
func buildProjectCondition(op *api.Inspection) (project, condition string) {
	project = agenthost.ParseProject(op.Caller.Workload)
	return project, suggest.BuildProjectCondition(project, activity.ParseStringArguments(op.Args))
}

func (w *approvalWatcher) handleKey(key byte) {
	op := w.promptedOp
	if op != nil && key == typedText {
		w.printHint("Typed text is ignored. Press a single key.")
	}
	if op == nil || time.Since(w.promptedAt) < keyIgnoreDelay || strings.IndexByte("yntaps", key) < 0 {
		return
	}
	if w.isTruncated && key != 'n' && key != 's' {
		w.printLine(stylePlain, "")
		w.isTruncated = w.printCard(op, render.NoLimits)
		w.printHint("That is the complete call. Press a key again to decide.")
		w.printPrompt("")
		return
	}
	var err error
	switch key {
	case 'y':
		err = w.approveOperation(op.ID, new(api.ApproveRequest), 0)
	case 't':
		err = w.allowTools(op, nil, "")
	case 'a':
		err = w.allowUpstream(op, "")
	case 'p':
		_, condition := buildProjectCondition(op)
		if condition == "" {
			return
		}
		err = w.allowUpstream(op, condition)
	case 'n':
		var denied *api.Operation
		if denied, err = postJSON[api.Operation](w.ctx, w.apiClient, buildOperationPath(op.ID)+"/deny", emptyBody{}); err == nil {
			w.printActionResult("denied", denied)
		}
	case 's':
		w.printHint("skipped")
	}
	if err != nil {
		w.printLine(styleRed, "%v", err)
		w.printPrompt("")
		return
	}
	w.promptedOp = nil
}

func (w *approvalWatcher) allowTools(op *api.Inspection, tools []string, condition string) error {
	return w.approveOperation(op.ID, &api.ApproveRequest{StandingApproval: &api.StandingApprovalRequest{Duration: standingApprovalDuration, Tools: tools, Condition: condition, SkipWaiting: true}}, 0)
}

// allowUpstream creates a standing approval for the upstream's pinned effects that are not sensitive. It lists each tool by name,
// so a tool that the upstream adds later is not covered.
func (w *approvalWatcher) allowUpstream(op *api.Inspection, condition string) error {
	response, err := getJSON[api.ToolStatusList](w.ctx, w.apiClient, "/v1/tools")
	if err != nil {
		return err
	}
	names := []string{op.Tool}
	for _, t := range response.Tools {
		if t.Upstream == op.Upstream && t.Effect && !t.IsSensitive && t.Revision != "" && t.Name != op.Tool {
			names = append(names, t.Name)
		}
	}
	return w.allowTools(op, names, condition)
}

// crlfWriter converts LF to CRLF, for a terminal in raw mode.
type crlfWriter struct{ io.Writer }

func (w crlfWriter) Write(p []byte) (int, error) {
	_, err := w.Writer.Write(bytes.ReplaceAll(p, []byte("\n"), []byte("\r\n")))
	return len(p), err
}
