package audit

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	"writ/events"
	"writ/events/auditapi"
	"writ/events/passkey"
	"writ/events/sealing"
)

// signedCall is a valid signature whose digests have yet to be compared with the payloads of the operation opID.
type signedCall struct {
	record    auditapi.RecordID
	assertion *events.Assertion
	// factsOpID differs from opID for an edit, which is signed with the facts of the call that it replaces.
	opID, factsOpID string
	// isApproval is false for an edit and a resolution.
	isApproval bool
}

// errSaltSealed means that a call's arguments are disclosed, but not the salt with which to compare them with a signature.
var errSaltSealed = errors.New("its arguments are disclosed, but the signature's salt is erased or withheld, so they may differ from those that were signed")

// newSignedCall returns the call that the valid signature of r covers, and whether it covers one.
func newSignedCall(id auditapi.RecordID, r *events.Record) (signedCall, bool) {
	call := signedCall{record: id, assertion: new(*r.Command.FindAssertion())}
	call.assertion.AuthenticatorData, call.assertion.ClientDataJSON, call.assertion.Signature = nil, nil, nil
	if action := r.Command.Action; action != nil {
		call.opID, call.factsOpID = action.Target, action.Target
		call.isApproval = action.Verb == events.Approve
		return call, call.isApproval || action.Verb == events.Resolve
	}
	for _, e := range r.Events {
		if e.Kind == events.CallAccepted {
			call.opID, call.factsOpID = e.OpID, r.Command.Call.Options.EditsOpID
		}
	}
	return call, true
}

// signedPayloads holds the records and the disclosed keys of an export that its signatures and ID tokens depend on.
type signedPayloads struct {
	vault *disclosedVault
	// callsByOpID has a key for each operation of interest. Its value lists the records that created that operation.
	callsByOpID map[string][]*events.Record
	// factsByRecord has a key for each lookup result of interest.
	factsByRecord map[auditapi.RecordID]*events.Record
	decoder       partialDecoder
}

// comparePayloads reads the verified export file again, and compares each signature and ID token with the payloads that it discloses.
func (p *passkeyVerification) comparePayloads(file io.ReaderAt) error {
	payloads := &signedPayloads{callsByOpID: map[string][]*events.Record{}, factsByRecord: map[auditapi.RecordID]*events.Record{}}
	payloads.vault = &disclosedVault{file: file, secretsByID: map[secretID][sealing.KeySize]byte{}, blobOffsetsByHash: map[string]int64{}}
	for _, call := range p.signedCalls {
		payloads.callsByOpID[call.opID], payloads.callsByOpID[call.factsOpID] = nil, nil
		payloads.factsByRecord[auditapi.RecordID{Partition: call.record.Partition, Ref: call.assertion.FactsRef}] = nil
	}
	for _, key := range p.keys {
		if key.HasIDToken {
			payloads.callsByOpID[key.idToken.OpID] = nil
		}
	}
	if !p.hasDisclosure || len(payloads.callsByOpID) == 0 {
		return nil
	}
	if err := payloads.readExport(file); err != nil {
		return fmt.Errorf("read the export again: %w", err)
	}
	for _, call := range p.signedCalls {
		err := payloads.compareCall(call)
		if p.addComparison(call, err); errors.Is(err, errSaltSealed) { // Retention can erase the salt's key before that of the arguments.
			p.addNotice(call.record, "operation %s: %v", call.opID, err)
		}
	}
	for _, key := range p.keys {
		if !key.HasIDToken || p.trust.issuerKeysByURL[key.Issuer] == nil {
			continue
		}
		idToken, err := payloads.vault.Open(key.idToken)
		if err == nil {
			err = p.trust.verifyIDToken(&key.Passkey, string(idToken))
		}
		if err == nil {
			key.isKept = true
		} else if !errors.Is(err, errSealed) {
			p.addNotice(key.idTokenRecord, "the ID token does not vouch for passkey %s of %s: %v", key.ID, key.Subject, err)
		}
	}
	return nil
}

