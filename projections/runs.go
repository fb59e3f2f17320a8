package projections

import (
	"iter"
	"slices"
	"strconv"

	"writ/events"
)

const (
	// runPageSize is the maximum number of effects in one row, so that adding an effect to a long run rewrites only a small row.
	runPageSize = 64
	// maxCachedRunPages is the size at which the read cache of run pages is cleared.
	maxCachedRunPages = 1 << 12
)

// RunEffect is an effect in a run, in any state but not_started.
type RunEffect struct {
	OpID        string      `msgpack:"o"`
	TurnHash    events.Hash `msgpack:"t"`
	Fingerprint events.Hash `msgpack:"f"`
}

// runPage holds consecutive effects of one run scope. Pages are numbered from 0 and are never deleted, so a page may be empty.
type runPage struct {
	Effects []RunEffect `msgpack:"e,omitempty"`
}

// runTables holds the tables of the run rule.
type runTables struct {
	runPages *table[runPage]
	// answeredOpIDsByTurn lists the effects of other turns that have answered a call of each turn.
	answeredOpIDsByTurn *table[[]string]
}

func newRunTables(s *State) runTables {
	tables := runTables{newTable[runPage](s, "r", true), newTable[[]string](s, "R", false)}
	tables.runPages.cacheCapacity = maxCachedRunPages
	return tables
}

func formatRunPageKey(scope events.Hash, pageNumber int) string {
	return formatHashKey(scope) + strconv.Itoa(pageNumber)
}

// scanRunPages yields the number and the content of each page of scope, in order.
func (s *State) scanRunPages(scope events.Hash) iter.Seq2[int, *runPage] {
	return func(yield func(int, *runPage) bool) {
		for pageNumber := 0; ; pageNumber++ {
			if page := s.runPages.get(formatRunPageKey(scope, pageNumber)); page == nil || !yield(pageNumber, page) {
				return
			}
		}
	}
}

// ScanRunEffects yields the effects in scope, which identifies one tool in one run, oldest first.
func (s *State) ScanRunEffects(scope events.Hash) iter.Seq[*RunEffect] {
	return func(yield func(*RunEffect) bool) {
		for _, page := range s.scanRunPages(scope) {
			for i := range page.Effects {
				if !yield(&page.Effects[i]) {
					return
				}
			}
		}
	}
}

// ListAnsweredOpIDs returns the effects of other turns that have answered a call of the turn with turnHash.
func (s *State) ListAnsweredOpIDs(turnHash events.Hash) []string {
	return derefOrZero(s.answeredOpIDsByTurn.get(formatHashKey(turnHash)))
}

// BuildRunDetails returns the RunDetails of the operation that the CallAccepted event e creates for a call in run.
func BuildRunDetails(run *events.Run, e *events.Event) *events.RunDetails {
	return &events.RunDetails{Hash: run.Hash, TurnHash: run.TurnHash, Scopes: e.RunScopes, UnseenOpIDs: run.UnseenOpIDs}
}

// updateRunIndex adds op to its run scopes or removes it, if its state has changed from or to not_started.
func (s *State) updateRunIndex(op *events.Op, wasIndexed bool) {
	run, isIndexed := op.GetDetails().Run, op.State != events.NotStarted
	if run == nil || wasIndexed == isIndexed {
		return
	}
	for _, scope := range run.Scopes {
		if isIndexed {
			s.addRunEffect(scope, RunEffect{OpID: op.ID, TurnHash: run.TurnHash, Fingerprint: op.Fingerprint})
		} else {
			s.removeRunEffect(scope, op.ID)
		}
	}
}

func (s *State) addRunEffect(scope events.Hash, effect RunEffect) {
	openPageNumber := 0
	for pageNumber, page := range s.scanRunPages(scope) {
		if openPageNumber = pageNumber; len(page.Effects) == runPageSize {
			openPageNumber++
		}
	}
	page := s.runPages.getForUpdate(formatRunPageKey(scope, openPageNumber))
	page.Effects = append(page.Effects, effect)
}

func (s *State) removeRunEffect(scope events.Hash, opID string) {
	hasOpID := func(effect RunEffect) bool { return effect.OpID == opID }
	for pageNumber, page := range s.scanRunPages(scope) {
		if slices.ContainsFunc(page.Effects, hasOpID) {
			page.Effects = removeFunc(page.Effects, hasOpID)
			s.runPages.put(formatRunPageKey(scope, pageNumber), page)
			return
		}
	}
}

// markAnswered records that op has answered the record's call, if that call is in another turn of the run of op.
func (a recordApplier) markAnswered(op *events.Op) {
	callRun, opRun := a.Command.Call.Run, op.GetDetails().Run
	if callRun == nil || opRun == nil || callRun.Hash != opRun.Hash || callRun.TurnHash == opRun.TurnHash {
		return
	}
	if opIDs := a.ListAnsweredOpIDs(callRun.TurnHash); !slices.Contains(opIDs, op.ID) {
		a.answeredOpIDsByTurn.put(formatHashKey(callRun.TurnHash), new(append(opIDs, op.ID)))
	}
}
