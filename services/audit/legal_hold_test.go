package audit

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"

	"writ/events"
	"writ/events/auditapi"
	"writ/simulation/testutil"
)

func (w *testWriter) sendSystemCommand(system events.System) error {
	if refusal := w.executeCommand(&events.Command{System: &system}).Response.Refusal; refusal != nil {
		return refusal
	}
	return nil
}

// fixtureHolds is the LegalHoldStore of a fixture.
type fixtureHolds struct{ *fixture }

func (f fixtureHolds) ListLegalHolds(context.Context) (*events.LegalHolds, error) {
	return f.executeCommand(&events.Command{Query: &events.Query{Topic: events.TopicLegalHolds}}).Response.QueryResult.LegalHolds, nil
}

func (f fixtureHolds) PlaceLegalHold(_ context.Context, hold events.LegalHold) error {
	return f.sendSystemCommand(events.System{PlaceLegalHold: &hold})
}

func (f fixtureHolds) ReleaseLegalHold(_ context.Context, hold events.LegalHold) error {
	return f.sendSystemCommand(events.System{ReleaseLegalHold: &hold})
}

// racingHolds places hold just after each listing, which is the latest time at which the audit service can miss it.
type racingHolds struct {
	fixtureHolds
	hold events.LegalHold
}

func (r racingHolds) ListLegalHolds(ctx context.Context) (*events.LegalHolds, error) {
	holds, err := r.fixtureHolds.ListLegalHolds(ctx)
	return holds, errors.Join(err, r.PlaceLegalHold(ctx, r.hold))
}

func newFormat2Fixture(t *testing.T) *fixture {
	f := newFixture(t)
	f.bus.DataDir().SetFormat(events.Format2)
	testutil.Must(0, f.sendSystemCommand(events.System{Format: events.Format2}))
	f.service.opts.Retention = fixedRetention{f, day}
	return f
}

func (f *fixture) sendRequest(topic auditapi.Topic, tenant, subject, matter string) error {
	return f.service.ServeRequest(f.Context(), operator, &auditapi.Request{Topic: topic, Tenant: tenant, Subject: subject, Matter: matter}, io.Discard)
}

func (f *fixture) commitRefund(tenant, subject string) string {
	return f.reportSuccess(f.callRefund(newAgent(tenant, subject), events.NewID(), 5), emptyResult)
}

func (f *fixture) sweepAfterRetention() error {
	return f.service.sweepExpired(f.Context(), events.Now().Add(10*day), true)
}

func TestRetentionKeepsHeldPayloads(t *testing.T) {
	f := newFormat2Fixture(t)
	opIDs := map[string]string{"acme/dana": f.commitRefund("acme", "dana"), "acme/bob": f.commitRefund("acme", "bob"), "zeta/dana": f.commitRefund("zeta", "dana")}
	requireReadable := func(expected string) {
		t.Helper()
		testutil.Must(0, f.sweepAfterRetention())
		for owner, opID := range opIDs {
			if f.isErased(opID) == strings.Contains(expected, owner) {
				t.Fatalf("%s: got erased = %t, want only %q to be readable", owner, f.isErased(opID), expected)
			}
		}
	}
	testutil.Must(0, f.sendRequest(auditapi.TopicPlaceHold, "acme", "dana", "first"))
	testutil.Must(0, f.sendRequest(auditapi.TopicPlaceHold, "acme", "dana", "second"))
	testutil.Must(0, f.sendRequest(auditapi.TopicPlaceHold, "zeta", "", "first"))
	requireReadable("acme/dana zeta/dana")

	opIDs["zeta/eve"] = f.commitRefund("zeta", "eve")
	testutil.Must(0, f.sendRequest(auditapi.TopicReleaseHold, "acme", "dana", "first"))
	requireReadable("acme/dana zeta/dana zeta/eve")

	testutil.Must(0, f.sendRequest(auditapi.TopicReleaseHold, "zeta", "", "first"))
	requireReadable("acme/dana")
}

func TestHoldThatRacesWithErasureKeepsPayloads(t *testing.T) {
	for name, erase := range map[string]func(*fixture) error{
		"retention": (*fixture).sweepAfterRetention,
		"subject":   func(f *fixture) error { return f.sendRequest(auditapi.TopicErase, "acme", "dana", "") },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFormat2Fixture(t)
			opID := f.commitRefund("acme", "dana")
			f.service.opts.LegalHolds = racingHolds{fixtureHolds{f}, events.LegalHold{Tenant: "acme", Matter: "case"}}
			if err := erase(f); getRefusalReason(err) != events.InvalidState || f.isErased(opID) {
				t.Errorf("got %v and erased = %t, want invalid_state and readable payloads", err, f.isErased(opID))
			}
		})
	}
}

func TestLegalHoldRequiresFormat2(t *testing.T) {
	if err := newFixture(t).sendRequest(auditapi.TopicPlaceHold, "acme", "", "case"); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v, want a refusal that names format 2", err)
	}
}
