package audit

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"writ/events"
	"writ/events/auditapi"
	"writ/services/decide"
	"writ/simulation/testutil"
)

func getRefusalReason(err error) events.Reason {
	if refusal, ok := errors.AsType[*events.Refusal](err); ok {
		return refusal.Code
	}
	return events.Reason(fmt.Sprint(err))
}

func TestRecordRepeatsOperationAttributes(t *testing.T) {
	f := newFixture(t)
	dana := newAgent("acme", "dana")
	helper := f.sendAction(dana, events.Action{Verb: events.Delegate, Terms: &events.GrantTerms{Actor: "clerk", Tools: []string{"refund"}}}).Response.QueryResult.Principal
	op := f.callRefund(helper, "o1", 200)
	f.approveAndAdvance(newUser("acme", "dana"), op)
	f.reportSuccess(op, emptyResult)

	got := searchAllPages(t, f.client(), operator, auditapi.Query{State: events.Committed})[0]
	state := f.decider.State.FindOp(op)
	want := auditapi.Record{
		RecordID: auditapi.RecordID{Ref: state.LastRef}, Time: state.Updated, Events: []events.Kind{events.OpSettled}, Summary: "committed",
		ID: op, Tool: "refund", PreviousState: events.Started, State: events.Committed, Decision: "allow",
		Tenant: "acme", Subject: "dana", Workload: "runtime", Actor: "clerk", Delegators: []string{"helper"}, GrantID: helper.GrantID,
		Trace: deriveTraceID("o1"), Correlation: "job-o1", IdempotencyKey: "o1", Protocol: events.ProtocolBus, IsEffect: true,
		Upstream: "shop", ContractRevision: state.Revision, ServerRevision: "shop 1.0", Fingerprint: state.Fingerprint,
		Object: decide.HashObject(f.vault, "acme", "order", "o1"), ApprovalID: op, Approvers: []string{"dana"},
		ResultClass: "ok", LatencyMillis: toMillis(state.Updated.Sub(state.Created)),
		Usage: auditapi.Usage{ToolMillis: 1.5, ArgumentBytes: 27, ResultBytes: len(emptyResult), AttemptCount: 1},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}

	history := testutil.Must(auditapi.Fetch[auditapi.OperationHistory](t.Context(), f.client(), operator,
		&auditapi.Request{Topic: auditapi.TopicExplain, Op: op, Disclose: true}))
	var summaries []string
	for _, r := range slices.Concat(history.Authority, []auditapi.Record{*history.Configuration}, history.Records) {
		summaries = append(summaries, r.Summary)
	}
	for i, phrase := range []string{
		"recorded the token of helper, acting for dana, as root grant", "helper delegated refund to clerk", "configuration loaded by olga",
		"helper > clerk (for dana) called refund; awaiting approval", "dana approved", "started, approved by dana", "committed",
	} {
		if i >= len(summaries) || !strings.HasPrefix(summaries[i], phrase) {
			t.Fatalf("summary %d: want prefix %q, got summaries %q", i, phrase, summaries)
		}
	}
	if len(history.ShownPayloads) != 1 || string(history.ShownPayloads[0].Value) != `{"order":"o1","amount":200}` {
		t.Errorf("got shown payloads %s, want only the call's arguments", history.ShownPayloads)
	}
}

func TestExplainIncludesRuleAndStandingApproval(t *testing.T) {
	f := newFixture(t)
	dana := newAgent("acme", "dana")
	denied := testutil.Must(f.client().Explain(t.Context(), operator, f.callRefund(dana, "o1", 5000)))
	if r := denied.Records[0]; r.Decision != "deny" || r.Reason != events.PolicyDenied || !strings.Contains(string(denied.Rule), "args.amount > 1000") {
		t.Errorf("got record %+v and rule %s, want a denial by the rule for huge amounts", r, denied.Rule)
	}
	f.sendAction(newUser("acme", "dana"), events.Action{Verb: events.CreateStandingApproval, StandingApproval: &events.StandingApproval{Tools: []string{"refund"}, MaxUses: 2, Expires: events.Now().Add(time.Hour)}})
	history := testutil.Must(f.client().Explain(t.Context(), operator, f.callRefund(dana, "o2", 200)))
	if len(history.Approval) != 1 || !slices.Equal(history.Records[0].Approvers, []string{"dana"}) {
		t.Errorf("got history %+v, want one standing approval by dana", history)
	}
}

