package audit

import (
	"slices"
	"strings"

	"writ/events"
	"writ/events/auditapi"
)

// compiledFilter is a validated auditapi.Filter with its index conditions. A record matches if it has the exact values of Filter,
// and satisfies every predicate.
type compiledFilter struct {
	auditapi.Filter
	predicates []predicate
	conditions []condition
	termSets   []termSet
}

type predicate func(*auditapi.Record) bool

// alternatives is a disjunction: a record matches if it satisfies one of predicates, and it then has one of terms.
type alternatives struct {
	predicates []predicate
	terms      termSet
}

// textField is an attribute that records have in plaintext.
type textField struct {
	field   indexField
	matches func(r *auditapi.Record, value string) bool
}

var (
	opField          = textField{fieldID, matchesOp}
	traceField       = textField{fieldTrace, func(r *auditapi.Record, value string) bool { return r.Trace == value }}
	correlationField = textField{fieldCorrelation, func(r *auditapi.Record, value string) bool { return r.Correlation == value }}
	keyField         = textField{fieldKey, func(r *auditapi.Record, value string) bool { return r.IdempotencyKey == value }}
	senderField      = textField{fieldSender, matchesSender}
	subjectField     = textField{fieldSubject, func(r *auditapi.Record, value string) bool { return r.Subject == value }}
	actorField       = textField{fieldActor, func(r *auditapi.Record, value string) bool { return r.Actor == value }}
	toolField        = textField{fieldTool, func(r *auditapi.Record, value string) bool { return r.Tool == value }}
	eventField       = textField{fieldEvent, matchesAdminEvent}
)

func matchesOp(r *auditapi.Record, id string) bool {
	return r.ID == id || r.ID == "" && r.RelatedOpID == id
}

// matchesSender reports whether name sent r's command, or r uses or voids an approval that name gave earlier.
func matchesSender(r *auditapi.Record, name string) bool {
	return r.Principal == name || r.UsesPriorApproval() && slices.Contains(r.Approvers, name) ||
		slices.Contains(r.Events, events.VoteVoided) && slices.Contains(r.VoidApprovers, name)
}

// matchesAdminEvent reports whether r concerns no operation, and has an event or an administrative act of that kind.
func matchesAdminEvent(r *auditapi.Record, kind string) bool {
	return r.ID == "" && string(r.Events[0]) == kind || r.AdminAct != nil && string(r.AdminAct.Kind) == kind
}

// hashedField is an attribute that records have as a keyed hash.
type hashedField struct {
	field     indexField
	getHash   func(*auditapi.Record) events.Hash
	addHashes func(l *logSnapshot, hashes hashSet, tenant, value string) error
}

var (
	objectField = hashedField{fieldObject, func(r *auditapi.Record) events.Hash { return omitIfAttached(r, r.Object) }, (*logSnapshot).addObjectHashes}
	onceField   = hashedField{fieldOnce, func(r *auditapi.Record) events.Hash { return omitIfAttached(r, r.OnceKey) }, (*logSnapshot).addOnceHashes}
	runField    = hashedField{fieldRun, func(r *auditapi.Record) events.Hash { return r.RunHash }, (*logSnapshot).addRunHashes}
)

// omitIfAttached returns the zero hash for a repeated call, which is indexed from its own record only, and otherwise h.
func omitIfAttached(r *auditapi.Record, h events.Hash) events.Hash {
	if r.Events[0] == events.CallAttached {
		return events.Hash{}
	}
	return h
}

func (a *alternatives) addText(f textField, values []string) {
	for _, value := range values {
		a.terms.add(f.field, hashTerm(value))
		a.predicates = append(a.predicates, func(r *auditapi.Record) bool { return f.matches(r, value) })
	}
}

func (a *alternatives) addHashed(l *logSnapshot, f hashedField, tenant string, values []string) (hashSet, error) {
	hashes, err := resolveHashes(tenant, values, func(hashes hashSet, tenant, value string) error { return f.addHashes(l, hashes, tenant, value) })
	for h := range hashes {
		a.terms.add(f.field, toHashTerm(h))
	}
	a.predicates = append(a.predicates, func(r *auditapi.Record) bool { return hashes.contains(f.getHash(r)) })
	return hashes, err
}

// require restricts f to the records that match a.
func (f *compiledFilter) require(a *alternatives) {
	f.termSets = append(f.termSets, a.terms)
	f.predicates = append(f.predicates, func(r *auditapi.Record) bool {
		return slices.ContainsFunc(a.predicates, func(matches predicate) bool { return matches(r) })
	})
}

func newAlternatives() *alternatives { return &alternatives{terms: termSet{}} }

// listSpellings returns value and, if it differs and is not empty, value without its surrounding whitespace.
func listSpellings(value string) []string {
	if trimmed := strings.TrimSpace(value); trimmed != value && trimmed != "" {
		return []string{value, trimmed}
	}
	return []string{value}
}

var knownStates = []events.State{
	events.Pending, events.AwaitingApproval, events.NotStarted, events.Started, events.Committed,
	events.Failed, events.ResponseLost, events.OutcomeUnknown, events.Compensated,
}

