// Package mutations tests the simulator's checkers. It injects a bug into the product through a build overlay, and expects the
// matching checker to report a violation.
package mutations

import (
	"encoding/json/v2"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"writ/simulation/sim"
	"writ/simulation/testutil"
)

var mutate = flag.Bool("mutate", false, "build and run the simulator with each mutation")

// mutation replaces the only occurrence of from in file with to.
type mutation struct {
	checker        sim.Checker
	name           string
	file, from, to string
}

var mutations = []mutation{
	{sim.NoRecordNoEffect, "responses are sent before their records are durable", "services/policy/core.go",
		"b := c.pendingBatches[len(c.pendingBatches)-1]\n", "b := new(Batch)\n\tc.pendingBatches = slices.Insert(c.pendingBatches, 0, b)\n"},
	{sim.AtMostOnce, "an effect that may have been received is resent", "services/decide/advance.go",
		"if !mayHaveRun || d.tools.FindMethod(op.Upstream, op.Tool) != nil {", "if true {"},
	{sim.AtMostOnce, "a call that may have been sent returns to waiting", "services/decide/outcome.go",
		"case r.Outcome == events.NotSent && !mayHaveRun && d.deferOp(", "case d.deferOp("},
	{sim.AuthorityAttenuation, "a delegator's ttl does not end a waiting call", "services/decide/token_expiry.go",
		"|| index+1 < len(chain) && chain[index].Expires != chain[index+1].Expires {", "{"},
	{sim.Liveness, "an approved call does not wait for its server", "services/decide/deferral.go",
		"if d.now >= deadline {", "if true {"},
	{sim.AtMostOnce, "once keys are not stored", "projections/budget.go",
		"a.opIDsByOnceKey.put(formatHashKey(details.OnceKey), &op.ID)", "_ = details"},
	{sim.NoGuessedOutcome, "a negative reconciliation settles before the executor has stopped", "services/decide/reconcile.go",
		"case settlesAt == 0:", "case settlesAt == 0:\n\t\t\te.State = events.NotStarted"},
	{sim.ApprovalBinding, "an approval stays valid after its object changes", "services/decide/approval.go",
		"case ownApproval.DisplayedFactsHash == request.DisplayedFactsHash:", "case true:"},
	{sim.ApprovalBinding, "the uses of a standing approval are not counted", "projections/lifecycle.go",
		"[i].UseCount += delta", "[i].UseCount += 0"},
	{sim.AuthorityAttenuation, "ancestor grants are not checked", "projections/read.go",
		"chain = append(chain, g)\n", "return append(chain, g)\n"},
	{sim.TrustedRecords, "an object's owner is taken from the arguments", "services/decide/object.go",
		"!evaluatesTo(object.Owner, c.principal.Subject) ||", `c.vars.Args.FindField("owner") == nil ||`},
	{sim.StateMatchesLog, "a grant's change is not saved", "projections/budget.go",
		"update(a.getOriginForUpdate(g.ID))", "update(g)"},
	{sim.RunRule, "an unseen effect does not block a reworded call", "services/decide/run.go",
		"c.unseenOpIDs = unseenOpIDs; unseenOpIDs != nil {", "c.unseenOpIDs = unseenOpIDs; false {"},
	{sim.RunRule, "an unseen effect answers every identical call of a turn", "projections/runs.go",
		"!slices.Contains(opIDs, op.ID) {", "false {"},
	{sim.TamperDetection, "the hash chain is not checked", "events/logentry/entry.go",
		"case e.PrevHash != head.Hash:", "case false:"},
	{sim.TenantIsolation, "subjects are compared without their tenant", "services/decide/fetch.go",
		"case principal.Tenant != op.Tenant || principal.HasRole(events.RoleAuditor):", "case principal.HasRole(events.RoleAuditor):"},
	{sim.NoCredentialLeak, "credentials in error messages are not redacted", "services/executor/contentfilter/filter.go",
		"FilterMessage(raw []byte, callCredentials ...string) []byte {", "FilterMessage(raw []byte, callCredentials ...string) []byte {\n\tif raw != nil {\n\t\treturn raw\n\t}"},
	{sim.NoCredentialLeak, "a rule's evaluation error is recorded with the arguments", "services/decide/start.go",
		`so the call is denied", verdict.Rule)`, `so the call is denied: %s", verdict.Rule, c.vars.Args.JSON())`},
	{sim.HandoverChecked, "an approved result is returned to any agent of its subject", "services/decide/handover.go",
		"c.tool != nil && isOtherAgent {", "false {"},
	{sim.HandoverChecked, "a pause does not withhold a recorded result", "services/decide/handover.go",
		"findFirstRefusal(c.checkAccess, c.checkPauses)", "c.checkAccess()"},
	{sim.AtMostOnce, "an undelivered outcome is ignored", "services/decide/repeat_guard.go",
		"c.findByFingerprint(findUndelivered); preferred != nil {", "c.findByFingerprint(findUndelivered); preferred != nil && !preferred.IsEffect {"},
	{sim.ProtectionsPreserved, "a reload that orphans a protection is accepted", "services/decide/protections.go",
		"if len(check.losses) == 0 {", "if true {"},
	{sim.ProtectionsPreserved, "a fingerprint depends on the server's address", "services/decide/fingerprint.go",
		"tool.Identity.FingerprintScopes[0], tool.Method", "catalog.HashScope{Upstream: tool.Upstream, Address: tool.UpstreamPolicy.Address, Tool: tool.OriginalName}, tool.Method"},
	{sim.ProtectionsPreserved, "a file without a retention resets it to the default", "services/decide/configuration.go",
		"max(recorded.Retention(), config.DefaultRetention)", "config.DefaultRetention"},
	{sim.ApprovalBinding, "a standing approval applies to another server", "services/decide/standing_approval.go",
		"if !c.isBoundTo(&s) {", "if false {"},
	{sim.QuotasEnforced, "a charge is not added to the total of its key", "projections/quota_account.go",
		"account.Total = s.addAmounts(account.Total, node.Amount, false)", "_ = account"},
	{sim.QuotasEnforced, "a call that had no effect stays charged", "projections/quota_ledger.go",
		"s.SetQuotaChargesHeld(op.CallRef, details.Quotas, details.QuotaChargeIndexes, isHeld)", "_ = isHeld"},
	{sim.RecordsInTenant, "the operator's refusal is recorded in the operator's tenant", "services/decide/action.go",
		"action.Target != \"\" && targetTenant != d.Tenant", "false"},
	{sim.DeterministicReplay, "a record's time differs from the decision's", "services/policy/core.go",
		"d.BuildRecord(cmd, now)", "d.BuildRecord(cmd, now+1)"},
	{sim.Liveness, "deadlines are never checked", "services/policy/scheduler.go",
		"if c.earliestDueAt <= now || isFullScan && c.hasOverdueOps {", "if false {"},
}

