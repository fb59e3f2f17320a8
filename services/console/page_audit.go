package console

import (
	"fmt"
	"strings"
	"time"

	"writ/events"
	"writ/events/auditapi"
)

const recordsPerPage = 50

type auditQuery struct {
	auditapi.Filter `json:",inline"`
	// Within is a duration. It selects the records newer than that.
	Within string `json:"within,omitempty"`
	// FromDate and ToDate are the first and the last UTC day of the records.
	FromDate string `json:"from,omitempty"`
	ToDate   string `json:"to,omitempty"`
	After    string `json:"after,omitempty"`
}

type auditView struct {
	*auditQuery
	Records     []auditapi.Record
	States      []events.State
	TimeRanges  []string
	NextPageURL string
}

// HasSecondaryFilter reports whether one of the filters that the page collapses by default is set.
func (q *auditQuery) HasSecondaryFilter() bool {
	return q.Actor+q.Object+q.Once+q.IdempotencyKey+q.Correlation+q.Run+q.Op+q.Trace+q.Event+q.Within+string(q.State)+string(q.Reason) != ""
}

// buildFilter returns Filter with the time range that Within, FromDate and ToDate select.
func (q *auditQuery) buildFilter() (auditapi.Filter, error) {
	filter := q.Filter
	if within, err := events.ParseDuration(q.Within); err == nil {
		filter.Since = events.Now().Add(-within)
	} else if q.Within != "" {
		return filter, newRefusal(events.InvalidRequest, fmt.Sprintf("within must be a duration with a unit, such as 24h, but is %.80q", q.Within))
	}
	for name, text := range map[string]string{"from": q.FromDate, "to": q.ToDate} {
		date, err := time.Parse(time.DateOnly, strings.TrimSpace(text))
		switch {
		case text == "":
		case err != nil:
			return filter, newRefusal(events.InvalidRequest, fmt.Sprintf("%s must be a date, such as 2027-01-31, but is %.80q", name, text))
		case name == "from":
			filter.Since = max(filter.Since, events.FromTime(date))
		default:
			filter.Until = max(events.FromTime(date.AddDate(0, 0, 1))-1, 1)
		}
	}
	return filter, nil
}

func (c *Console) buildAuditView(req *request, params *auditQuery) (*auditView, error) {
	filter, err := params.buildFilter()
	if err != nil {
		return nil, err
	}
	page, err := c.Audit.Search(req.Context(), req.principal, auditapi.Query{Filter: filter, NewestFirst: true, Cursor: params.After, Limit: recordsPerPage})
	if err != nil {
		return nil, err
	}
	view := &auditView{auditQuery: params, Records: page.Records, TimeRanges: []string{"15m", "1h", "24h", "168h"}, States: []events.State{
		events.AwaitingApproval, events.NotStarted, events.Started, events.Committed, events.Failed,
		events.ResponseLost, events.OutcomeUnknown, events.Compensated,
	}}
	if page.HasMore {
		nextQuery := req.URL.Query()
		nextQuery.Set("after", page.NextCursor)
		view.NextPageURL = "/audit?" + nextQuery.Encode()
	}
	return view, nil
}
