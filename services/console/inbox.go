package console

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"strconv"
	"time"

	"writ/events"
	"writ/events/api"
)

const (
	// defaultPageSize is the page size of a list if the request has no limit.
	defaultPageSize = 100
	// maxPageBytes ends a page early, to limit the memory that large payloads use.
	maxPageBytes = 32 << 20
	// longPollTimeout is how long a request waits for a change. minPollInterval is the minimum time between its queries.
	longPollTimeout = 20 * time.Second
	minPollInterval = 200 * time.Millisecond
	// fallbackPollInterval limits the delay if a change notification is lost.
	fallbackPollInterval = 3 * time.Second
)

type pageQuery struct {
	After string `json:"after,omitempty"`
	Limit int    `json:"limit,omitzero"`
	// Run restricts the list to the operations of the runs with that name.
	Run string `json:"run,omitempty"`
	// SeenVersion is the version of the page that the client already has.
	SeenVersion string `json:"seen,omitempty"`
}

func (c *Console) newListHandler(topic events.Topic) func(*request, *pageQuery) (*api.Inbox, error) {
	return func(req *request, input *pageQuery) (*api.Inbox, error) {
		listing, err := c.waitForChange(req, events.Query{Topic: topic, Run: input.Run, After: input.After, Limit: cmp.Or(input.Limit, defaultPageSize)}, input.SeenVersion, nil)
		if err != nil {
			return nil, err
		}
		page, totalBytes := &api.Inbox{Total: listing.TotalCount, Next: listing.NextCursor, Version: computeVersion(listing)}, 0
		for i, op := range listing.Ops {
			if totalBytes > maxPageBytes {
				page.Next = listing.Ops[i-1].ID
				break
			}
			inspection, err := c.buildInspection(req, op, listing)
			if err != nil {
				return nil, err
			}
			page.Operations, totalBytes = append(page.Operations, &inspection.Inspection), totalBytes+len(inspection.Args)+len(inspection.Object)+len(inspection.Facts)+len(inspection.Evidence)+len(inspection.Result)
			if inspection.PreviousContent != nil {
				totalBytes += len(inspection.PreviousContent.Text)
			}
		}
		return page, nil
	}
}

// waitForChange returns the result of query once its version differs from seenVersion, after longPollTimeout, or when interrupt,
// which may be nil, is closed.
func (c *Console) waitForChange(req *request, query events.Query, seenVersion string, interrupt <-chan struct{}) (*events.QueryResult, error) {
	for deadline := time.Now().Add(longPollTimeout); ; {
		notification := c.Ingress.Policy.WatchInbox()
		response, err := c.Ingress.Policy.Query(req.Context(), req.principal, query)
		if err != nil {
			return nil, err
		}
		if computeVersion(response.QueryResult) != seenVersion || time.Now().After(deadline) {
			return response.QueryResult, nil
		}
		time.Sleep(minPollInterval) // each query makes the leader scan its operations
		select {
		case <-notification:
		case <-time.After(fallbackPollInterval):
		case <-interrupt:
			return response.QueryResult, nil
		case <-req.Context().Done():
			return response.QueryResult, nil
		}
	}
}

func computeVersion(listing *events.QueryResult) string {
	h := fnv.New64a()
	for _, op := range listing.Ops {
		_, _ = fmt.Fprint(h, op.LastRef) // writes to a hash never fail
	}
	_, _ = fmt.Fprint(h, listing.AbandonedOpIDs)
	return strconv.Itoa(listing.TotalCount) + "-" + strconv.FormatUint(h.Sum64(), 36)
}
