package audit

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"writ/events"
	"writ/events/codec"
	"writ/events/logentry"
	"writ/projections"
)

// entrySource reads one partition's entries from the live log or from an export. A frame with nil Data is a withheld record.
type entrySource interface {
	Scan(ctx context.Context, first, last uint64, fn func(*logentry.Entry) error) error
}

// partitionIndex is the search index of one partition. It stores record positions and term hashes, never the records themselves.
// The open segment exists only in memory, and is rebuilt from the log after a restart.
type partitionIndex struct {
	partition int
	source    entrySource
	store     projections.Store
	// tagger is nil if the index maintains no Merkle tree. onErasure is nil if erasures need no action.
	tagger    *tagger
	onErasure func(context.Context, *events.Erasure) error
	// openedAt distinguishes live records from those indexed by a rebuild, for the lag statistic.
	openedAt events.Time

	mu  sync.Mutex
	err error
	// archiveErr is the cause of the last resetToStore.
	archiveErr   error
	openSegment  *segment
	countsBySlot map[statsSlot]*slotCounts
	// openScopes and approversByApprovalID are cleared when the open segment closes.
	openScopes            map[hashScope]bool
	approversByApprovalID map[string][]string
	// recentOps caches operations' terms by the term of their ID, so that indexing a later record needs no search.
	recentOps         map[indexTerm]opTerms
	evictionThreshold int
	decoder           partialDecoder
	// opLookupView caches the reads of loadOperation while one entry is indexed, because operations that end in the same entry
	// often began in the same entry.
	opLookupView *partitionView
}

// opTerms holds the index terms that all of an operation's records share, and the state needed to index its next record.
type opTerms struct {
	subject, actor, tool, trace, correlation, object indexTerm
	key, once, run                                   indexTerm
	progress                                         callProgress
	// hasOutcome stays true if an operation with an unknown outcome is sent again.
	hasOutcome                           bool
	isCompensation, isSettled, isUnknown bool
	// isStored is true if the store has a row for the operation. isModified is true if the open segment has changed its terms.
	isStored, isModified bool
}

const (
	// Settled operations are evicted from recentOps when it exceeds twice its size after the last eviction plus evictionSlack. If
	// more than maxRecentOps remain, every operation that needs no flush is evicted.
	evictionSlack = 1 << 13
	maxRecentOps  = 1 << 18
)

func openIndex(partition int, source entrySource, store projections.Store) (*partitionIndex, error) {
	x := &partitionIndex{partition: partition, source: source, store: store, openedAt: events.Now()}
	return x, x.resetToStore()
}

// resetToStore discards the open segment, so that indexing resumes after the last stored segment.
func (p *partitionIndex) resetToStore() error {
	newest := &segmentHeader{Number: -1}
	raw, err := p.store.Get(buildRowKey(p.partition, rowNewest))
	if raw != nil {
		newest, err = codec.Decode[segmentHeader](raw)
	}
	if err != nil {
		return fmt.Errorf("read the audit index, which is safe to delete and will be rebuilt: %w", err)
	}
	p.openNextSegment(newest)
	p.recentOps = map[indexTerm]opTerms{}
	return nil
}

func (p *partitionIndex) openNextSegment(previous *segmentHeader) {
	p.openSegment, p.countsBySlot, p.openScopes, p.approversByApprovalID = previous.newNextSegment(), nil, map[hashScope]bool{}, map[string][]string{}
}

func (p *partitionIndex) getHead() logentry.Head {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.openSegment.Head
}

// takeView returns a snapshot of the index.
func (p *partitionIndex) takeView(ctx context.Context) (*partitionView, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	openSegment := *p.openSegment
	openSegment.postings, openSegment.Tree.Hashes = slices.Clone(openSegment.postings), slices.Clone(openSegment.Tree.Hashes)
	return newView(ctx, p, &openSegment), p.err
}

// indexEntry indexes the next entry, and ignores an entry that is already indexed. After events.ErrArchiveUnavailable, the caller must
// resume from getHead. After any other error, the index must be reopened.
func (p *partitionIndex) indexEntry(ctx context.Context, e *logentry.Entry) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err != nil || e.Head.Seq <= p.openSegment.Head.Seq {
		return p.err
	} else if p.archiveErr != nil && e.Head.Seq > p.openSegment.Head.Seq+1 {
		return p.archiveErr // the caller started reading before the reset
	}
	err := p.addEntry(ctx, e)
	if err == nil {
		return nil
	}
	err = fmt.Errorf("index entry %d of partition %d: %w", e.Head.Seq, p.partition, err)
	if errors.Is(err, events.ErrArchiveUnavailable) {
		p.archiveErr, p.err = err, p.resetToStore()
	} else {
		p.err = err
	}
	return err
}

