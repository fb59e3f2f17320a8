package policytest

import (
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"writ/events"
	"writ/events/mcpwire"
	"writ/services/config"
	"writ/services/decide"
	"writ/services/decide/catalog"
)

// Caller is the identity that a token would supply for a call.
type Caller struct {
	Tenant   string `json:"tenant,omitempty"`
	Subject  string `json:"subject,omitempty"`
	Workload string `json:"workload,omitempty"`
	Actor    string `json:"actor,omitempty"`
	Purpose  string `json:"purpose,omitempty"`
	// Delegators lists the agents that delegated to Actor, outermost first.
	Delegators []string `json:"delegators,omitempty"`
	Scopes     []string `json:"scopes,omitempty"`
	Roles      []string `json:"roles,omitempty"`
}

// Call is a tool call together with all the external input that its decision needs.
type Call struct {
	Caller Caller `json:"caller,omitzero"`
	Tool   string `json:"tool"`
	// Upstream is required for an MCP method such as resources/read, and for the tools of an imported server.
	Upstream string         `json:"upstream,omitempty"`
	Args     jsontext.Value `json:"args,omitzero"`
	Keyless  bool           `json:"keyless,omitzero"`
	// Object and Facts are the results of the tool's lookups. Missing makes the lookup return an error instead.
	Object  jsontext.Value            `json:"object,omitzero"`
	Facts   map[string]jsontext.Value `json:"facts,omitempty"`
	Missing bool                      `json:"missing,omitzero"`
	// Result, if set, is the tool's structured result, on which the release condition is evaluated.
	Result  jsontext.Value `json:"result,omitzero"`
	Tainted bool           `json:"tainted,omitzero"`
	Now     events.Time    `json:"now,omitzero"`
	// QuotaUsed holds, by quota name, the amount that was charged to the call's key just before the call.
	QuotaUsed map[string]config.Decimal `json:"quota_used,omitempty"`
	// FromRecord is true if the facts come from a recorded operation. Unused facts are then allowed, because the configuration at
	// that time may have had more lookups.
	FromRecord bool `json:"-"`
}

// Evaluate decides c as the first call of a new log, at c.Now or, if that is zero, at now. An error means that c is invalid or
// lacks input that the decision needs.
func Evaluate(source *events.CatalogSource, c *Call, now events.Time) (*Verdict, error) {
	priorCharges, err := buildPriorCharges(source, c, now)
	if err != nil {
		return nil, err
	}
	p, err := NewPartition(source, cmp.Or(c.Now, now))
	if err != nil {
		return nil, err
	}
	p.State.AddQuotaCharges(0, priorCharges)
	principal, err := p.buildPrincipal(&c.Caller)
	if err != nil {
		return nil, err
	}
	methodUpstream := ""
	if p.Catalog().FindMethod(c.Upstream, c.Tool) != nil {
		methodUpstream = c.Upstream
	} else if c.Upstream != "" {
		principal.Upstreams = []string{c.Upstream}
	}
	if c.Tainted {
		p.taintSubject(principal)
	}
	key, args := "key", []byte(c.Args)
	if c.Keyless {
		key = ""
	}
	if len(args) == 0 {
		args = []byte("{}")
	}
	call, validationMessage, err := p.PrepareCall(principal, c.Tool, methodUpstream, args, key)
	if err != nil {
		return nil, err
	}
	response, err := p.ExecuteCommand(&events.Command{Principal: principal, Call: call})
	if err == nil {
		err = p.simulateExecutor(c, decide.FindVisibleTool(p.Catalog(), principal, c.Tool, methodUpstream), response.Op)
	}
	if err != nil {
		return nil, err
	}
	v := NewVerdict(response.Op)
	switch {
	case v.Reason == events.UnknownTool:
		v.Detail += p.explainUnknownTool(c.Tool, principal.Tenant)
	case v.Reason != "" && v.Reason == call.ValidationError:
		v.Detail = validationMessage
	case p.RuleError != nil:
		v.Error = p.RuleError.Error()
	}
	return v, nil
}

