package e2e

import (
	"fmt"
	"net/url"
	"testing"

	"pgregory.net/rapid"

	"writ/events"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/ledger"
)

// The rules exempt one actor name and one purpose, both of which a delegator can choose freely. That must not widen a delegated
// token.
func TestDelegatedTokenNeverExceedsAncestor(t *testing.T) {
	t.Parallel()
	w := harness.Start(t, "upstreams: {bank: {url: "+ledger.Start(t).URL+`, tools: {
    get: {object: {type: record, id: args.id}}, find: {scope: b}}}}
rules:
  - {tools: [echo], when: 'args.n > 7 && actor != "trusted"', then: deny}
  - {tools: [get], when: 'args.id == "y" && purpose != "audit"', then: deny}`)
	roots := []string{w.MintAgentToken("alice", "trusted", "--scope", "a", "--scope", "b"), w.MintAgentToken("bob", "plain", "--scope", "a")}
	limits := map[string][]string{
		"tools": {"get", "echo", "get,echo", "find,get", "*", "e*"}, "scope": {"a", "b", "a b"}, "object": {"record:x", "record:y"},
		"when": {"args.n < 5", "args.n >= 3", "true", "args.missing == 1"}, "purpose": {"audit", "support"},
	}
	var allowed, narrowed int
	rapid.Check(t, func(rt *rapid.T) {
		chain := []string{roots[rapid.IntRange(0, 1).Draw(rt, "root")]}
		for range rapid.IntRange(1, 4).Draw(rt, "depth") {
			form := url.Values{"actor": {rapid.SampledFrom([]string{"trusted", "plain"}).Draw(rt, "actor")}}
			for _, name := range rapid.SliceOfN(rapid.SampledFrom([]string{"tools", "scope", "object", "when", "purpose"}), 0, 2).Draw(rt, "limits") {
				form.Set(name, rapid.SampledFrom(limits[name]).Draw(rt, name))
			}
			if r := exchangeToken(w, chain[len(chain)-1], form.Encode()); r.Status == 200 {
				chain = append(chain, harness.DecodeJSON[events.Token](t, r.Body).AccessToken)
			} else if parseReasonOrState(t, r.Body) != "insufficient_scope" {
				rt.Fatal(r)
			}
		}
		for range 3 {
			tool := rapid.SampledFrom([]string{"get", "echo", "find"}).Draw(rt, "tool")
			args := fmt.Sprintf(`{"id":%q,"n":%d}`, rapid.SampledFrom([]string{"x", "y"}).Draw(rt, "id"), rapid.SampledFrom([]int{0, 4, 9}).Draw(rt, "n"))
			parentAllowed := true
			for depth, token := range chain {
				committed := w.CallTool(token, tool, args).State == events.Committed
				switch {
				case committed && !parentAllowed:
					rt.Fatalf("%s %s runs at depth %d, and is refused above it", tool, args, depth)
				case committed && depth > 0:
					allowed++
				case parentAllowed && depth > 0:
					narrowed++
				}
				parentAllowed = committed
			}
		}
	})
	if allowed == 0 || narrowed == 0 {
		t.Errorf("%d delegated calls were allowed and %d were narrowed, want both above 0", allowed, narrowed)
	}
}
