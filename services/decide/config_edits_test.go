package decide_test

import (
	"encoding/json/jsontext"
	"errors"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"writ/events"
	"writ/services/config"
	"writ/services/decide/catalog"
	"writ/services/decide/policytest"
)

// editedConfig is the part of a configuration that the property test edits.
type editedConfig struct {
	name, host, key, once, objectType string
	formerNames, formerTypes          []string
}

func (c editedConfig) formatYAML() string {
	formatRenames := func(names []string) string {
		if len(names) == 0 {
			return ""
		}
		return "renamed_from: [" + strings.Join(names, ", ") + "], "
	}
	return fmt.Sprintf("upstreams: {%s: {%surl: 'http://%s.invalid/?api_key=%s', tools: {pay: {%s}, cancel: {object: {%s%s id: args.id}}}}}\n"+
		"rules: [{tools: [pay, click, cancel], then: allow}]",
		c.name, formatRenames(c.formerNames), c.host, c.key, c.once, formatRenames(c.formerTypes), c.objectType)
}

// editModel drives a partition that starts in format 1, and tracks which calls must stay protected.
type editModel struct {
	*policytest.Partition
	config editedConfig
	// protectedCalls is the set of calls that must never start again, keyed by "TOOL ID".
	protectedCalls map[string]bool
	// approvedHosts is the set of hosts for which a standing approval was created.
	approvedHosts map[string]bool
	callCount     int
}

func (m *editModel) getFormat() int { return m.Catalog().Format }

func (m *editModel) mustExecute(t *rapid.T, command *events.Command) *events.Response {
	response, err := m.ExecuteCommand(command)
	if err != nil {
		t.Fatal(err)
	}
	return response
}

// reloadConfig tries to activate next, and reports whether it was accepted.
func (m *editModel) reloadConfig(t *rapid.T, next editedConfig) bool {
	file, err := config.Parse("writ.yaml", []byte(next.formatYAML()))
	if err != nil {
		t.Fatal(err)
	}
	listing := events.ToolListing{Upstream: next.name, Address: file.UpstreamPolicies[next.name].Address}
	if m.getFormat() >= events.Format2 {
		listing.Target = file.UpstreamPolicies[next.name].Target
	}
	for _, definition := range bankTools["bank"] {
		contract, _ := catalog.ParseContract(definition)
		listing.Tools = append(listing.Tools, contract)
	}
	_, err = m.ExecuteCommand(&events.Command{System: &events.System{Configure: &events.Configure{Policy: file.MarshalPolicyForFormat(m.getFormat())}, ToolListings: []events.ToolListing{listing}}})
	if _, isRefused := errors.AsType[*events.Refusal](err); isRefused {
		return false
	} else if err != nil {
		t.Fatal(err)
	}
	m.config = next
	m.mustExecute(t, &events.Command{System: &events.System{Worker: &events.Worker{ID: "worker", Upstreams: []string{next.name}}}})
	return true
}

// submitCall makes a call with a new key, and returns the operation if the call started one.
func (m *editModel) submitCall(t *rapid.T, tool string, args jsontext.Value) *events.Op {
	m.callCount++
	id := fmt.Sprintf("op%04d", m.callCount)
	principal := &events.Principal{Tenant: events.DefaultTenant, Subject: "alice", Actor: "clerk", GrantID: "clerk"}
	request, _, err := m.PrepareCall(principal, tool, "", args, id)
	if err != nil {
		t.Fatal(err)
	}
	op := m.mustExecute(t, &events.Command{ID: id, Principal: principal, Call: request}).Op
	if op.ID == id && op.State == events.Started {
		return op
	}
	if op.State == events.AwaitingApproval { // A later standing approval would start the call.
		m.mustExecute(t, &events.Command{Principal: principal, Action: &events.Action{Verb: events.Cancel, Target: id}})
	}
	return nil
}

func (m *editModel) reportOutcome(t *rapid.T, op *events.Op, outcome events.Outcome) {
	if err := m.ReportOutcome(op, op.Work.ID, outcome, []byte(`{"content":[]}`)); err != nil {
		t.Fatal(err)
	}
}

