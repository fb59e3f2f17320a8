package console

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"writ/events"
	"writ/services/console/render"
	"writ/services/decide"
	"writ/services/ingress"
)

// cardsPerPage is the page size of the inbox.
const cardsPerPage = 25

// approvalCard is the view of an operation on which a user approves, denies or resolves it.
type approvalCard struct {
	*ingress.InspectionView
	Arguments render.Document
	Changes   []render.Change
	Payloads  []namedDocument
	// IsTruncated is set if any payload is truncated. IsStandalone is set on the operation's own page.
	IsTruncated, IsStandalone bool
	// HasVoted is set if the user has approved the operation. The others are set if writ would accept that action from the user.
	HasVoted, CanApprove, CanEdit, CanResolve bool
	// SharedHost is the agent host that made the call, if the user's session was created inside it.
	SharedHost string
	// CanOpenSources is set if the user may open the earlier calls of the operation's subject.
	CanOpenSources bool
}

type namedDocument struct {
	Name string
	render.Document
}

func newCard(op *ingress.InspectionView, principal *events.Principal, limits render.DisplayLimits) *approvalCard {
	c := &approvalCard{InspectionView: op, Arguments: render.FlattenJSON(op.Args, limits)}
	c.IsTruncated = c.Arguments.IsTruncated()
	for _, p := range render.ListPayloads(&op.Inspection, limits) {
		d := render.FlattenJSON(p.JSON, limits)
		c.Payloads, c.IsTruncated = append(c.Payloads, namedDocument{p.Name, d}), c.IsTruncated || d.IsTruncated()
	}
	c.HasVoted, c.SharedHost = hasVoted(op.Approval, principal), decide.FindSharedHost(principal, op.Caller)
	c.CanResolve, c.CanOpenSources = c.SharedHost == "" && decide.CanResolve(op.Op, principal), isOperatorOrSubject(principal, op.Op)
	if !c.IsAwaitingApproval() {
		return c
	}
	c.Changes = render.ListExpectedChanges(&op.Inspection, limits)
	c.CanApprove = c.SharedHost == "" && decide.IsApprover(op.Op, principal)
	c.CanEdit = c.CanApprove && !op.Erased && decide.IsEditable(op.Op)
	return c
}

// isOperatorOrSubject reports whether principal, who may view op, may also view the other operations of op's subject.
func isOperatorOrSubject(principal *events.Principal, op *events.Op) bool {
	return principal.IsOperator() || principal.Subject == op.Subject
}

// IsAwaitingApproval reports whether the operation awaits approval.
func (c *approvalCard) IsAwaitingApproval() bool { return c.State == events.AwaitingApproval }

// AllowsStandingApproval reports whether a standing approval, which counts as a single vote, could cover such calls.
func (c *approvalCard) AllowsStandingApproval() bool {
	return c.CanApprove && c.Tool != events.PlanTool && !slices.ContainsFunc(c.Approval.Quorums, func(q events.Quorum) bool { return q.Count > 1 })
}

// ComputeDecisionID identifies the decision that the card requests. If it changes, the page shows a new card instead of updating
// the old one.
func (c *approvalCard) ComputeDecisionID() string {
	if c.IsAwaitingApproval() {
		return fmt.Sprint(c.ID, " approve ", c.Approval.FactsRef, " ", events.FormatQuotaCharges(c.Approval.ExceededQuotas))
	}
	return c.ID + " " + string(c.State)
}

type inboxQuery struct {
	After       string `json:"after,omitempty"`
	SeenVersion string `json:"seen,omitempty"`
	Kind        string `json:"only,omitempty"`
}

type inboxView struct {
	Cards []*approvalCard
	// WithheldTools are the tools that await the operator's review.
	WithheldTools []contractCard
	TotalCount    int
	// Kind is the selected tab, or empty for all kinds.
	Kind                string
	Version, NextCursor string
	Tabs                []navigationLink
	// FirstPageURL and NextPageURL are empty if there is no such page.
	FirstPageURL, NextPageURL string
}

// CountItems returns the number of operations and tools that need the user's action.
func (v *inboxView) CountItems() int { return v.TotalCount + len(v.WithheldTools) }

func (c *Console) buildInboxView(req *request, query *inboxQuery) (*inboxView, error) {
	if req.principal.HasRole(events.RoleAuditor) && !req.principal.IsOperator() {
		return nil, &pageRedirect{"/audit"}
	}
	topic := map[string]events.Topic{"approvals": events.TopicApprovals, "unsettled": events.TopicUnsettled}[query.Kind]
	if topic == "" && query.Kind != "" {
		return nil, newRefusal(events.InvalidRequest, fmt.Sprintf("only must be approvals or unsettled, but is %.80q", query.Kind))
	}
	// The version ends with that of the catalog, on which the withheld tools depend.
	catalogChanged := c.Ingress.Policy.WatchCatalog()
	tools, err := c.Ingress.Policy.LoadCatalog(req.Context())
	if err != nil {
		return nil, err
	}
	versionSuffix := fmt.Sprint(".", tools.Source.Version)
	listQuery := events.Query{Topic: cmp.Or(topic, events.TopicInbox), After: query.After, Limit: cardsPerPage}
	listing, err := c.waitForChange(req, listQuery, strings.TrimSuffix(query.SeenVersion, versionSuffix), catalogChanged)
	if err != nil {
		return nil, err
	}
	view := &inboxView{TotalCount: listing.TotalCount, Kind: query.Kind, Version: computeVersion(listing) + versionSuffix, NextCursor: listing.NextCursor, Tabs: []navigationLink{
		{"All", "/", topic == ""}, {"Approvals", "/?only=approvals", query.Kind == "approvals"}, {"Unsettled", "/?only=unsettled", query.Kind == "unsettled"},
	}}
	if req.principal.IsOperator() && topic == "" {
		if view.WithheldTools, err = c.listWithheldTools(req); err != nil {
			return nil, err
		}
	}
	for _, op := range listing.Ops {
		inspection, err := c.buildInspection(req, op, listing)
		if err != nil {
			return nil, err
		}
		card := newCard(inspection, req.principal, render.ListLimits)
		card.Args, card.Object, card.Result = nil, nil, nil // do not retain a whole page of large payloads
		if card.PreviousContent != nil {
			card.PreviousContent.Text = ""
		}
		view.Cards = append(view.Cards, card)
	}
	firstPageURL := "/?only=" + url.QueryEscape(query.Kind)
	if query.After != "" {
		view.FirstPageURL = firstPageURL
	}
	if listing.NextCursor != "" {
		view.NextPageURL = firstPageURL + "&after=" + listing.NextCursor
	}
	return view, nil
}
