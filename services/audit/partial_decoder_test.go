package audit

import (
	"reflect"
	"testing"

	"pgregory.net/rapid"

	"writ/events"
	"writ/events/codec"
	"writ/simulation/testutil"
)

// extractIndexedFields returns every value that the index reads from a partially decoded record.
func extractIndexedFields(r *events.Record) (values []any) {
	values = append(values, r.Tenant, r.Time, getSender(r), extractCallTerms(&r.Command))
	for i := range r.Events {
		e := &r.Events[i]
		state, reason, isTransition := getTransition(e)
		values = append(values, e.Kind, e.OpID, e.Upstream, e.KindSpecificID, e.KindSpecificFlag, state, reason, isTransition)
		if e.Claim != nil {
			values = append(values, e.Claim.Object, e.Claim.OnceKey)
		}
	}
	return values
}

func TestPartialDecoderMatchesFullDecode(t *testing.T) {
	var decoder partialDecoder
	kinds := []events.Kind{events.CallAccepted, events.WorkAssigned, events.OpApproved, events.OpStarted, events.OpSettled}
	// Call.ParsedArgs is not encoded, and rapid cannot generate an interface.
	records := rapid.MakeCustom[events.Record](rapid.MakeConfig{Types: map[reflect.Type]*rapid.Generator[any]{reflect.TypeFor[any](): rapid.Just[any](0)}})
	rapid.Check(t, func(t *rapid.T) {
		r := records.Draw(t, "record")
		if rapid.Bool().Draw(t, "usual") {
			r.Command.Action, r.Command.System, r.Command.Query, r.Events = nil, nil, nil, r.Events[:min(len(r.Events), 3)]
			if call := r.Command.Call; call != nil && call.Options != nil && rapid.Bool().Draw(t, "plain") {
				call.Options.OriginalCaller, call.Options.CompensatesOpID = nil, ""
			}
		}
		for i := range r.Events {
			e := &r.Events[i]
			if e.OpID += "op"; e.Work != nil {
				e.Kind, e.Work.Job = rapid.SampledFrom(kinds).Draw(t, "kind"), e.Work.Job%3
			}
		}
		if got := extractIndexedFields(testutil.Must(decoder.decode(codec.Encode(&r)))); !reflect.DeepEqual(got, extractIndexedFields(&r)) {
			t.Fatalf("partial decoding: got %v, want %v", got, extractIndexedFields(&r))
		}
	})
}

func TestPartialDecoderHandlesCommonRecords(t *testing.T) {
	f := newFixture(t)
	f.callRefund(newAgent("acme", "dana"), "first", 5)
	op := f.decider.State.FindOp(f.reportSuccess(f.callRefund(newAgent("acme", "dana"), "second", 5), emptyResult))
	var decoder partialDecoder
	for _, ref := range []events.Ref{op.CallRef, op.LastRef} {
		if testutil.Must(decoder.decode(codec.Encode(f.recordsByRef[ref]))); decoder.needsFullDecode {
			t.Errorf("record %s needed a full decode, want a partial decode", ref)
		}
	}
}