func (m *editModel) editConfig(t *rapid.T) {
	drawOneOf := func(label string, values ...string) string { return rapid.SampledFrom(values).Draw(t, label) }
	next, mustAccept := m.config, false
	switch drawOneOf("edit", "key", "host", "once", "name", "rename", "type", "rename type", "remove renames") {
	case "key":
		next.key, mustAccept = drawOneOf("key", "one", "two", "three"), true
	case "host":
		next.host, mustAccept = drawOneOf("host", "staging", "production"), true
	case "once":
		next.once = drawOneOf("once", "", "once: [args.id]", "once: [args.id, args.n]")
	case "name":
		next.name = drawOneOf("name", "a", "b", "c")
	case "rename":
		next.name, next.formerNames = drawOneOf("name", "a", "b", "c"), append([]string{next.name}, next.formerNames...)
		mustAccept = true
	case "type":
		next.objectType = drawOneOf("type", "", "type: order,", "type: ticket,")
	case "rename type":
		next.objectType, next.formerTypes = drawOneOf("type", "type: order,", "type: ticket,"), []string{"order", "ticket", "a/object", "b/object", "c/object"}
		mustAccept = true
	case "remove renames":
		next.formerNames, next.formerTypes = nil, nil
	}
	// Format 1 has the defects that format 2 fixes, so there the test only changes the address, which adds a fingerprint scope.
	if m.getFormat() < events.Format2 {
		next, mustAccept = m.config, true
		next.key = drawOneOf("key", "one", "two", "three")
	}
	if accepted := m.reloadConfig(t, next); !accepted && (mustAccept || len(m.protectedCalls) == 0) {
		t.Fatalf("the edit was refused, want it accepted:\n%s", next.formatYAML())
	}
}

// callEffect makes a call that is protected by a once key (pay), an unknown duplicate (click) or a blocked object (cancel).
func (m *editModel) callEffect(t *rapid.T) {
	tool, id := rapid.SampledFrom([]string{"pay", "click", "cancel"}).Draw(t, "tool"), rapid.IntRange(1, 2).Draw(t, "id")
	protection, amount := fmt.Sprint(tool, " ", id), 1
	if tool == "cancel" {
		amount = m.callCount // A different request for the same object.
	}
	if m.protectedCalls[protection] && m.getFormat() < events.Format2 {
		return
	}
	op := m.submitCall(t, tool, fmt.Appendf(nil, `{"id":"%d","n":%d}`, id, amount))
	switch {
	case (op == nil) != m.protectedCalls[protection]:
		t.Fatalf("%s: started is %t, but protected is %t, under\n%s", protection, op != nil, m.protectedCalls[protection], m.config.formatYAML())
	case op == nil:
	case tool == "pay":
		if m.reportOutcome(t, op, events.Succeeded); m.config.once != "" {
			m.protectedCalls[protection] = true
		}
	default:
		m.reportOutcome(t, op, events.Indeterminate)
		m.protectedCalls[protection] = true
	}
}

func (m *editModel) createStandingApproval(t *rapid.T) {
	principal := &events.Principal{Tenant: events.DefaultTenant, Subject: "alice", IsUser: true, GrantID: "alice"}
	standingApproval := &events.StandingApproval{Tools: []string{"set"}, Expires: m.Now.Add(time.Hour)}
	m.mustExecute(t, &events.Command{Principal: principal, Action: &events.Action{Verb: events.CreateStandingApproval, StandingApproval: standingApproval}})
	m.approvedHosts[m.config.host] = true
}

func (m *editModel) checkStandingApprovals(t *rapid.T) {
	if op := m.submitCall(t, "set", fmt.Appendf(nil, `{"n":%d}`, m.callCount)); op != nil {
		if m.reportOutcome(t, op, events.Succeeded); !m.approvedHosts[m.config.host] {
			t.Fatalf("a standing approval for %v covered %s", m.approvedHosts, m.config.host)
		}
	}
}

func TestConfigEditsPreserveProtectionsAndBindings(t *testing.T) {
	// TestScenarios would read a rapid fail file in testdata as a script.
	if err := flag.Set("rapid.nofailfile", "true"); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		partition, err := policytest.NewEmptyPartition(startTime)
		if err != nil {
			t.Fatal(err)
		}
		m := &editModel{Partition: partition, protectedCalls: map[string]bool{}, approvedHosts: map[string]bool{}}
		upgradeFormat := func(t *rapid.T) { m.mustExecute(t, &events.Command{System: &events.System{Format: events.Format2}}) }
		if rapid.Bool().Draw(t, "new log") {
			upgradeFormat(t)
		}
		m.reloadConfig(t, editedConfig{name: "a", host: "staging", key: "one", once: "once: [args.id]"})
		t.Repeat(map[string]func(*rapid.T){
			"edit": m.editConfig, "another edit": m.editConfig, "call": m.callEffect, "another call": m.callEffect,
			"approve": m.createStandingApproval, "upgrade": upgradeFormat, "": m.checkStandingApprovals,
		})
	})
}
