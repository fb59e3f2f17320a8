package audit

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"

	"writ/events"
	"writ/events/auditapi"
	"writ/services/config"
)

// maxHistoryRecords limits the records in an operation history, because retries can add any number. Records that settle the
// operation are always included.
const maxHistoryRecords = 500

var errNotFound = &events.Refusal{Code: events.NotFound, Detail: "the log has no such record, or this token may not read it"}

func (l *logSnapshot) buildOpHistory(q *auditapi.Query) (*auditapi.OperationHistory, error) {
	if q.Op == "" {
		return nil, newInvalidRequest("explain requires an operation ID")
	}
	s := &compiledFilter{Tenant: q.Tenant, Subject: q.Subject, Actor: q.Actor, Op: q.Op}
	// Otherwise each disclosed history would lengthen the next one.
	s.predicates = []predicate{func(r *auditapi.Record) bool { return r.AdminAct == nil }}
	for _, v := range l.views {
		op, err := v.loadOperation(q.Op, v.countRecords())
		if err != nil {
			return nil, err
		}
		if op.callRecord == nil {
			continue
		}
		if op.Tenant, op.Time = op.callRecord.Tenant, op.callRecord.Time; s.matches(&op.Record) {
			b := &historyBuilder{logSnapshot: l, view: v, op: op, disclose: q.Disclose}
			return b.build(s)
		}
	}
	return nil, errNotFound
}

// historyBuilder assembles the history of one operation.
type historyBuilder struct {
	*logSnapshot
	view     *partitionView
	op       *opState
	disclose bool
	result   auditapi.OperationHistory
}

func (b *historyBuilder) build(filter *compiledFilter) (*auditapi.OperationHistory, error) {
	for r, err := range b.view.findRecords([]condition{{field: fieldID, term: hashTerm(b.op.ID)}}, b.op.callRecord.position, b.view.countRecords(), false) {
		if err != nil {
			return nil, err
		}
		if len(b.result.Records) >= maxHistoryRecords && !slices.ContainsFunc(r.Events, func(e events.Event) bool { return e.Kind == events.OpSettled }) {
			b.result.OmittedCount++
		} else if err := b.appendRecords(&b.result.Records, r, filter.matches); err != nil {
			return nil, err
		}
	}
	for _, addSection := range []func() error{b.addAuthority, b.addConfiguration, b.addApproval} {
		if err := addSection(); err != nil {
			return nil, err
		}
	}
	return &b.result, nil
}

// appendRecords appends the matching audit records for r to dst. It discloses payloads only for the operation's own records,
// because the records of its grants and approvals contain other subjects' data.
func (b *historyBuilder) appendRecords(dst *[]auditapi.Record, r *storedRecord, match func(*auditapi.Record) bool) error {
	found, err := b.describeMatching(b.view, r, match, b.disclose && dst == &b.result.Records, "")
	*dst = append(*dst, found...)
	return err
}

func (b *historyBuilder) addAuthority() error {
	var chain []*storedRecord
	seen := map[string]bool{"": true}
	for id := b.op.GrantID; !seen[id]; {
		seen[id] = true
		records, grant, err := b.view.findGrant(id)
		if err != nil {
			return err
		}
		if chain = append(chain, records...); grant != nil {
			id = grant.ParentID
		}
	}
	slices.SortFunc(chain, func(a, b *storedRecord) int { return cmp.Compare(a.position, b.position) })
	for _, r := range slices.CompactFunc(chain, func(a, b *storedRecord) bool { return a.position == b.position }) {
		if err := b.appendRecords(&b.result.Authority, r, func(record *auditapi.Record) bool {
			return record.IssuedGrant != nil && seen[record.IssuedGrant.ID] || record.RevokedID != ""
		}); err != nil {
			return err
		}
	}
	return nil
}

// findGrant returns the records that issued and revoked the grant id, newest first, and the grant's current state. A root grant
// may have no records, and grant is then nil.
func (v *partitionView) findGrant(id string) (records []*storedRecord, findGrant *events.Grant, err error) {
	var revokedAt events.Time
	for r, err := range v.findRecords([]condition{{fieldID, hashTerm(id), true}}, 0, v.countRecords(), true) {
		if err != nil {
			return nil, nil, err
		}
		for _, e := range slices.Backward(r.Events) {
			switch {
			case e.Kind == events.GrantRevoked && e.GrantID() == id:
				records, revokedAt = append(records, r), r.Time
				findGrant = &events.Grant{ID: id, RevokedAt: revokedAt}
			case e.Kind == events.GrantIssued && e.Grant.ID == id:
				issued := *e.Grant
				issued.RevokedAt = revokedAt
				return append(records, r), &issued, nil
			}
		}
	}
	return records, findGrant, nil
}

func (b *historyBuilder) addConfiguration() error {
	change, err := b.view.findCatalogChange("", max(b.op.decisionPosition, b.op.callRecord.position))
	if err != nil || change.Position < 0 {
		return err
	}
	r, err := b.view.readRecord(change.Position)
	if err != nil {
		return err
	}
	described, err := b.view.describeRecord(r)
	if err != nil {
		return err
	}
	// Omit the record's other events, which may describe upstreams of other tenants.
	b.result.Configuration = &auditapi.Record{
		RecordID: r.recordID, Time: r.Time, Events: []events.Kind{events.Configured}, Principal: described[0].Principal, Summary: summarizeConfigured(described[0].Principal),
	}
	var policy config.Policy
	if err := json.Unmarshal(r.Command.System.ExtractConfigure().Policy, &policy); err != nil {
		return err
	}
	for _, quota := range policy.Quotas {
		if events.QuotaRulePrefix+quota.Name == b.op.Rule {
			b.result.Rule, err = json.Marshal(quota, jsontext.AllowInvalidUTF8(true))
		}
	}
	for i, rule := range policy.Rules {
		if cmp.Or(rule.Name, fmt.Sprintf("rule %d", i+1)) == b.op.Rule {
			b.result.Rule, err = json.Marshal(rule, jsontext.AllowInvalidUTF8(true))
		}
	}
	return err
}

func (b *historyBuilder) addApproval() error {
	op := b.op
	if op.ApprovalID != "" && op.ApprovalID != op.ID {
		approval, err := b.view.findApproval(op.ApprovalID, b.view.countRecords())
		if err != nil {
			return err
		}
		for _, r := range approval.records {
			if err := b.appendRecords(&b.result.Approval, r, func(record *auditapi.Record) bool { return record.ApprovalID == op.ApprovalID }); err != nil {
				return err
			}
		}
	}
	if !op.neededApproval || !b.disclose {
		return nil
	}
	facts, err := b.view.readRecordByRef(op.shownFactsRef)
	if err != nil {
		return err
	}
	for _, r := range []*storedRecord{op.callRecord, facts} {
		if r != nil {
			shownPayloads, err := openPayloads(b.vault, r.Record, "")
			if err != nil {
				return err
			}
			b.result.ShownPayloads = append(b.result.ShownPayloads, slices.DeleteFunc(shownPayloads, func(record auditapi.Payload) bool { return record.Name == "meta" })...)
		}
	}
	return nil
}