func TestCompensationIsIndexedUnderOriginalOperation(t *testing.T) {
	f := newFixture(t)
	dana := newAgent("acme", "dana")
	op := f.reportSuccess(f.executeCommand(f.buildCallCommand(dana, "note", "n", `{}`)).OpID, emptyResult)
	compensation := f.buildCallCommand(dana, "unnote", "u", `{}`)
	compensation.Call.Options = &events.CallOptions{CompensatesOpID: op}
	f.reportSuccess(f.executeCommand(compensation).OpID, emptyResult)
	found := searchAllPages(t, f.client(), operator, auditapi.Query{Tool: "note", State: events.Compensated})
	if len(found) != 1 || found[0].ID != op || found[0].RelatedOpID != compensation.ID {
		t.Fatalf("got %+v, want one record of the compensated operation that refers to its compensation", found)
	}
	f.executeCommand(f.buildCallCommand(dana, "note", "n", `{}`))
	if last := testutil.Must(f.client().Search(t.Context(), operator, auditapi.Query{NewestFirst: true, Limit: 1})).Records[0]; last.State != events.Compensated || last.Decision != "replay" {
		t.Errorf("repeated call: got %+v, want state compensated and decision replay", last)
	}
}

// The log in this test has two partitions, both stored and open segments, and operations that are evicted from the index's cache.
func TestIndexWithMultipleSegments(t *testing.T) {
	f := newFixture(t)
	secondPartition := f.openPartition(1)
	slowOpID := f.callRefund(newAgent("acme", "dana"), "slow", 200)
	olderCheckpoints := f.fetchCheckpoints()
	ops := f.commitRefunds(segmentCapacity/2+evictionSlack/4, 40)
	secondPartition.commitRefunds(100, 7)
	f.fetchCheckpoints()
	testutil.Must(0, f.service.Close())
	f.service = f.openService("audit")
	f.approveAndAdvance(operator, slowOpID)
	f.reportSuccess(slowOpID, emptyResult)
	f.callRefund(newAgent("acme", "dana"), "slow", 200)
	f.sendAction(newUser("zeta", "eve"), events.Action{Verb: events.Approve, Target: slowOpID})
	allRecords := searchAllPages(t, f.client(), operator, auditapi.Query{Limit: 1000})

	t.Run("records agree with the projection", func(t *testing.T) {
		lastStateByOp := map[string]events.State{}
		for _, r := range allRecords {
			lastStateByOp[r.ID] = r.State
		}
		for _, id := range append(ops, slowOpID) {
			if lastStateByOp[id] != f.decider.State.FindOp(id).State {
				t.Fatalf("operation %s: got state %s, want %s", id, lastStateByOp[id], f.decider.State.FindOp(id).State)
			}
		}
	})
	t.Run("indexed search equals full scan", rapid.MakeCheck(func(rt *rapid.T) {
		sampleIndex := rapid.OneOf(rapid.IntRange(0, len(allRecords)-1), rapid.IntRange(len(allRecords)-6, len(allRecords)-1)).Draw(rt, "sample")
		r := allRecords[sampleIndex]
		q := auditapi.Query{NewestFirst: rapid.Bool().Draw(rt, "newest"), Limit: rapid.IntRange(10, 100).Draw(rt, "limit")}
		for _, applyFilter := range rapid.SliceOfN(rapid.SampledFrom([]func(){
			func() { q.Tenant = r.Tenant }, func() { q.Subject = r.Subject }, func() { q.Actor = r.Actor }, func() { q.Principal = r.Principal },
			func() { q.Tool = r.Tool }, func() { q.Trace = r.Trace }, func() { q.Correlation = r.Correlation }, func() { q.Op = r.ID },
			func() { q.IdempotencyKey = r.IdempotencyKey }, func() { q.Find = r.Correlation }, func() { q.OnlyApprovals = true },
			func() { q.State = r.State }, func() { q.Reason = r.Reason },
			func() { q.Object = strings.TrimPrefix(r.Object.String(), events.Hash{}.String()) },
		}), 0, 3).Draw(rt, "filters") {
			applyFilter()
		}
		if q.Op+q.Trace+q.Correlation+q.Object+q.Principal == "" {
			q.Since, q.Until = allRecords[max(0, sampleIndex-40)].Time, allRecords[min(sampleIndex+40, len(allRecords)-1)].Time
		}
		s := testutil.Must((&logSnapshot{vault: f.vault}).compileFilter(&q))
		var want, got []string
		for _, r := range allRecords {
			if s.matches(&r) {
				want = append(want, r.RecordID.String()+r.Summary)
			}
		}
		for _, r := range searchAllPages(t, f.client(), operator, q) {
			got = append(got, r.RecordID.String()+r.Summary)
		}
		if q.NewestFirst {
			slices.Reverse(got)
		}
		if !slices.Equal(got, want) {
			rt.Fatalf("query %+v: got %d records, want %d", q, len(got), len(want))
		}
	}))
	t.Run("object filter accepts TYPE:ID", func(t *testing.T) {
		if found := searchAllPages(t, f.client(), operator, auditapi.Query{Tenant: "acme", Object: "order:slow", State: events.Committed}); len(found) != 1 {
			t.Errorf("got %+v, want one record", found)
		}
	})
	t.Run("rebuilt index and export have equal checkpoints", func(t *testing.T) {
		rebuilt := testutil.Must(auditapi.Fetch[[]string](t.Context(), f.openService("other").ServeRequest, operator, &auditapi.Request{Topic: auditapi.TopicCheckpoints}))
		result := testutil.Must(f.newVerifier(olderCheckpoints...).Verify(strings.NewReader(string(f.fetchExport(operator, auditapi.Query{})))))
		if !slices.Equal(*rebuilt, f.fetchCheckpoints()) || !slices.Equal(*rebuilt, result.Checkpoints) {
			t.Errorf("checkpoints differ:\nrebuilt  %q\noriginal %q\nexport   %q", *rebuilt, f.fetchCheckpoints(), result.Checkpoints)
		}
	})
	t.Run("valid proofs pass and modified proofs fail", func(t *testing.T) {
		requests := []auditapi.Request{{OlderCheckpoint: olderCheckpoints[0]}, {OlderCheckpoint: olderCheckpoints[1]}}
		for i := 0; i < len(allRecords); i += 997 {
			requests = append(requests, auditapi.Request{RecordID: allRecords[len(allRecords)-1-i].RecordID})
		}
		trustedKeys := f.newVerifier().TrustedKeys
		for _, req := range requests {
			req.Topic = auditapi.TopicProve
			proof := testutil.Must(auditapi.Fetch[auditapi.Proof](t.Context(), f.client(), operator, &req))
			testutil.Must(0, trustedKeys.CheckProof(proof))
			for _, b := range [][]byte{proof.Path[0], proof.Leaf, proof.Data} {
				if len(b) > 0 {
					if b[0]++; trustedKeys.CheckProof(proof) == nil {
						t.Errorf("modified proof for %+v: got nil, want an error", req)
					}
					b[0]--
				}
			}
		}
	})
	t.Run("statistics count committed operations", func(t *testing.T) {
		for principal, want := range map[*events.Principal]int{operator: len(ops) + 101, newUser("zeta", "ada", events.RoleAuditor): len(ops)/2 + 50} {
			var committedCount int64
			for _, p := range testutil.Must(f.client().FetchStats(t.Context(), principal, time.Now().Add(-time.Hour), time.Minute)).Points {
				if committedCount += p.CommittedCount; p.CommittedCount > 0 && (p.P50Millis <= 0 || p.P99Millis < p.P50Millis) {
					t.Errorf("got point %+v, want 0 < p50 <= p99", p)
				}
			}
			if committedCount != int64(want) {
				t.Errorf("%s: got %d committed operations, want %d", principal.Subject, committedCount, want)
			}
		}
	})
}

