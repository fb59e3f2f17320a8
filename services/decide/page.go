package decide

import (
	"cmp"
	"slices"

	"writ/events"
)

// opPage counts matching operations, and retains those with the lowest IDs after cursor. Only the retained operations are sorted.
type opPage struct {
	cursor            string
	limit, totalCount int
	// ops holds at most limit+1 operations, sorted by ID.
	ops []*events.Op
}

func newOpPage(cursor string, limit int) *opPage { return &opPage{cursor: cursor, limit: limit} }

// newCollector returns a predicate for State.ListLiveOps that adds the operations that satisfy match to p. The predicate always
// returns false, so ListLiveOps has nothing to sort.
func (p *opPage) newCollector(match func(*events.Op) bool) func(*events.Op) bool {
	return func(op *events.Op) bool {
		if !match(op) {
			return false
		}
		if p.totalCount++; op.ID > p.cursor && (len(p.ops) <= p.limit || op.ID < p.ops[p.limit].ID) {
			i, _ := slices.BinarySearchFunc(p.ops, op.ID, func(op *events.Op, id string) int { return cmp.Compare(op.ID, id) })
			p.ops = slices.Insert(p.ops, i, op)
			p.ops = p.ops[:min(len(p.ops), p.limit+1)]
		}
		return false
	}
}

func (p *opPage) buildResult() *events.QueryResult {
	if len(p.ops) > p.limit {
		return &events.QueryResult{Ops: p.ops[:p.limit], TotalCount: p.totalCount, NextCursor: p.ops[p.limit-1].ID}
	}
	return &events.QueryResult{Ops: p.ops, TotalCount: p.totalCount}
}
