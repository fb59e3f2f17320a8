package main

import (
	"cmp"
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"writ/events"
	"writ/events/api"
	"writ/services/config"
	"writ/services/config/configfile"
	"writ/services/console/render"
	"writ/services/decide/plan"
)

// reconnectTimeout is how long `writ run` waits for an unreachable server, for example during a restart.
const reconnectTimeout = time.Minute

func init() { commandFactories = append(commandFactories, newRunCommand) }

// planFile is the format of the file that `writ run` reads.
type planFile struct {
	api.Plan    `json:",inline"`
	Key         string `json:"key,omitempty"`
	Correlation string `json:"correlation,omitempty"`
}

func newRunCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "run PLAN", Short: "Run a plan of several calls, and show its progress", Args: cobra.ExactArgs(1),
		Long: "Run a plan, from a YAML or JSON file or - for standard input. The exit code is 0 only if every step committed.\n" +
			"The plan continues if this command exits; run the same command again to resume following it. To run a plan twice, give each run its own --key.",
	}
	key := cmd.Flags().String("key", "", "idempotency key (default: the file's key, or one derived from the plan)")
	return a.bindAPICommand(cmd, func(s *invocation, args []string) error {
		file, err := readPlan(cmd, args[0])
		if err != nil {
			return err
		}
		intent := api.Intent{Plan: &file.Plan, Key: cmp.Or(*key, file.Key), Correlation: file.Correlation}
		isKeyless := intent.Key == ""
		if isKeyless {
			text, err := json.Marshal(file.Plan, json.Deterministic(true))
			if err != nil {
				return err
			}
			intent.Key = fmt.Sprintf("plan-%.16x", sha256.Sum256(text))
		}
		deadline, _ := events.ParseDuration(file.Deadline) // readPlan has validated the deadline.
		s.tokenTTL = operatorCallTTL + deadline
		op, err := postJSON[api.Operation](s.ctx, s.apiClient, "/v1/intents?wait=0s", intent)
		if err != nil {
			return err
		}
		hasRunBefore := op.Replayed && !op.State.IsRunning()
		progress := &planProgress{invocation: s, printedStatesByStep: map[string]events.State{}}
		if err = progress.printProgress(op); err == nil && op.State.IsRunning() {
			op, err = progress.followPlan(op)
		}
		switch {
		case err != nil:
			return fmt.Errorf("%w\nthe plan is still running: run this command again to follow it, or stop it with writ cancel %s", err, op.ID)
		case hasRunBefore && isKeyless:
			return fmt.Errorf("operation %s has state %s: an identical plan has run before, so nothing ran now; to run the plan again, pass a new --key", op.ID, op.State)
		case hasRunBefore:
			s.printHint("a plan with this key has run before, so nothing ran now")
		}
		return checkOutcome(op)
	})
}

// readPlan reads and validates a plan locally, because the server cannot report line numbers.
func readPlan(cmd *cobra.Command, path string) (_ *planFile, err error) {
	var text []byte
	if path == "-" {
		text, err = configfile.Read(cmd.InOrStdin())
	} else {
		text, err = configfile.ReadFile(path)
	}
	if err != nil {
		return nil, err
	}
	file, locate, err := config.DecodeLocated[planFile](path, text)
	if err != nil {
		return nil, err
	}
	_, err = plan.Compile(&file.Plan)
	if planErr, ok := errors.AsType[*plan.CompileError](err); ok {
		err = locate(config.Problems{{Path: planErr.Key, Message: planErr.Error()}})
	}
	return file, err
}

// planProgress prints each state change of a plan and of its steps once.
type planProgress struct {
	*invocation
	printedStatesByStep map[string]events.State
}

// followPlan prints progress until the plan has finished, and returns it. With an error, it returns the last known state.
func (p *planProgress) followPlan(op *api.Operation) (*api.Operation, error) {
	for lastUpdateAt := time.Now(); op.State.IsRunning(); {
		body, err := p.sendRequest(p.ctx, http.MethodGet, buildOperationPath(op.ID)+"/follow", "", nil)
		if err == nil {
			for decoder := jsontext.NewDecoder(body); err == nil; {
				next := new(api.Operation)
				if err = json.UnmarshalDecode(decoder, next); err == nil {
					op, lastUpdateAt = next, time.Now()
					if err := p.printProgress(op); err != nil {
						return op, errors.Join(err, body.Close())
					}
				}
			}
			_ = body.Close() // The body was only read.
		}
		_, isRefusal := errors.AsType[*events.Refusal](err)
		switch {
		case errors.Is(err, io.EOF) || !op.State.IsRunning():
		case p.ctx.Err() != nil || isRefusal && !hasRefusalReason(err, events.NoAnswer) || time.Since(lastUpdateAt) > api.LongPollTimeout+reconnectTimeout:
			return op, err
		default:
			time.Sleep(200 * time.Millisecond)
		}
	}
	return op, nil
}

func (p *planProgress) printProgress(op *api.Operation) error {
	return errors.Join(printResult(p.printer, op, func() {
		if op.State.IsRunning() && p.recordState("", op.State) {
			p.printHeadline(op)
			p.printNextAction(op.ID, op.State)
		}
		for _, step := range op.Steps {
			if op.State != events.NotStarted {
				p.printStep(step.Name, step.Tool, step.Progress)
			}
			if step.Compensation != nil {
				p.printStep(step.Name+" (undo)", "", *step.Compensation)
			}
		}
		if !op.State.IsRunning() {
			p.printHeadline(op)
			p.printRow("detail", stylePlain, op.Detail)
		}
	}), p.Flush())
}

// recordState stores the state of a step, or of the plan if name is empty, and reports whether it changed.
func (p *planProgress) recordState(name string, state events.State) bool {
	previous := p.printedStatesByStep[name]
	p.printedStatesByStep[name] = state
	return previous != state
}

func (p *planProgress) printStep(name, tool string, progress api.Progress) {
	isTransient := progress.State == events.Pending && progress.Reason == ""
	// A step that waits for its server starts and is deferred repeatedly.
	isRetry := progress.State == events.Started && p.printedStatesByStep[name] == events.Pending
	if isTransient || isRetry || !p.recordState(name, progress.State) {
		return
	}
	p.printText(styleBold, fmt.Sprintf("  %-20s", name))
	p.printText(styleFaint, fmt.Sprintf(" %-20s %-26s  ", tool, progress.Operation))
	p.printText(stylesByTone[render.SelectTone(progress.State)], string(progress.State))
	if detail := cmp.Or(progress.Detail, string(progress.Reason)); detail != "" && progress.State != events.AwaitingApproval {
		p.printText(stylePlain, ": "+detail)
	}
	p.printLine(stylePlain, "")
	p.printNextAction(progress.Operation, progress.State)
}

// printNextAction prints the command to run if state requires a user's decision.
func (p *planProgress) printNextAction(id string, state events.State) {
	switch state {
	case events.AwaitingApproval:
		p.printLine(styleFaint, "    review it with: writ op %s", id)
	case events.OutcomeUnknown:
		p.printLine(styleFaint, "    the plan waits until this outcome is resolved; for details, run: writ op %s", id)
	}
}
