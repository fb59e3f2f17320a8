package audit

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"writ/bus/vault"
	"writ/events"
	"writ/events/auditapi"
)

// receiptBuilder assembles the receipt of one operation.
type receiptBuilder struct {
	tree              treeReader
	op                *opState
	vault             *vault.Vault
	recordsByPosition map[int64]*storedRecord
	body              receiptBody
}

// writeReceipt records the disclosure of the operation opID to principal, and then writes its receipt to w.
func (s *Service) writeReceipt(ctx context.Context, principal *events.Principal, h *logSnapshot, opID string, w io.Writer) error {
	b, err := s.newReceiptBuilder(h, opID)
	if err != nil {
		return err
	}
	for _, addRecords := range []func() error{b.addOwnRecords, b.addGrants, b.addConsumedApproval} {
		if err := addRecords(); err != nil {
			return err
		}
	}
	for _, r := range slices.Collect(maps.Values(b.recordsByPosition)) {
		if err := b.addPasskeyRecords(r); err != nil {
			return err
		}
	}
	positions := slices.Sorted(maps.Keys(b.recordsByPosition))
	head, cosignatures, err := s.selectReceiptHead(ctx, b, positions[len(positions)-1])
	if err != nil {
		return err
	}
	for _, position := range positions {
		r := b.recordsByPosition[position]
		proof, err := b.proveRecord(r, head)
		if err != nil {
			return err
		}
		b.body.Records = append(b.body.Records, receiptRecord{proof, r.data})
	}
	if err := b.addRule(head); err != nil {
		return err
	}
	keys := s.keys.Load()
	checkpoint, err := keys.signer.signCheckpoint(head)
	if err != nil {
		return err
	}
	b.body.Checkpoint, b.body.Endorsements = string(checkpoint)+cosignatures, keys.endorsements
	signed, err := signReceipt(&b.body, keys.signer)
	if err != nil {
		return err
	}
	act := events.NewAdminAct(actDisclosed, principal).WithScope(b.op.callRecord.Tenant, b.op.Subject).WithDetail("request", string(auditapi.TopicReceipt))
	act.OpID = opID
	if err := s.recordAct(ctx, act); err != nil {
		return err
	}
	_, err = w.Write(signed)
	return err
}

func signReceipt(body *receiptBody, signer note.Signer) ([]byte, error) {
	text, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	signed, err := note.Sign(&note.Note{Text: receiptFormat.FormatHeader() + string(text) + "\n"}, signer)
	if len(signed) > maxReceiptBytes {
		return nil, newInvalidRequest("the receipt has %d bytes, and the maximum is %d: use writ audit export", len(signed), maxReceiptBytes)
	}
	return signed, err
}

func (s *Service) newReceiptBuilder(h *logSnapshot, opID string) (*receiptBuilder, error) {
	if opID == "" {
		return nil, newInvalidRequest("a receipt requires an operation ID")
	}
	for _, v := range h.views {
		op, err := v.loadOperation(opID, v.countRecords())
		if err != nil {
			return nil, err
		}
		if op.callRecord != nil {
			return &receiptBuilder{
				tree: treeReader{v, newTagger(s.opts.Keys)}, op: op, vault: s.vault, recordsByPosition: map[int64]*storedRecord{},
				body: receiptBody{OpID: opID, CreatedAt: events.Now(), State: op.State},
			}, nil
		}
	}
	return nil, errNotFound
}

// selectReceiptHead returns a tree that contains lastPosition, and the witnesses' signature lines for it.
func (s *Service) selectReceiptHead(ctx context.Context, b *receiptBuilder, lastPosition int64) (head treeHead, cosignatures string, err error) {
	if len(s.settings.Load().Checkpoints.Witnesses) == 0 {
		return b.tree.computeTreeHead(), "", nil
	}
	p := (*s.partitionsSnapshot.Load())[b.tree.index.partition]
	round, err := s.cosignPartition(ctx, p, func(last *witnessRound) bool { return last.head.N > lastPosition })
	if err != nil {
		return head, "", err
	}
	if round.head.N > b.tree.countRecords() {
		b.tree.partitionView, err = p.takeView(ctx)
	}
	return round.head, round.cosignatures, err
}

// isAboutOp reports whether r has an event for the operation opID, and its command is not another operation's call or report.
func isAboutOp(r *events.Record, opID string) bool {
	command := &r.Command
	return (command.Call == nil || command.ID == opID) && (command.Report == nil || command.Report.OpID == opID) &&
		slices.ContainsFunc(r.Events, func(e events.Event) bool { return e.OpID == opID })
}