// buildPrincipal returns the principal for c. If c has delegators or a purpose, it records real delegations.
func (p *Partition) buildPrincipal(c *Caller) (principal *events.Principal, err error) {
	principal = &events.Principal{
		Tenant: cmp.Or(c.Tenant, events.DefaultTenant), Subject: c.Subject, Workload: c.Workload, Scopes: c.Scopes, Roles: c.Roles, GrantID: "root",
	}
	if len(c.Delegators) == 0 && c.Purpose == "" {
		principal.Actor = c.Actor
		return principal, nil
	}
	for _, actor := range append(slices.Clone(c.Delegators), c.Actor) {
		if principal, err = p.Delegate(principal, events.GrantTerms{Actor: actor, Purpose: c.Purpose}); err != nil {
			return nil, fmt.Errorf("the caller is not a valid delegation chain: %w", err)
		}
	}
	return principal, nil
}

// simulateExecutor reports the lookup results and the tool result in c for op, as an executor would.
func (p *Partition) simulateExecutor(c *Call, tool *catalog.Tool, op *events.Op) error {
	if tool == nil {
		return nil
	}
	if err := cmp.Or(c.checkUnusedFacts(tool), c.checkQuotaNames(tool)); err != nil && !c.FromRecord {
		return err
	}
	if op.Work != nil && op.Work.Job == events.JobLookup {
		outcome, result, err := c.buildLookupResult(tool)
		if err == nil {
			err = p.ReportOutcome(op, op.Work.ID, outcome, result)
		}
		if err != nil {
			return err
		}
	}
	if op.State != events.Started || c.Result == nil {
		return nil
	}
	return p.ReportOutcome(op, op.Work.ID, events.Succeeded, mcpwire.Object{}.With("structuredContent", c.Result).Encode())
}

func hasObjectLookup(tool *catalog.Tool) bool {
	return tool.Object != nil && tool.Object.Lookup != nil
}

// checkUnusedFacts returns an error if c has an object or facts that no check reads, because the case would not test what it
// appears to.
func (c *Call) checkUnusedFacts(tool *catalog.Tool) error {
	switch {
	case c.Object != nil && !hasObjectLookup(tool), c.Missing && !decide.HasLookup(tool):
		return fmt.Errorf("%s has no lookup, so nothing reads the object; remove it, or give the tool a lookup (the case sets object or missing)", tool.Name)
	case c.Missing && c.Object != nil:
		return errors.New("missing cannot be combined with object; remove one of the two keys")
	case c.Missing && len(c.Facts) > 0:
		return errors.New("missing cannot be combined with facts; remove one of the two keys")
	}
	for _, name := range slices.Sorted(maps.Keys(c.Facts)) {
		if tool.Facts[name] == nil {
			return fmt.Errorf("%s has no fact %q; %s", tool.Name, name, config.SuggestName(name, slices.Collect(maps.Keys(tool.Facts)), "remove it"))
		}
	}
	return nil
}

func (c *Call) buildLookupResult(tool *catalog.Tool) (events.Outcome, []byte, error) {
	if c.Missing {
		return events.Errored, nil, nil
	}
	var result, facts mcpwire.Object
	if hasObjectLookup(tool) {
		if c.Object == nil {
			return 0, nil, fmt.Errorf("the decision needs the result of %s: provide it as object, or set missing", tool.Object.Lookup.Tool.OriginalName)
		}
		result = result.With("object", c.Object)
	}
	for _, name := range slices.Sorted(maps.Keys(tool.Facts)) {
		if c.Facts[name] == nil {
			return 0, nil, fmt.Errorf("the decision needs the result of %s: provide it under facts, as %s", tool.Facts[name].Tool.OriginalName, name)
		}
		facts = facts.With(name, c.Facts[name])
	}
	if facts != nil {
		result = result.With("facts", facts.Encode())
	}
	return events.Succeeded, result.Encode(), nil
}

// explainUnknownTool returns a suffix for the refusal's detail with the cause that is hidden from real callers.
func (p *Partition) explainUnknownTool(name, tenant string) string {
	var names []string
	for _, t := range p.Catalog().Tools() {
		switch {
		case t.Name != name:
			names = append(names, t.Name)
		case !t.ServesTenant(tenant):
			return fmt.Sprintf(": %s does not serve the tenant %s", t.Upstream, tenant)
		default:
			return ": set upstream to " + t.Upstream
		}
	}
	if strings.Contains(name, "/") {
		return ": an MCP method also requires upstream"
	}
	return "; " + config.SuggestName(name, names, "writ policy tools lists them")
}