func (p *partitionIndex) addEntry(ctx context.Context, e *logentry.Entry) error {
	if len(e.Frames) > events.MaxRecords {
		return logentry.ErrEntryTooLarge
	}
	defer func() { p.opLookupView = nil }()
	s, now := p.openSegment, events.Now()
	s.entries = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint16(s.entries, uint16(s.RecordCount)), 0)
	s.Head = e.Head
	for i, frame := range e.Frames {
		if frame.Data != nil {
			r, err := p.decoder.decodeFrame(frame)
			if err != nil {
				return err
			}
			if p.tagger != nil {
				l := p.tagger.buildLeaf(r.Tenant, events.NewRef(e.Head.Seq, i), frame.Data)
				s.Tree.addLeaf(l.computeHash(), &s.nodes)
			}
			if err := p.addRecord(ctx, r, now); err != nil {
				return err
			}
			s.Times.addRecord(r.Time, s.getEndPosition())
			s.MaxTime = max(s.MaxTime, r.Time) // binary search by time requires a non-decreasing value
		}
		s.RecordCount++
	}
	binary.BigEndian.PutUint64(s.entries[len(s.entries)-8:], uint64(s.MaxTime))
	p.evictRecentOps()
	if max(s.RecordCount, s.entries.len()) < segmentCapacity {
		return nil
	}
	rows := slices.Concat(s.buildRows(p.partition), p.buildCountRows(), p.buildScopeRows(), p.flushOpTerms())
	p.openNextSegment(&s.segmentHeader)
	for i, postings := range s.postings {
		p.openSegment.postings[i] = make([]byte, 0, len(postings)+len(postings)/4)
	}
	return p.store.Write(rows)
}

func (p *partitionIndex) evictRecentOps() {
	if len(p.recentOps) > p.evictionThreshold {
		maps.DeleteFunc(p.recentOps, func(_ indexTerm, t opTerms) bool { return t.isSettled && !t.needsFlush() })
		if len(p.recentOps) > maxRecentOps {
			maps.DeleteFunc(p.recentOps, func(_ indexTerm, t opTerms) bool { return !t.needsFlush() })
		}
		p.evictionThreshold = 2*len(p.recentOps) + evictionSlack
	}
}