// apply returns the mutated content of m.file.
func (m mutation) apply(t *testing.T) string {
	text := string(testutil.Must(os.ReadFile(testutil.ResolvePath(m.file))))
	if n := strings.Count(text, m.from); n != 1 {
		t.Fatalf("%s contains %q %d times, want 1: update the mutation %q", m.file, m.from, n, m.name)
	}
	return strings.Replace(text, m.from, m.to, 1)
}

func TestEveryCheckerHasApplicableMutation(t *testing.T) {
	for _, checker := range sim.Checkers {
		if !slices.ContainsFunc(mutations, func(m mutation) bool { return m.checker == checker }) {
			t.Errorf("the checker %s has no mutation", checker)
		}
	}
	for _, m := range mutations {
		m.apply(t)
	}
}

func TestCheckersCatchMutations(t *testing.T) {
	if !*mutate {
		t.Skip("this test builds the simulator once for each mutation: run make mutations")
	}
	for _, m := range mutations {
		t.Run(string(m.checker)+"/"+m.name, func(t *testing.T) {
			t.Parallel() // Compiling one mutant uses little more than one core.
			dir := t.TempDir()
			mutant, overlay := filepath.Join(dir, "mutant.go"), filepath.Join(dir, "overlay.json")
			replace := map[string]map[string]string{"Replace": {testutil.ResolvePath(m.file): mutant}}
			testutil.RequireNoError(t, os.WriteFile(mutant, []byte(m.apply(t)), 0o600))
			testutil.RequireNoError(t, os.WriteFile(overlay, testutil.Must(json.Marshal(replace)), 0o600))

			run := exec.CommandContext(t.Context(), "go", "run", "-overlay", overlay, "./simulation/cmd/sim", "-only", string(m.checker), "-seeds", "2000")
			run.Dir = testutil.ResolvePath()
			out, err := run.CombinedOutput()
			first, _, _ := strings.Cut(string(out), "\n")
			if err == nil || !strings.Contains(first, " breaks "+string(m.checker)+": ") || strings.Contains(first, "panic") {
				t.Fatalf("the checker reported no violation (%v):\n%s", err, out)
			}
			t.Logf("%.160s", first)
		})
	}
}