// visitOpRecords calls visit with each record from fromPosition on that changes the operation opID and satisfies isAboutOp.
func (b *receiptBuilder) visitOpRecords(opID string, fromPosition int64, visit func(*storedRecord) error) error {
	for r, err := range b.tree.findRecords([]condition{{fieldID, hashTerm(opID), true}}, fromPosition, b.tree.countRecords(), false) {
		if err == nil && isAboutOp(r.Record, opID) {
			err = visit(r)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *receiptBuilder) addOwnRecords() error {
	return b.visitOpRecords(b.op.ID, b.op.callRecord.position, func(r *storedRecord) error {
		b.recordsByPosition[r.position] = r
		for _, payload := range r.ListPayloads() {
			// This excludes the original of a filtered result, and format 1, whose keys also decrypt other operations' payloads.
			if payload.Sealed.OpID != b.op.ID {
				continue
			}
			if err := b.disclosePayload(payload.Sealed); err != nil && !errors.Is(err, events.ErrErased) {
				return fmt.Errorf("disclose the payload %s of record %s: %w", payload.Name, r.recordID, err)
			}
		}
		return nil
	})
}

func (b *receiptBuilder) disclosePayload(sealed events.Sealed) error {
	if !slices.ContainsFunc(b.body.Keys, func(k disclosedKey) bool { return k.ID == sealed.KeyID }) {
		secret, err := b.vault.DiscloseKey(b.tree.ctx, sealed)
		if err != nil {
			return err
		}
		b.body.Keys = append(b.body.Keys, disclosedKey{ID: sealed.KeyID, Secret: secret[:]})
	}
	if sealed.BlobHash == "" {
		return nil
	}
	blob, err := b.vault.ReadCiphertext(sealed)
	if err == nil {
		b.body.Blobs = append(b.body.Blobs, blob)
	}
	return err
}

// addGrants adds the records that delegated or revoked the caller's grants. It omits the record that issued the root grant, which
// is usually another operation's call: the principal of the first delegation, or of the call, has the same content.
func (b *receiptBuilder) addGrants() error {
	for id, seen := b.op.GrantID, map[string]bool{"": true}; !seen[id]; {
		seen[id] = true
		records, grant, err := b.tree.findGrant(id)
		if err != nil || grant == nil {
			return err
		}
		for _, r := range records {
			if action := r.Command.Action; action != nil && (action.Verb == events.Revoke || action.Verb == events.Delegate && grant.ParentID != "") {
				b.recordsByPosition[r.position] = r
			}
		}
		id = grant.ParentID
	}
	return nil
}

// isVoteEvent reports whether e adds or removes a vote.
func isVoteEvent(e events.Event) bool {
	return e.Kind == events.OpApproved || e.Kind == events.ApprovalWithdrawn || e.Kind == events.VoteVoided
}

// addConsumedApproval adds the record of the standing approval that the call consumed, or the votes on its plan. It omits the
// plan's call, which lists the other steps.
func (b *receiptBuilder) addConsumedApproval() error {
	switch id := b.op.ApprovalID; id {
	case "", b.op.ID:
		return nil
	case b.op.PlanID:
		return b.visitOpRecords(id, 0, func(r *storedRecord) error {
			if r.Command.Call == nil && slices.ContainsFunc(r.Events, isVoteEvent) {
				b.recordsByPosition[r.position] = r
			}
			return nil
		})
	default:
		approval, err := b.tree.findApproval(id, b.tree.countRecords())
		for _, r := range approval.records {
			b.recordsByPosition[r.position] = r
		}
		return err
	}
}

func (b *receiptBuilder) proveRecord(r *storedRecord, head treeHead) (inclusionProof, error) {
	leaf := b.tree.tagger.buildLeaf(r.Tenant, r.recordID.Ref, r.data)
	path, err := tlog.ProveRecord(head.N, r.position, b.tree)
	return inclusionProof{r.position, leaf[:], path}, err
}

// addRule proves the definition of the rule that decided the call, in the configuration that was active at that decision.
func (b *receiptBuilder) addRule(head treeHead) error {
	name, position := findDecidingRule(b.op.ID, slices.SortedFunc(maps.Values(b.recordsByPosition), func(a, b *storedRecord) int { return cmp.Compare(a.position, b.position) }))
	if name == "" {
		return nil
	}
	change, err := b.tree.findCatalogChange("", position)
	if err != nil || change.Position < 0 {
		return err
	}
	configuration, err := b.tree.readRecord(change.Position)
	if err != nil {
		return err
	}
	rules := buildRuleTree(configuration.data)
	if rules == nil {
		return nil
	}
	for i, leaf := range rules.leaves {
		if rule, err := parseRuleLeaf(int64(i), leaf); err != nil || rule.name != name {
			continue
		}
		proved := &receiptRule{Index: int64(i), Leaf: leaf, TreeSize: int64(len(rules.leaves))}
		if proved.Path, err = tlog.ProveRecord(proved.TreeSize, proved.Index, rules); err != nil {
			return err
		}
		b.body.Rule = proved
		proved.Configuration, err = b.proveRecord(configuration, head)
		return err
	}
	return nil
}

// findDecidingRule returns the last rule that an event of the operation opID names, up to its first start, and the position of that
// event's record.
func findDecidingRule(opID string, records []*storedRecord) (name string, position int64) {
	isStarted := false
	for _, r := range records {
		for _, e := range filterEventsByOp(r.Record, opID) {
			if e.Rule != "" && !isStarted {
				name, position = e.Rule, r.position
			}
			isStarted = e.Kind == events.OpStarted || isStarted && e.Kind != events.OpDeferred
		}
	}
	return name, position
}