func (p *partitionIndex) addRecord(ctx context.Context, r *events.Record, now events.Time) error {
	s, stats := p.openSegment, p.getSlotCounts(r.Tenant, r.Time)
	if r.Time >= p.openedAt {
		stats.maxLag = max(stats.maxLag, now.Sub(r.Time))
	}
	s.addPosting(fieldTenant, hashTerm(r.Tenant), s.RecordCount)
	s.addPosting(fieldSender, hashTerm(getSender(r)), s.RecordCount)
	if caller := r.Command.ResolveCaller(); caller != nil && r.Command.Call != nil && r.Command.Call.Run != nil {
		p.addScope(hashScope{Kind: scopeRun, Tenant: r.Tenant, Name: caller.Subject})
	}
	for i := range r.Events {
		if err := p.indexApprovalEvent(ctx, r, &r.Events[i]); err != nil {
			return err
		}
	}
	for run := range groupByOp(r.Events) {
		var err error
		if run[0].OpID == "" {
			err = p.addNonOpEvent(ctx, r, &run[0], stats)
		} else {
			err = p.addOpEvents(ctx, r, run, stats)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// addOpEvents indexes a run of events that belong to one operation.
func (p *partitionIndex) addOpEvents(ctx context.Context, r *events.Record, run []events.Event, stats *slotCounts) error {
	s, id := p.openSegment, hashTerm(run[0].OpID)
	var t opTerms
	var err error
	switch run[0].Kind {
	case events.CallAccepted:
		if t = extractCallTerms(&r.Command); run[0].Upstream != "" && r.Command.Call != nil {
			t.progress.Tool = newToolName(run[0].Upstream, r.Command.Call.Tool)
		}
	case events.CallAttached:
		t = extractCallTerms(&r.Command)
		p.countReplayedCall(r, id, stats)
	default:
		if t, err = p.findOpTerms(ctx, run[0].OpID); err != nil {
			return err
		}
	}
	var state events.State
	changesOp := false
	for i := range run {
		e := &run[i]
		changesOp = changesOp || !isReadOnlyEvent(e)
		if !t.hasOutcome && !isReadOnlyEvent(e) {
			stats.getToolCounts(t.progress.Tool).addEvent(e, r.Time, &t.progress)
			t.hasOutcome = e.Kind == events.OpSettled
		}
		if next, reason, isTransition := getTransition(e); isTransition {
			state, t.isSettled, t.isUnknown = next, !next.IsRunning(), next == events.OutcomeUnknown
			s.addPosting(fieldReason, hashTerm(reason), s.RecordCount)
		}
		if claim := e.Claim; claim != nil && (!claim.Object.IsZero() || !claim.OnceKey.IsZero()) {
			t.object, t.once = cmp.Or(toHashTerm(claim.Object), t.object), cmp.Or(toHashTerm(claim.OnceKey), t.once)
			p.addScope(hashScope{Kind: scopeTenant, Tenant: r.Tenant})
		}
	}
	if !changesOp {
		p.addOpPostings(id, &t, "", s.RecordCount|readOnlyFlag)
		return nil
	}
	p.addOpPostings(id, &t, state, s.RecordCount)
	if run[0].Kind != events.CallAttached {
		t.isModified = true
		p.recentOps[id] = t
	}
	if t.isCompensation && t.isSettled {
		return p.indexCompensation(ctx, run[0].OpID)
	}
	return nil
}

// countReplayedCall counts a call that received the operation id. The record does not name the upstream, and reading an old
// operation may need an archive, so the upstream is known only for a recent one.
func (p *partitionIndex) countReplayedCall(r *events.Record, id indexTerm, stats *slotCounts) {
	tool := p.recentOps[id].progress.Tool
	if tool.Upstream == "" && r.Command.Call != nil {
		tool = newToolName("", r.Command.Call.Tool)
	}
	counts := stats.getToolCounts(tool)
	counts.CallCount++
	counts.ReplayedCount++
}

// indexCompensation indexes the end of a compensation under the compensated operation, which has no event of its own for it.
func (p *partitionIndex) indexCompensation(ctx context.Context, compensationID string) error {
	op, err := p.loadOperation(ctx, compensationID)
	if err != nil || op.compensatesOpID == "" {
		return err
	}
	t, err := p.findOpTerms(ctx, op.compensatesOpID)
	p.addOpPostings(hashTerm(op.compensatesOpID), &t, events.Compensated, p.openSegment.RecordCount)
	return err
}

func (p *partitionIndex) addOpPostings(id indexTerm, t *opTerms, state events.State, offset int) {
	s := p.openSegment
	s.addPosting(fieldID, id, offset)
	s.addPosting(fieldSubject, t.subject, offset)
	s.addPosting(fieldActor, t.actor, offset)
	s.addPosting(fieldTool, t.tool, offset)
	s.addPosting(fieldTrace, t.trace, offset)
	s.addPosting(fieldCorrelation, t.correlation, offset)
	s.addPosting(fieldObject, t.object, offset)
	s.addPosting(fieldKey, t.key, offset)
	s.addPosting(fieldOnce, t.once, offset)
	s.addPosting(fieldRun, t.run, offset)
	s.addPosting(fieldState, hashTerm(state), offset)
}

func extractCallTerms(c *events.Command) opTerms {
	caller := c.ResolveCaller()
	if c.Call == nil || caller == nil {
		return opTerms{}
	}
	var run indexTerm
	if c.Call.Run != nil {
		run = toHashTerm(c.Call.Run.Hash)
	}
	return opTerms{
		subject: hashTerm(caller.Subject), actor: hashTerm(caller.Actor), tool: hashTerm(c.Call.Tool), key: hashTerm(c.Call.Key), run: run,
		trace: hashTerm(extractTraceID(c.Call.Traceparent)), correlation: hashTerm(c.Call.CorrelationID), isCompensation: c.Call.GetOptions().CompensatesOpID != "",
	}
}

func (p *partitionIndex) findOpTerms(ctx context.Context, id string) (opTerms, error) {
	if t, ok := p.recentOps[hashTerm(id)]; ok {
		return t, nil
	}
	if t, err := p.loadOpTerms(hashTerm(id)); err != nil || t.isStored {
		return t, err
	}
	op, err := p.loadOperation(ctx, id)
	if err != nil {
		return opTerms{}, err
	}
	return opTerms{
		subject: hashTerm(op.Subject), actor: hashTerm(op.Actor), tool: hashTerm(op.Tool), trace: hashTerm(op.Trace),
		correlation: hashTerm(op.Correlation), object: toHashTerm(op.Object), key: hashTerm(op.IdempotencyKey), once: toHashTerm(op.OnceKey), run: toHashTerm(op.RunHash),
		progress: callProgress{Tool: newToolName(op.Upstream, op.Tool)}, hasOutcome: !op.State.IsRunning(),
		isCompensation: op.compensatesOpID != "", isSettled: !op.State.IsRunning(), isUnknown: op.State == events.OutcomeUnknown,
	}, nil
}

// loadOperation reconstructs an operation from the log, as of the record before the one being indexed.
func (p *partitionIndex) loadOperation(ctx context.Context, id string) (*opState, error) {
	return p.getLookupView(ctx).loadOperation(id, p.openSegment.getEndPosition())
}

func (p *partitionIndex) getLookupView(ctx context.Context) *partitionView {
	if p.opLookupView == nil {
		p.opLookupView = newView(ctx, p, p.openSegment)
	}
	return p.opLookupView
}

// addNonOpEvent indexes an event that has no operation ID.
func (p *partitionIndex) addNonOpEvent(ctx context.Context, r *events.Record, e *events.Event, stats *slotCounts) error {
	s, described := p.openSegment, describeNonOpEvent(r, e)
	s.addPosting(fieldSubject, hashTerm(described.Subject), s.RecordCount)
	s.addPosting(fieldActor, hashTerm(described.Actor), s.RecordCount)
	s.addPosting(fieldTool, hashTerm(described.Tool), s.RecordCount)
	s.addPosting(fieldTrace, hashTerm(described.Trace), s.RecordCount)
	s.addPosting(fieldCorrelation, hashTerm(described.Correlation), s.RecordCount)
	s.addPosting(fieldReason, hashTerm(described.Reason), s.RecordCount)
	s.addPosting(fieldID, hashTerm(described.RelatedOpID), s.RecordCount|readOnlyFlag)
	s.addPosting(fieldKey, hashTerm(described.IdempotencyKey), s.RecordCount)
	s.addPosting(fieldRun, toHashTerm(described.RunHash), s.RecordCount)
	s.addPosting(fieldEvent, hashTerm(e.Kind), s.RecordCount)
	switch e.Kind {
	case events.ActionRefused:
		if r.Command.Call != nil {
			counts := stats.getToolCounts(toolName{})
			counts.CallCount++
			counts.RefusedCount++
		}
	case events.AdminActRecorded:
		s.addPosting(fieldEvent, hashTerm(described.AdminAct.Kind), s.RecordCount)
	case events.RefusalsCounted:
		p.addOverloadedCalls(described.RefusalCounts)
	case events.GrantIssued:
		s.addPosting(fieldID, hashTerm(e.Grant.ID), s.RecordCount)
	case events.GrantRevoked:
		s.addPosting(fieldID, hashTerm(e.KindSpecificID), s.RecordCount)
	case events.SubjectRevoked:
		s.addPosting(fieldID, hashTerm(formatSubjectRevocationID(r.Tenant, described.Subject)), s.RecordCount)
	case events.StandingApprovalIssued:
		s.addPosting(fieldID, hashTerm(e.StandingApproval.ID), s.RecordCount)
	case events.LogRestored:
		s.RestoredAt = r.Time
	case events.Configured:
		p.addPolicyScopes(r.Command.System.ExtractConfigure().Policy)
		s.CatalogChanges = append(s.CatalogChanges, catalogChange{Position: s.getEndPosition()})
	case events.SharedConfigCopied:
		p.addPolicyScopes(r.Command.System.ExtractConfigure().Policy)
		s.CatalogChanges = append(s.CatalogChanges, catalogChange{Position: s.getEndPosition()})
		upstreams := r.Command.System.SharedConfig.CatalogSource.Upstreams
		for _, name := range slices.Sorted(maps.Keys(upstreams)) {
			s.CatalogChanges = append(s.CatalogChanges, catalogChange{s.getEndPosition(), name, upstreams[name].ToolListing.Server})
		}
	case events.ToolsListed:
		s.CatalogChanges = append(s.CatalogChanges, catalogChange{s.getEndPosition(), e.Upstream, findToolListing(r, e.Upstream).Server})
	}
	// A segment is stored only after its erasures have been applied, so this call is repeated after a crash.
	if described.Erasure != nil && p.onErasure != nil {
		return p.onErasure(ctx, described.Erasure)
	}
	return nil
}
