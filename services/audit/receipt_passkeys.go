package audit

import (
	"errors"
	"fmt"

	"writ/events"
	"writ/events/auditapi"
	"writ/events/passkey"
)

// addPasskeyRecords adds the records that enrolled and confirmed the key that signed r, and those of the keys that confirmed it.
func (b *receiptBuilder) addPasskeyRecords(r *storedRecord) error {
	assertion := passkey.FindAcceptedAssertion(r.Record)
	if assertion == nil {
		return nil
	}
	for _, ref := range assertion.KeyRecords {
		keyRecord, err := b.tree.readRecordByRef(ref)
		if err != nil {
			return err
		}
		if keyRecord != nil && b.recordsByPosition[keyRecord.position] == nil {
			b.recordsByPosition[keyRecord.position] = keyRecord
			if err := b.addPasskeyRecords(keyRecord); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkPasskeys verifies every passkey signature in the receipt, and compares those on the operation with its payloads.
func (r *receiptReader) checkPasskeys() error {
	trust := r.Passkeys
	trust.keptKeys = nil // Unlike an export, a receipt need not contain the enrolment of every kept key.
	verification := newPasskeyVerification(trust)
	payloads := &signedPayloads{vault: r.vault, callsByOpID: map[string][]*events.Record{r.op.ID: {r.op.callRecord.Record}}, factsByRecord: map[auditapi.RecordID]*events.Record{}}
	for _, record := range r.records {
		verification.checkDecodedRecord(record.recordID, record.Record)
		payloads.factsByRecord[record.recordID] = record.Record
	}
	for _, call := range verification.signedCalls {
		if err := passkey.CheckCall(call.assertion, r.op.Subject, events.PlanTool); err != nil && call.opID == r.op.PlanID {
			verification.addComparison(call, err)
		}
		if call.opID != r.op.ID {
			continue
		}
		if call.isApproval && call.assertion.FactsRef != r.op.shownFactsRef {
			r.addFailure("the signature in record %s is for the facts in record %s, expected those of the approval request, in record %s", call.record, call.assertion.FactsRef, r.op.shownFactsRef)
		}
		if call.factsOpID != call.opID { // The facts of an edit belong to the replaced operation, so they count as sealed.
			sealedFacts := &events.Report{OpID: call.factsOpID, Result: events.Sealed{KeyID: "undisclosed"}}
			payloads.factsByRecord[auditapi.RecordID{Partition: r.head.partition, Ref: call.assertion.FactsRef}] = &events.Record{Command: events.Command{Report: sealedFacts}}
		}
		err := payloads.compareCall(call)
		if verification.addComparison(call, err); errors.Is(err, errSaltSealed) {
			r.addFailure("the call cannot be compared with the signature in record %s: %v", call.record, err)
		}
	}
	r.result.Passkeys = verification.buildReport(r.op.Tenant)
	switch report := r.result.Passkeys; {
	case report != nil && len(report.Failures) > 0:
		return fmt.Errorf("%d of its passkey checks failed; the first is for record %s: %s", len(report.Failures), report.Failures[0].Record, report.Failures[0].Detail)
	case verification.report.UnsignedCount > 0:
		r.addUnprovedClaim("that people made the %d decisions without a passkey signature: the operator can record those in anyone's name", verification.report.UnsignedCount)
	}
	return nil
}