func TestAuthorizationLimitsVisibleRecords(t *testing.T) {
	f := newFixture(t)
	dana, bob, zed := f.callRefund(newAgent("acme", "dana"), "a", 5), f.callRefund(newAgent("acme", "bob"), "b", 5), f.callRefund(newAgent("zeta", "dana"), "c", 5)
	auditor, otherAgent := newUser("acme", "ada", events.RoleAuditor), newAgent("acme", "dana")
	otherAgent.Actor = "other"
	for principal, want := range map[*events.Principal][]string{
		operator: {dana, bob, zed}, auditor: {dana, bob}, newUser("acme", "dana"): {dana}, newAgent("zeta", "dana"): {zed}, otherAgent: nil,
	} {
		var got []string
		for _, r := range searchAllPages(t, f.client(), principal, auditapi.Query{}) {
			if r.ID != "" {
				got = append(got, r.ID)
			}
			if len(r.Payloads) > 0 || principal != operator && r.Tenant != principal.Tenant {
				t.Errorf("principal %+v: got record %+v, want only records of its tenant, without payloads", principal, r)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("principal %+v: got operations %v, want %v", principal, got, want)
		}
		for _, op := range []string{dana, bob, zed, "missing"} {
			if _, err := f.client().Explain(t.Context(), principal, op); (err == nil) != slices.Contains(want, op) || err != nil && err.Error() != errNotFound.Error() {
				t.Errorf("Explain by %+v of %s: got %v, want success for a visible operation and errNotFound otherwise", principal, op, err)
			}
		}
	}
	delegated := &events.Principal{Tenant: "acme", Subject: "dana", Actor: "clerk", Delegated: true, Roles: auditor.Roles}
	for _, c := range []struct {
		principal *events.Principal
		req       auditapi.Request
		want      events.Reason
	}{
		{nil, auditapi.Request{Topic: auditapi.TopicRecords}, events.IdentityRequired},
		{delegated, auditapi.Request{Topic: auditapi.TopicRecords}, events.NotPermitted},
		{otherAgent, auditapi.Request{Topic: auditapi.TopicExport}, events.NotPermitted},
		{otherAgent, auditapi.Request{Topic: auditapi.TopicRecords, Subject: "bob"}, events.NotPermitted},
		{auditor, auditapi.Request{Topic: auditapi.TopicExport, Disclose: true}, events.NotPermitted},
		{auditor, auditapi.Request{Topic: auditapi.TopicExport, Tenant: "zeta"}, events.NotPermitted},
		{auditor, auditapi.Request{Topic: auditapi.TopicErase, Subject: "bob"}, events.NotPermitted},
		{auditor, auditapi.Request{Topic: auditapi.TopicReplay}, events.NotPermitted},
		{auditor, auditapi.Request{Topic: auditapi.TopicProve, RecordID: auditapi.RecordID{Ref: f.decider.State.FindOp(zed).CallRef}}, events.NotFound},
		{operator, auditapi.Request{Topic: auditapi.TopicRecords, Cursor: "99999"}, events.InvalidRequest},
		{operator, auditapi.Request{Topic: auditapi.TopicRecords, State: "done"}, events.InvalidRequest},
	} {
		if got := getRefusalReason(f.service.ServeRequest(t.Context(), c.principal, &c.req, io.Discard)); got != c.want {
			t.Errorf("principal %+v, request %+v: got %s, want %s", c.principal, c.req, got, c.want)
		}
	}
	f.sendAction(auditor, events.Action{Verb: events.Revoke})
	if _, err := f.client().Search(t.Context(), auditor, auditapi.Query{}); getRefusalReason(err) != events.GrantInvalid {
		t.Errorf("revoked auditor: got %v, want grant_invalid", err)
	}
}
