package audit

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"writ/events"
	"writ/events/auditapi"
	"writ/events/passkey"
)

// maxPasskeyFailures limits PasskeyReport.Failures.
const maxPasskeyFailures = 1000

// decisionMarkers holds a substring of every record that has a user's decision or a valid signature, or changes a passkey. Other records
// of an export are not decoded.
var decisionMarkers = [][]byte{[]byte("approv"), []byte(events.StandingApprovalIssued), []byte(events.Resolved), []byte("passkey"), []byte("webauthn.get")}

// passkeyVerification verifies the passkey records and signatures of one export, in log order. Its memory is proportional to the
// number of keys, deciders and signatures.
type passkeyVerification struct {
	trust  PasskeyTrust
	report auditapi.PasskeyReport

	keys       []*verifiedKey
	keysByName map[keptKey]*verifiedKey
	// usedNonces holds the record of each signature, by its passkey and nonce.
	usedNonces        map[string]auditapi.RecordID
	unsigned          []*unsignedDecisions
	unsignedByDecider map[decider]*unsignedDecisions
	// signedCalls lists the valid signatures that cover a call's payloads.
	signedCalls []signedCall
	// hasDisclosure reports that the export discloses some payload.
	hasDisclosure bool
}

// verifiedKey is the state of a passkey according to the verified records.
type verifiedKey struct {
	events.Passkey
	enrollment auditapi.RecordID
	// confirmer is the key of the same subject that confirmed this one, or nil.
	confirmer *verifiedKey
	// idToken is the payload that the record idTokenRecord offers as evidence.
	idToken       events.Sealed
	idTokenRecord auditapi.RecordID
	// isKept reports that the auditor has kept the key, or the issuer's key that signed idToken.
	isKept         bool
	signatureCount int
}

type decider struct{ tenant, subject, issuer string }

type unsignedDecisions struct {
	decider
	first auditapi.RecordID
	count int
}

func newPasskeyVerification(trust PasskeyTrust) *passkeyVerification {
	return &passkeyVerification{trust: trust, keysByName: map[keptKey]*verifiedKey{}, usedNonces: map[string]auditapi.RecordID{}, unsignedByDecider: map[decider]*unsignedDecisions{}}
}

func (p *passkeyVerification) addFailure(id auditapi.RecordID, format string, args ...any) {
	if len(p.report.Failures) == maxPasskeyFailures {
		p.report.OmittedCount++
		return
	}
	p.report.Failures = append(p.report.Failures, auditapi.PasskeyFinding{Record: id, Detail: fmt.Sprintf(format, args...)})
}

func (p *passkeyVerification) addNotice(id auditapi.RecordID, format string, args ...any) {
	p.report.Notices = append(p.report.Notices, auditapi.PasskeyFinding{Record: id, Detail: fmt.Sprintf(format, args...)})
}

// checkRecord verifies the encoded record data.
func (p *passkeyVerification) checkRecord(id auditapi.RecordID, data []byte) {
	if !slices.ContainsFunc(decisionMarkers, func(marker []byte) bool { return bytes.Contains(data, marker) }) {
		return
	}
	r, err := decodeUntrustedRecord(bytes.Clone(data)) // A decoded payload aliases its input.
	if err != nil {
		p.addFailure(id, "the record cannot be decoded: %v", err)
		return
	}
	p.checkDecodedRecord(id, r)
}

// checkDecodedRecord verifies r, which is a result of decodeUntrustedRecord.
func (p *passkeyVerification) checkDecodedRecord(id auditapi.RecordID, r *events.Record) {
	signer := p.checkSignature(id, r)
	for i := range r.Events {
		if e := &r.Events[i]; e.Passkey != nil {
			p.applyKeyEvent(id, r, e, signer)
		} else if r.Command.FindAssertion() == nil {
			p.countUnsigned(id, r, e)
		}
	}
}

// checkSignature verifies the signature of r, and returns its key. It returns nil if r has none or it is invalid.
func (p *passkeyVerification) checkSignature(id auditapi.RecordID, r *events.Record) *verifiedKey {
	assertion := passkey.FindAcceptedAssertion(r)
	if assertion == nil {
		return nil
	}
	sender := cmp.Or(r.Command.Principal, new(events.Principal)).Subject
	var key *events.Passkey
	signer := p.keysByName[keptKey{assertion.PasskeyID, r.Tenant, sender}]
	if signer != nil {
		key = &signer.Passkey
	}
	if err := passkey.VerifyRecord(r, key); err != nil {
		p.addFailure(id, "invalid signature in the name of %s: %v", sender, err)
		return nil
	}
	if first, isUsed := p.usedNonces[key.ID+assertion.Nonce]; isUsed {
		p.addFailure(id, "reused signature in the name of %s: record %s has the same one", sender, first)
		return nil
	}
	p.usedNonces[key.ID+assertion.Nonce] = id
	signer.signatureCount++
	p.report.SignatureCount++
	if call, isCall := newSignedCall(id, r); isCall {
		p.signedCalls = append(p.signedCalls, call)
	}
	return signer
}