// compileFilter compiles q's filter. Tenant must be exact, as authorizeRequest leaves it.
func (l *logSnapshot) compileFilter(q *auditapi.Query) (*compiledFilter, error) {
	f := &compiledFilter{
		Since: q.Since, Until: q.Until, Tenant: q.Tenant, Subject: q.RequiredSubject, Actor: q.RequiredActor,
		State: events.State(strings.TrimSpace(string(q.State))), Reason: events.Reason(strings.TrimSpace(string(q.Reason))),
	}
	if f.State != "" && !slices.Contains(knownStates, f.State) {
		return nil, newInvalidRequest("there is no state %q: expected one of %v", f.State, knownStates)
	}
	if f.Reason != "" && !slices.Contains(events.Reasons, f.Reason) {
		return nil, newInvalidRequest("there is no reason %q: expected one of %v", f.Reason, events.Reasons)
	}
	// The most selective conditions come first.
	if err := l.requireHashedValues(f, &q.Filter); err != nil {
		return nil, err
	}
	for _, text := range []struct {
		field textField
		value string
	}{
		{opField, q.Op}, {keyField, q.IdempotencyKey}, {traceField, extractTraceID(strings.TrimSpace(q.Trace))}, {correlationField, q.Correlation},
		{eventField, q.Event}, {senderField, q.Principal}, {subjectField, q.Subject}, {actorField, q.Actor}, {toolField, q.Tool},
	} {
		if text.value != "" {
			a := newAlternatives()
			a.addText(text.field, listSpellings(text.value))
			f.require(a)
		}
	}
	f.conditions = slices.DeleteFunc([]condition{
		{field: fieldReason, term: hashTerm(f.Reason)}, {field: fieldState, term: hashTerm(f.State)}, {field: fieldTenant, term: hashTerm(f.Tenant)},
	}, func(c condition) bool { return c.term == 0 })
	if q.OnlyApprovals {
		f.conditions = append(f.conditions, condition{field: fieldEvent, term: approvalTerm})
		f.predicates = append(f.predicates, (*auditapi.Record).ConcernsApproval)
	}
	return f, nil
}

// requireHashedValues adds to f the conditions of q that need keyed hashes.
func (l *logSnapshot) requireHashedValues(f *compiledFilter, q *auditapi.Filter) error {
	for _, hashed := range []struct {
		field       hashedField
		name, value string
	}{{objectField, "object", q.Object}, {onceField, "once", q.Once}, {runField, "run", q.Run}} {
		if hashed.value == "" {
			continue
		}
		a := newAlternatives()
		hashes, err := a.addHashed(l, hashed.field, q.Tenant, listSpellings(hashed.value))
		if err != nil {
			return err
		}
		if hashes.isUnresolved() {
			return newInvalidRequest("this export does not disclose the tenant's hash key, so the %s value cannot be resolved: give the hash that a record shows", hashed.name)
		}
		f.require(a)
	}
	if q.Find == "" {
		return nil
	}
	a, values := newAlternatives(), listSpellings(q.Find)
	for _, field := range []textField{opField, keyField, correlationField, traceField} {
		a.addText(field, values)
	}
	for _, field := range []hashedField{objectField, onceField, runField} {
		if hashes, err := a.addHashed(l, field, q.Tenant, values); err != nil {
			return err
		} else if hashes.isUnresolved() {
			return newInvalidRequest("this export does not disclose the tenant's hash key, so find cannot search objects, once keys and runs: use the filter for one field")
		}
	}
	f.require(a)
	return nil
}

func isUnsetOrEqual[T comparable](want, got T) bool {
	var unset T
	return want == unset || want == got
}

func (f *compiledFilter) matches(r *auditapi.Record) bool {
	return isUnsetOrEqual(f.Tenant, r.Tenant) && isUnsetOrEqual(f.Subject, r.Subject) && isUnsetOrEqual(f.Actor, r.Actor) &&
		(f.Op == "" || matchesOp(r, f.Op)) &&
		(f.State == "" || f.State == r.State && r.State != r.PreviousState) &&
		(f.Reason == "" || f.Reason == r.Reason && (r.ID == "" || r.State != r.PreviousState)) &&
		r.Time >= f.Since && (f.Until == 0 || r.Time <= f.Until) &&
		!slices.ContainsFunc(f.predicates, func(matches predicate) bool { return !matches(r) })
}

// narrowRange narrows the position range [from, to) to the entries that may contain records between Since and Until.
func (f *compiledFilter) narrowRange(v *partitionView, from, to int64) (int64, int64, error) {
	if f.Since != 0 {
		first, _, err := v.findEntryByTime(f.Since)
		if err != nil {
			return 0, 0, err
		}
		from = max(from, first)
	}
	if f.Until != 0 {
		_, end, err := v.findEntryByTime(f.Until + 1)
		if v.openSegment.Times.mayReturnTo(f.Until, end-1) {
			return from, to, err
		}
		return from, min(to, end), err
	}
	return from, to, nil
}
