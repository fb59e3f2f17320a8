// Package policytest runs calls through the real decision core on an in-memory log, so that a configuration can be tested and
// explained without a running server or tool.
package policytest

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"writ/events"
	"writ/events/canon"
	"writ/events/sealing"
	"writ/projections"
	"writ/services/decide"
	"writ/services/decide/expr"
)

// Partition is an in-memory log with its state and Decider. Assigned work stays open until ReportOutcome ends it.
type Partition struct {
	decide.Decider
	Now events.Time
	// Records is the log, with one record per entry.
	Records []*events.Record
	// RuleError is the error of the most recent rule that could not be evaluated.
	RuleError    error
	commandCount int
}

// NewEmptyPartition returns a partition with an empty log in format 1.
func NewEmptyPartition(now events.Time) (*Partition, error) {
	state, err := projections.Open(projections.MemoryStore{})
	if err != nil {
		return nil, err
	}
	p := &Partition{Now: now}
	p.Decider = decide.Decider{State: state, Vault: sealing.NewMemoryVault(0), ReadRecord: func(ref events.Ref) (*events.Record, error) {
		return p.Records[ref.Seq()-1], nil
	}}
	return p, nil
}

// NewPartition returns a format 2 partition that is configured with source. All listed tools are pinned, and one worker serves all upstreams.
func NewPartition(source *events.CatalogSource, now events.Time) (*Partition, error) {
	p, err := NewEmptyPartition(now)
	if err != nil {
		return nil, err
	}
	system := &events.System{Configure: &events.Configure{Policy: source.Policy}}
	worker := &events.Worker{ID: "worker", Upstreams: slices.Sorted(maps.Keys(source.Upstreams))}
	for _, name := range worker.Upstreams {
		system.ToolListings = append(system.ToolListings, source.Upstreams[name].ToolListing)
	}
	_, errFormat := p.ExecuteCommand(&events.Command{System: &events.System{Format: events.Format2}})
	_, errConfigure := p.ExecuteCommand(&events.Command{System: system})
	_, errWorker := p.ExecuteCommand(&events.Command{System: &events.System{Worker: worker}})
	return p, errors.Join(errFormat, errConfigure, errWorker)
}

// ExecuteCommand decides and records cmd, and then calls AdvanceAll. A refusal in the response is also returned as the error.
func (p *Partition) ExecuteCommand(cmd *events.Command) (*events.Response, error) {
	if cmd.ID == "" {
		p.commandCount++
		cmd.ID = fmt.Sprint("c", p.commandCount)
	}
	d, err := p.decideAndRecord(cmd)
	if err == nil {
		err = p.AdvanceAll()
	}
	if err != nil {
		return nil, err
	}
	if d.Response.Op = p.State.FindOp(d.OpID); d.Response.Refusal != nil {
		return &d.Response, d.Response.Refusal
	}
	return &d.Response, nil
}

// AdvanceAll sends Advance commands for all live operations until none produces a record.
func (p *Partition) AdvanceAll() error {
	for previousCount := -1; previousCount != len(p.Records); {
		previousCount = len(p.Records)
		for _, op := range p.State.ListLiveOps((*events.Op).IsLive) {
			if _, err := p.decideAndRecord(&events.Command{Advance: &events.Advance{OpID: op.ID}}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Partition) decideAndRecord(cmd *events.Command) (*decide.Decision, error) {
	d, err := p.Decide(cmd, p.Now)
	if err != nil || len(d.Events) == 0 {
		return d, err
	}
	if d.EvaluationErr != nil {
		p.RuleError = d.EvaluationErr
	}
	p.appendRecord(d.BuildRecord(cmd, p.Now))
	return d, nil
}

func (p *Partition) appendRecord(r *events.Record) {
	p.Records = append(p.Records, r)
	p.State.Apply(events.NewRef(uint64(len(p.Records)), 0), r)
}

// PrepareCall builds the call that the ingress would send. validationMessage describes the problem if args is invalid for the
// tool. upstream is set only if tool is an MCP method.
func (p *Partition) PrepareCall(principal *events.Principal, tool, upstream string, args []byte, key string) (call *events.Call, validationMessage string, err error) {
	call = &events.Call{Tool: tool, Upstream: upstream, CatalogVersion: p.Catalog().Version, Key: key, Protocol: events.ProtocolMCP}
	if key != "" {
		call.KeyHash = p.Vault.Hash(principal.Tenant, "key", principal.Subject, key)
	}
	canonical, err := canon.Canonicalize(args)
	if err != nil {
		return nil, "", fmt.Errorf("invalid arguments: %w", err)
	}
	if t := decide.FindVisibleTool(p.Catalog(), principal, tool, upstream); t != nil {
		decide.SetFingerprints(call, p.Vault, principal, t, canonical)
		call.ValidationError, validationMessage = decide.ValidateArguments(t, expr.NewDoc(args))
	}
	call.Args, err = p.Vault.Seal(principal.Tenant, principal.Subject, "", args)
	return call, validationMessage, err
}

// ReportOutcome reports outcome and payload for the work workID of op.
func (p *Partition) ReportOutcome(op *events.Op, workID events.Ref, outcome events.Outcome, payload []byte) (err error) {
	report := &events.Report{OpID: op.ID, WorkID: workID, Outcome: outcome}
	if payload != nil {
		if report.Result, err = p.Vault.Seal(op.Tenant, op.Subject, op.ID, payload); err != nil {
			return err
		}
	}
	_, err = p.ExecuteCommand(&events.Command{ID: op.ID, Report: report})
	return err
}

// Delegate issues a grant with terms below the grant of principal, and returns the principal of the new grant.
func (p *Partition) Delegate(principal *events.Principal, terms events.GrantTerms) (*events.Principal, error) {
	response, err := p.ExecuteCommand(&events.Command{Principal: principal, Action: &events.Action{Verb: events.Delegate, Terms: &terms}})
	if err != nil {
		return nil, err
	}
	return response.QueryResult.Principal, nil
}

// taintSubject records that the subject of principal has just read from an untrusted source.
func (p *Partition) taintSubject(principal *events.Principal) {
	const opID = "an untrusted read"
	p.appendRecord(&events.Record{Time: p.Now, Command: events.Command{Principal: principal, Call: new(events.Call)}, Events: []events.Event{
		{Kind: events.CallAccepted, OpID: opID}, {Kind: events.OpSettled, OpID: opID, State: events.Committed}, {Kind: events.SubjectTainted, OpID: opID},
	}})
}