// applyKeyEvent updates the key that e changes. It accepts from e only what r proves. signer is the key that signed r, or nil.
func (p *passkeyVerification) applyKeyEvent(id auditapi.RecordID, r *events.Record, e *events.Event, signer *verifiedKey) {
	name := keptKey{e.Passkey.ID, e.Passkey.Tenant, e.Passkey.Subject}
	switch key := p.keysByName[name]; {
	case e.Kind == events.PasskeyEnrolled && (e.Passkey.Voucher == events.VoucherPasskey || e.Passkey.HasIDToken):
		p.addFailure(id, "the enrolment of passkey %s of %s claims a confirmation, and has none", name.ID, name.Subject)
	case e.Kind == events.PasskeyEnrolled:
		if key != nil {
			p.addNotice(id, "passkey %s of %s was enrolled again, which reverses any removal", name.ID, name.Subject)
		}
		key = &verifiedKey{Passkey: *e.Passkey, enrollment: id, isKept: p.trust.IsKept(e.Passkey)}
		p.keys, p.keysByName[name] = append(p.keys, key), key
	case key == nil:
		p.addFailure(id, "no earlier record enrolled passkey %s of %s", name.ID, name.Subject)
	case e.Kind == events.PasskeyRemoved:
		if key.RemovedAt, key.RemovedBy = max(r.Time, 1), e.Passkey.RemovedBy; key.RemovedBy != key.Subject {
			p.addNotice(id, "%s", summarizePasskeyEvent(r, e))
		}
	case signer != nil:
		if key.Voucher, key.VoucherKeyID, key.VoucherSubject = events.VoucherPasskey, signer.ID, signer.Subject; signer.Subject == key.Subject && signer.Tenant == key.Tenant {
			key.confirmer = signer
		}
	case r.Command.Action != nil && !r.Command.Action.IDToken.IsZero():
		key.HasIDToken, key.idToken, key.idTokenRecord = true, r.Command.Action.IDToken, id
	default:
		p.addFailure(id, "the confirmation of passkey %s of %s has neither a valid signature nor an ID token", name.ID, name.Subject)
	}
}

// countUnsigned counts e if it records a user's decision. r has no signature.
func (p *passkeyVerification) countUnsigned(id auditapi.RecordID, r *events.Record, e *events.Event) {
	var votes []events.Vote
	switch {
	case e.Kind == events.StandingApprovalIssued && e.StandingApproval != nil:
		votes = []events.Vote{e.StandingApproval.Approver}
	case e.Kind == events.CallAccepted && e.Approval != nil:
		votes = e.Approval.Votes
	case e.Kind == events.OpApproved || e.Kind == events.OpSettled && e.Reason == events.Resolved:
		votes = []events.Vote{cmp.Or(r.Command.Principal, new(events.Principal)).BuildVote(r.Time)}
	}
	for _, vote := range votes {
		if vote.PasskeyID != "" {
			p.addFailure(id, "the vote of %s names passkey %s, but the record has no signature", vote.Subject, vote.PasskeyID)
		}
		name := decider{r.Tenant, vote.Subject, vote.Issuer}
		if p.unsignedByDecider[name] == nil {
			p.unsignedByDecider[name] = &unsignedDecisions{decider: name, first: id}
			p.unsigned = append(p.unsigned, p.unsignedByDecider[name])
		}
		p.unsignedByDecider[name].count++
		p.report.UnsignedCount++
	}
}

// isTrusted reports whether k, or a key of its subject in the chain that confirmed it, is kept.
func (k *verifiedKey) isTrusted() bool {
	visited := map[*verifiedKey]bool{} // Two keys can confirm each other.
	for ; k != nil && !k.isKept && !visited[k]; k = k.confirmer {
		visited[k] = true
	}
	return k != nil && k.isKept
}

// reportPasskeys sets the passkey report of the export, which has been verified.
func (v *verification) reportPasskeys() (err error) {
	if v.ExportFile != nil {
		err = v.passkeys.comparePayloads(v.ExportFile)
	}
	if v.result.Passkeys = v.passkeys.buildReport(v.header.Tenant); v.result.Passkeys != nil {
		v.result.AddUnprovedClaim("that each call had the votes that its rule required, or was within its standing approval or plan: writ audit replay checks that")
	}
	return err
}

// buildReport returns the report for an export of tenant, which is empty for all tenants. It returns nil if passkeys are not in use.
func (p *passkeyVerification) buildReport(tenant string) *auditapi.PasskeyReport {
	if len(p.keys) == 0 && len(p.report.Failures) == 0 && p.trust.IsEmpty() {
		return nil
	}
	hasKey := map[decider]bool{}
	for _, key := range p.keys {
		hasKey[decider{tenant: key.Tenant, subject: key.Subject}], p.report.Keys = true, append(p.report.Keys, key.Passkey)
		switch description := fmt.Sprintf("passkey %s of %s, %s,", key.ID, key.Subject, key.DescribeVoucher()); {
		case key.isTrusted():
			p.report.KeptCount += key.signatureCount
		case key.signatureCount > 0 && !p.trust.IsEmpty():
			p.addFailure(key.enrollment, "%s is not a kept key, and made %d signatures", description, key.signatureCount)
		default:
			p.addNotice(key.enrollment, "%s made %d signatures", description, key.signatureCount)
		}
	}
	for _, name := range p.trust.keptKeys {
		if p.keysByName[name] == nil && (tenant == "" || tenant == name.Tenant) {
			p.addFailure(auditapi.RecordID{}, "the log has no enrolment of the kept passkey %s of %s: it was rolled back, or this export is older than the list", name.ID, name.Subject)
		}
	}
	for _, decisions := range p.unsigned {
		if decisions.issuer == "" {
			p.addNotice(decisions.first, "%s made %d unsigned decisions from this record on, with a token that the operator can create", decisions.subject, decisions.count)
		} else if hasKey[decider{tenant: decisions.tenant, subject: decisions.subject}] {
			p.addNotice(decisions.first, "%s, who has enrolled a passkey, made %d unsigned decisions from this record on, as a user of %s", decisions.subject, decisions.count, decisions.issuer)
		}
	}
	p.report.UndisclosedCount = len(p.signedCalls) - p.report.ComparedCount
	return &p.report
}
