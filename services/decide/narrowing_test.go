package decide_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"writ/events"
	"writ/services/decide"
)

var (
	actors     = []string{"clerk", "admin", "intern"}
	conditions = []string{
		`actor == "admin"`, `actor != "intern"`, `actor == "clerk" && args.n > 5`, `purpose == "audit"`, `purpose != "audit"`,
		`"admin" in delegators`, `size(delegators) == 0`, `!("write" in scopes)`, `args.n > 5`, `args.id == "1"`,
	}
)

func drawConfig(t *rapid.T) string {
	condition := rapid.SampledFrom(conditions)
	configYAML := fmt.Sprintf("tools:\n   pay: {scope: write, cost: {usd: args.n}}\n   set: {object: {id: args.id, require: '%s'}}\nrules:\n - {tools: [click], then: allow}\n", condition.Draw(t, "require"))
	for range rapid.IntRange(0, 4).Draw(t, "rules") {
		then := rapid.SampledFrom([]string{"allow", "allow", "approve", "deny"}).Draw(t, "then")
		configYAML += fmt.Sprintf(" - {when: '%s', then: %s}\n", condition.Draw(t, "when"), then)
	}
	return configYAML
}

func drawOrZero[T any](t *rapid.T, label string, values ...T) (zero T) {
	return rapid.SampledFrom(append(values, zero, zero, zero)).Draw(t, label)
}

// drawTerms returns terms that are as likely to widen the parent grant as to narrow it.
func drawTerms(t *rapid.T, p testPartition) events.GrantTerms {
	hashObject := func(id string) []events.Hash {
		return []events.Hash{decide.HashObject(p.Vault, events.DefaultTenant, "object", id)}
	}
	newBudget := func(value string) []events.Amount { return []events.Amount{{Budget: "usd", Value: value}} }
	return events.GrantTerms{
		Actor:     rapid.SampledFrom(actors).Draw(t, "actor"),
		Tools:     strings.Fields(drawOrZero(t, "tools", "pay", "set pay", "*", "*et")),
		Scopes:    strings.Fields(drawOrZero(t, "scopes", "write", "read")),
		Objects:   drawOrZero(t, "objects", hashObject("1"), hashObject("2")),
		Condition: drawOrZero(t, "when", "args.n <= 5", "args.n <= 5 || true", `args.id == "1"`),
		Purpose:   drawOrZero(t, "purpose", "audit", "sales"),
		Expires:   drawOrZero(t, "expires", p.Now.Add(time.Minute), p.Now.Add(time.Hour)),
		MaxCalls:  drawOrZero[int64](t, "calls", 1, 2),
		Budgets:   drawOrZero(t, "budget", newBudget("5"), newBudget("100")),
	}
}

// permissivenessByState ranks the states of a new call from refused to started.
var permissivenessByState = map[events.State]int{events.NotStarted: 0, events.AwaitingApproval: 1, events.Started: 2}

// decideWithoutRecording returns the state that a call would reach. It records nothing, so the next call sees the same state.
func decideWithoutRecording(t *rapid.T, p testPartition, principal *events.Principal, tool, args string) events.State {
	call, _, err := p.PrepareCall(principal, tool, "", []byte(args), "")
	if err != nil {
		t.Fatal(err)
	}
	d, err := p.Decide(&events.Command{ID: "probe", Principal: principal, Call: call}, p.Now)
	if err != nil {
		t.Fatal(err)
	}
	last := d.Events[len(d.Events)-1]
	state, known := map[events.Kind]events.State{events.OpSettled: last.State, events.ApprovalRequested: events.AwaitingApproval, events.OpStarted: events.Started}[last.Kind]
	if !known {
		t.Fatalf("the call's last event is %+v, want it settled, awaiting approval or started", last)
	}
	return state
}

func TestDelegationNeverWidensAuthority(t *testing.T) {
	narrowedCount, allowedCount := 0, 0
	rapid.Check(t, func(t *rapid.T) {
		p := openTestPartition(t, drawConfig(t))
		chain := []*events.Principal{{
			Tenant: events.DefaultTenant, Subject: "alice", Actor: rapid.SampledFrom(actors).Draw(t, "root"), GrantID: "root",
			Scopes: strings.Fields(rapid.SampledFrom([]string{"read write", "read"}).Draw(t, "root's scopes")),
		}}
		for range 8 {
			if child, err := p.Delegate(chain[len(chain)-1], drawTerms(t, p)); err == nil {
				chain = append(chain, child)
			}
		}
		holder := rapid.SampledFrom(chain)
		for i := range rapid.IntRange(0, 2).Draw(t, "earlier calls") {
			principal := holder.Draw(t, "spender")
			call, _, _ := p.PrepareCall(principal, "pay", "", []byte(`{"id":"1","n":3,"earlier":true}`), fmt.Sprint("k", i))
			if _, err := p.ExecuteCommand(&events.Command{Principal: principal, Call: call}); err != nil {
				t.Fatal(err)
			}
		}
		if drawOrZero(t, "revoke", true) {
			_, _ = p.ExecuteCommand(&events.Command{Principal: holder.Draw(t, "revoked"), Action: &events.Action{Verb: events.Revoke}})
		}
		p.Now = p.Now.Add(drawOrZero(t, "later", time.Minute))
		for _, tool := range []string{"get", "pay", "set", "click"} {
			for _, args := range []string{`{"id":"1","n":3}`, `{"id":"1","n":9}`, `{"id":"2","n":3}`} {
				parentState := decideWithoutRecording(t, p, chain[0], tool, args)
				for depth, principal := range chain[1:] {
					childState := decideWithoutRecording(t, p, principal, tool, args)
					switch {
					case permissivenessByState[childState] > permissivenessByState[parentState]:
						t.Fatalf("%s %s is %s at depth %d, but %s for the parent grant", tool, args, childState, depth+1, parentState)
					case childState != parentState:
						narrowedCount++
					case childState == events.Started:
						allowedCount++
					}
					parentState = childState
				}
			}
		}
	})
	if narrowedCount == 0 || allowedCount == 0 {
		t.Errorf("delegates were allowed %d calls and restricted on %d, want both to be positive", allowedCount, narrowedCount)
	}
}
