package eventfeed

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"writ/events"
	"writ/events/logentry"
	"writ/projections"
	"writ/services/decide"
)

// maxTrackedOps limits the unfinished operations that an extractor remembers. It asks the leader about any other.
const maxTrackedOps = 1 << 15

// opInfo holds the properties of an operation that its changes share. It is immutable, and contains no decrypted payload.
type opInfo struct {
	decide.OpOwner
	actor, tool, upstream string
	isEffect              bool
	key, correlation      string
	runName               events.Sealed
	// compensatedOpID is the operation that this one compensates, if any.
	compensatedOpID string
	// hasApproval reports that the operation has requested approval, so it may have an approver's message.
	hasApproval bool
}

// setCallFields copies the caller's identifiers from call.
func (o *opInfo) setCallFields(call *events.Call) {
	o.correlation = call.CorrelationID
	if call.GetOptions().PlanID == "" { // A step's key is internal to the planner.
		o.key = call.Key
	}
	if call.Run != nil {
		o.runName = call.Run.Name
		o.runName.Data = bytes.Clone(o.runName.Data) // Data aliases the whole entry.
	}
}

// change is one event of the feed.
type change struct {
	projections.StateChange
	position position
	time     events.Time
	op       *opInfo
}

// extractor converts consecutive entries of one partition to changes. It is not safe for concurrent use.
type extractor struct {
	service   *Service
	partition int
	opsByID   *simplelru.LRU[string, *opInfo]
}

func newExtractor(s *Service, partition int) *extractor {
	opsByID, _ := simplelru.NewLRU[string, *opInfo](maxTrackedOps, nil) // NewLRU fails only for a size below 1.
	return &extractor{s, partition, opsByID}
}

// appendChanges appends the changes of entry to changes. They depend only on the log, so every node assigns the same positions.
func (x *extractor) appendChanges(ctx context.Context, changes []change, entry *logentry.Entry) ([]change, error) {
	for i := range entry.Frames {
		record, err := entry.Frames[i].DecodeRecord()
		if err != nil {
			return nil, err
		}
		x.trackOps(record)
		stateChanges := projections.ListStateChanges(record)
		for index := 0; index < len(stateChanges); index++ {
			c := stateChanges[index]
			op, err := x.loadOp(ctx, c.OpID)
			if err != nil {
				return nil, err
			}
			changes = append(changes, change{c, position{events.NewRef(entry.Head.Seq, i), uint(index)}, record.Time, op})
			if !c.State.IsRunning() {
				x.opsByID.Remove(c.OpID)
			}
			isListed := func(other projections.StateChange) bool { return other.OpID == op.compensatedOpID }
			if state := c.ComputeCompensatedState(); state != "" && op.compensatedOpID != "" && !slices.ContainsFunc(stateChanges, isListed) {
				stateChanges = append(stateChanges, projections.StateChange{OpID: op.compensatedOpID, State: state})
			}
		}
	}
	return changes, nil
}

// trackOps updates x.opsByID for the operations that record creates or holds for approval.
func (x *extractor) trackOps(record *events.Record) {
	for i := range record.Events {
		switch e := &record.Events[i]; e.Kind {
		case events.CallAccepted:
			caller, call := record.Command.ResolveCaller(), record.Command.Call
			op := &opInfo{
				Tenant: caller.Tenant, Subject: caller.Subject, GrantID: caller.GrantID, Workload: caller.Workload, Issuer: caller.Issuer,
				actor: caller.Actor, tool: call.Tool, upstream: e.Upstream, isEffect: e.IsEffect, hasApproval: e.Approval != nil,
			}
			if op.setCallFields(call); call.GetOptions().CompensatesOpID == e.RelatedOpID() {
				op.compensatedOpID = e.RelatedOpID()
			}
			x.opsByID.Add(e.OpID, op)
		case events.ApprovalRequested:
			if op, isTracked := x.opsByID.Get(e.OpID); isTracked {
				op = new(*op)
				op.hasApproval = true
				x.opsByID.Add(e.OpID, op)
			}
		}
	}
}

// loadOp returns the properties of the operation opID, from the leader and the log if it is not tracked.
func (x *extractor) loadOp(ctx context.Context, opID string) (*opInfo, error) {
	if op, isTracked := x.opsByID.Get(opID); isTracked {
		return op, nil
	}
	current, root, err := x.service.fetchOp(ctx, x.partition, opID)
	if err != nil {
		return nil, err
	}
	details := current.GetDetails()
	op := &opInfo{
		Tenant: current.Tenant, Subject: current.Subject, GrantID: current.GrantID,
		actor: current.Actor, tool: current.Tool, upstream: current.Upstream, isEffect: current.IsEffect, hasApproval: details.Approval != nil,
	}
	if root != nil {
		op.Workload, op.Issuer = root.Workload, root.Issuer
	}
	if details.Compensates {
		op.compensatedOpID = details.PredecessorID
	}
	record, err := x.service.opts.Policy.ReadPartitionRecord(ctx, x.partition, current.CallRef)
	if err == nil {
		op.setCallFields(record.Command.Call)
	} else if !errors.Is(err, events.ErrArchiveUnavailable) { // A missing archive file must not stop every stream of the partition.
		return nil, err
	}
	x.opsByID.Add(opID, op)
	return op, nil
}