// addComparison adds err, the result of compareCall for call, to the report.
func (p *passkeyVerification) addComparison(call signedCall, err error) {
	if errors.Is(err, errSealed) || errors.Is(err, errSaltSealed) {
		return
	}
	if p.report.ComparedCount++; err != nil {
		p.addFailure(call.record, "operation %s is not the call that was signed: %v", call.opID, err)
	}
}

func (s *signedPayloads) readExport(file io.ReaderAt) error {
	reader := sectionReader{in: bufio.NewReaderSize(io.NewSectionReader(file, 0, math.MaxInt64), 256<<10)}
	err := reader.readBytes(int64(len(exportMagic)))
	for section := (section{}); err == nil && section.kind != sectionManifest; {
		if section, err = reader.readSection(); err == nil {
			err = s.addSection(section)
		}
	}
	return err
}

func (s *signedPayloads) addSection(section section) error {
	switch section.kind {
	case sectionBlob:
		return s.vault.addSection(section)
	case sectionKey:
		var key disclosedKey
		if err := json.Unmarshal(section.body, &key); err != nil {
			return err
		}
		if _, isNeeded := s.callsByOpID[key.OpID]; isNeeded || key.OpID == "" { // A call from before format 2 has no key of its own.
			return s.vault.addSection(section)
		}
	case sectionEntry:
		partition, seq, items, err := parseEntry(section.body, nil)
		for i := 0; err == nil && i < len(items); i++ {
			if items[i].data != nil {
				err = s.addRecord(auditapi.RecordID{Partition: partition, Ref: events.NewRef(seq, i)}, items[i].data)
			}
		}
		return err
	}
	return nil
}

func (s *signedPayloads) addRecord(id auditapi.RecordID, data []byte) (err error) {
	if _, isNeeded := s.factsByRecord[id]; isNeeded {
		if s.factsByRecord[id], err = decodeUntrustedRecord(bytes.Clone(data)); err != nil {
			return err
		}
	}
	partial, err := s.decoder.decode(data)
	if err != nil {
		return err
	}
	for _, e := range partial.Events {
		if calls, isNeeded := s.callsByOpID[e.OpID]; isNeeded && e.Kind == events.CallAccepted {
			r, err := decodeUntrustedRecord(bytes.Clone(data))
			if err != nil {
				return err
			}
			s.callsByOpID[strings.Clone(e.OpID)] = append(calls, r) // e.OpID aliases data.
		}
	}
	return nil
}

// compareCall returns errSealed or errSaltSealed if the export does not disclose the payloads of call, and another error if they were not signed.
func (s *signedPayloads) compareCall(call signedCall) error {
	records, assertion := s.callsByOpID[call.opID], call.assertion
	if len(records) != 1 || records[0].Command.Call == nil || records[0].Command.ResolveCaller() == nil {
		return fmt.Errorf("the log has %d records that create it, expected 1 with a call and a caller", len(records))
	}
	cmd := &records[0].Command
	salt, saltErr := s.vault.Open(assertion.Salt)
	args, argsErr := s.vault.Open(cmd.Call.Args)
	if errors.Is(saltErr, errSealed) {
		saltErr = errSaltSealed
	}
	if err := cmp.Or(passkey.CheckCall(assertion, cmd.ResolveCaller().Subject, cmd.Call.Tool), argsErr, saltErr); err != nil {
		return err
	}
	if err := passkey.CheckArguments(assertion, salt, cmd.ResolveCaller().Subject, cmd.Call.Tool, args); err != nil {
		return err
	}
	var sealedFacts events.Sealed
	if assertion.FactsRef != 0 {
		r := s.factsByRecord[auditapi.RecordID{Partition: call.record.Partition, Ref: assertion.FactsRef}]
		if r == nil || r.Command.Report == nil || r.Command.Report.OpID != call.factsOpID {
			return fmt.Errorf("record %s is not a lookup result of operation %s", assertion.FactsRef, call.factsOpID)
		}
		sealedFacts = r.Command.Report.Result
	}
	facts, err := s.vault.Open(sealedFacts)
	if err != nil {
		return err
	}
	return passkey.CheckFacts(assertion, salt, facts)
}
