package projections

import (
	"iter"
	"slices"
	"strconv"

	"writ/events"
)

// formatToolPrefix returns the key prefix of one tool's rows. Quoting ensures that no prefix is a prefix of another.
func formatToolPrefix(upstream, tool string) string {
	return strconv.Quote(upstream) + strconv.Quote(tool)
}

// indexClaimByTool indexes the once key and the leased object of a starting operation by upstreamName, the current name of its
// upstream, and by that upstream's own name for its tool.
func (a recordApplier) indexClaimByTool(op *events.Op, upstreamName string) {
	claim := &op.GetDetails().Claim
	if claim.OnceKey.IsZero() && claim.LeaseExpires == 0 {
		return
	}
	tool := op.Tool // an MCP method has no contract
	if upstream := a.catalogSource.Upstreams[upstreamName]; upstream != nil {
		if i := slices.IndexFunc(upstream.Pinned, func(c events.Contract) bool { return c.Revision == op.Revision }); i >= 0 {
			tool = upstream.Pinned[i].Name
		}
	}
	prefix := formatToolPrefix(upstreamName, tool)
	if !claim.OnceKey.IsZero() {
		a.onceKeysByTool.putEncoded(prefix+claim.OnceKey.String(), new(claim.OnceKey))
	}
	if claim.LeaseExpires != 0 {
		a.leasesByTool.putEncoded(prefix+claim.Object.String(), new(claim.Object))
	}
}

// FindOnceHolderByTool returns an operation that still holds a once key acquired by a call of tool, or nil. tool is the upstream's
// own name for the tool.
func (s *State) FindOnceHolderByTool(upstream, tool string) *events.Op {
	for key := range s.onceKeysByTool.scan(formatToolPrefix(upstream, tool), "") {
		if holder := s.FindOnceHolder(*key); holder != nil {
			return holder
		}
	}
	return nil
}

// ScanLeasedObjects yields every object that a call of tool has leased, including those whose leases have expired.
func (s *State) ScanLeasedObjects(upstream, tool string) iter.Seq[Object] {
	return func(yield func(Object) bool) {
		for object := range s.leasesByTool.scan(formatToolPrefix(upstream, tool), "") {
			if !yield(s.FindObject(*object)) {
				return
			}
		}
	}
}
