package upstream

import (
	"context"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"writ/events"
)

// toolList is the tools that one session lists. It is immutable.
type toolList struct {
	contracts []events.Contract
	// initialNames holds the names that the session listed before it announced a change.
	initialNames map[string]bool
}

func (se *session) recordToolList(contracts []events.Contract) {
	list := &toolList{contracts: contracts, initialNames: map[string]bool{}}
	if previous := se.toolList.Load(); previous != nil && se.hasAnnouncedTools.Load() {
		list.initialNames = previous.initialNames
	} else {
		for _, contract := range contracts {
			list.initialNames[contract.Name] = true
		}
	}
	se.toolList.Store(list)
}

// mergeToolLists returns tools, the tools of newest, together with those that only other live sessions list. One session's list
// therefore takes no tool from another. addedNames lists the tools that every session which has them added at run time.
func (s *Server) mergeToolLists(ctx context.Context, newest *session, tools []events.Contract) (merged []events.Contract, addedNames []string) {
	sessions := []*session{newest}
	s.mu.Lock()
	for _, sl := range append(slices.Collect(maps.Values(s.slotsByScope)), s.spareSlot) {
		if sl != nil && sl.session != nil && sl.session != newest && sl.startErr == nil {
			sessions = append(sessions, sl.session)
		}
	}
	s.mu.Unlock()
	sessions = slices.DeleteFunc(sessions, func(se *session) bool { return se != newest && (se.ctx.Err() != nil || se.link.checkHealth() != nil) })
	refreshToolLists(ctx, sessions[1:], tools)
	contractsByName, isInitial := map[string]events.Contract{}, map[string]bool{}
	for _, se := range sessions {
		list := se.toolList.Load()
		for _, contract := range list.contracts {
			// The lowest revision is used, so that the result does not depend on the order of the sessions.
			if other, ok := contractsByName[contract.Name]; !ok || contract.Revision < other.Revision {
				contractsByName[contract.Name] = contract
			}
			isInitial[contract.Name] = isInitial[contract.Name] || list.initialNames[contract.Name]
		}
	}
	for _, contract := range tools {
		contractsByName[contract.Name] = contract
	}
	merged = slices.SortedFunc(maps.Values(contractsByName), func(a, b events.Contract) int { return strings.Compare(a.Name, b.Name) })
	for _, contract := range merged {
		if !isInitial[contract.Name] {
			addedNames = append(addedNames, contract.Name)
		}
	}
	return merged, addedNames
}

// refreshToolLists lists the tools of each session that has announced a change, or that has a tool which newestTools lacks, because
// the server may have removed that tool from all sessions.
func refreshToolLists(ctx context.Context, sessions []*session, newestTools []events.Contract) {
	const maxConcurrentListings = 16
	ctx, cancel := context.WithTimeout(ctx, auxiliaryTimeout)
	defer cancel()
	isListed := map[string]bool{}
	for _, contract := range newestTools {
		isListed[contract.Name] = true
	}
	var listings errgroup.Group
	listings.SetLimit(maxConcurrentListings)
	for _, se := range sessions {
		if se.toolsByName.Load() == nil || slices.ContainsFunc(se.toolList.Load().contracts, func(c events.Contract) bool { return !isListed[c.Name] }) {
			listings.Go(func() error {
				_, err := se.listTools(ctx)
				return err
			})
		}
	}
	_ = listings.Wait() // After an error, the session's previous list is used.
}
