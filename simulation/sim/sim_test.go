package sim_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"slices"
	"strconv"
	"strings"
	"testing"

	"writ/simulation/sim"
)

const fixedSeedCount = 1500

// notSimulated lists what is tested only with real processes: the simulator assigns tenants to partitions by a fixed rule, and
// never restores a backup.
var notSimulated = []string{
	"event placed", "event partitions_added", "event mirrored", "event restored", "reason restored",
	"reason tool_unavailable",                                                                           // It requires a contract that cannot be enforced.
	"event admin_act", "event refusals_counted", "event legal_hold_placed", "event legal_hold_released", // The workload sends none of these commands.
	"event keys_revoked", "reason login_required", "reason account_changed", // They require a keyring file, or an upstream's issuer.
	"event original_read", "event host_connected", // The workload sends neither command.
}

// requiredScenarios must occur in the fixed seeds, or some checkers would pass vacuously.
var requiredScenarios = []string{
	"store pebble", "fault append conflict", "fault ambiguous append", "fault failed append", "fault tampering", "fault deleted projection",
	"fault resent to a deduplicating tool", "fault echoed credential",
	"start over an unknown outcome", "start as edited", "start under a standing approval", "start under a plan's approval",
	"start with two approvers", "start two delegations down", "start on a handle", "start approved over a quota", "start after its token expired",
	"deferral of a lookup", "start of a deferred call", "start of a deferred step", "start again after an unknown outcome",
	"run call answered by an unseen effect",
}

// parseDeclaredNames returns the states, reasons and event kinds declared in the source of package events, so that a new one is
// covered automatically.
func parseDeclaredNames(t *testing.T) (names []string) {
	for _, path := range []string{"op.go", "reason.go", "event.go"} {
		file, err := parser.ParseFile(token.NewFileSet(), "../../events/"+path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			spec, ok := node.(*ast.ValueSpec)
			if !ok || len(spec.Values) != 1 {
				continue
			}
			kind, isNamedType := spec.Type.(*ast.Ident)
			if literal, ok := spec.Values[0].(*ast.BasicLit); ok && isNamedType {
				value, _ := strconv.Unquote(literal.Value)
				names = append(names, strings.Replace(strings.ToLower(kind.Name), "kind", "event", 1)+" "+value)
			}
		}
	}
	if len(names) < 80 {
		t.Fatalf("got %d declared states, reasons and event kinds, want at least 80", len(names))
	}
	return names
}

func TestFixedSeedsPassAndCoverAllEvents(t *testing.T) {
	coverage := map[string]int{}
	for seed := uint64(1); seed <= fixedSeedCount; seed++ {
		if err := sim.Run(seed, sim.Options{Coverage: coverage}); err != nil {
			t.Fatal(err)
		}
	}
	for _, name := range append(parseDeclaredNames(t), requiredScenarios...) {
		if coverage[name] == 0 && !slices.Contains(notSimulated, name) {
			t.Errorf("got no seed that covers %q, want at least one", name)
		}
	}
}

func TestRareScenarioSeedsPass(t *testing.T) {
	for scenario, seed := range map[string]uint64{
		"an agent with an obsolete undelivered outcome repeats another agent's undelivered effect": 12332,
		"an issuer is removed and restored while a handle is being closed":                         60685,
		"a late report shows that a resolved effect never ran, while its compensation is queued":   15050,
		"approval is requested while the clock is ahead, for an operation accepted earlier":        16308,
		"an upstream is renamed while a call waits, and then renamed back":                         45955,
		"the same, after the call has committed":                                                   46568,
		"a rule's approver resolves a call that a standing approval started":                       70078,
	} {
		if err := sim.Run(seed, sim.Options{}); err != nil {
			t.Errorf("%s: %v", scenario, err)
		}
	}
}

func TestRunIsDeterministic(t *testing.T) {
	for seed := uint64(1); seed <= 40; seed++ {
		var firstTrace, secondTrace strings.Builder
		firstErr := sim.Run(seed, sim.Options{Trace: &firstTrace})
		secondErr := sim.Run(seed, sim.Options{Trace: &secondTrace})
		if firstErr != nil || secondErr != nil || firstTrace.Len() == 0 || firstTrace.String() != secondTrace.String() {
			t.Fatalf("seed %d: got errors %v and %v or differing traces, want identical non-empty traces", seed, firstErr, secondErr)
		}
	}
}
