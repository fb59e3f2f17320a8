package sim

import (
	_ "embed"
	"fmt"
	"strings"
	"time"

	"writ/events"
	"writ/services/decide/catalog"
	"writ/simulation/testutil"
)

//go:embed bank.yaml
var bankYAML string

// These constants repeat settings of bank.yaml for the model.
const (
	approvalTTL  = 2 * time.Minute
	repeatWindow = 2 * time.Minute
	handleTTL    = time.Minute
)

var (
	toolsByUpstream = map[string][]string{
		"bank": {"find", "get", "launch", "pay", "put", "refund", "send", "set", "ship"},
		"kit":  {"book", "rate"},
		"web":  {"close", "open", "search", "use"},
	}
	readTools       = []string{"get", "find", "rate", "search"}
	orderTools      = []string{"get", "ship", "launch"}
	pageTools       = []string{"put", "set"}
	handleTools     = []string{"use", "close"}
	budgetedTools   = []string{"pay", "send"}
	onceTools       = []string{"refund", "book"}
	scopedTools     = []string{"ship", "pay"}
	repeatableTools = []string{"open", "use"}
)

// policyVariant is one of the policies that the simulated operator switches between.
type policyVariant int

const (
	variantDefault policyVariant = iota
	// variantStrict has more rules and very low limits, and send does not deduplicate.
	variantStrict
	variantObserve
	// variantMisspelled names an unknown tool, so writ must refuse it.
	variantMisspelled
)

func (variant policyVariant) formatYAML() string {
	switch variant {
	case variantStrict:
		return strings.Replace(bankYAML, ", deduplicates: {}", "", 1) +
			"  - {name: frozen, tools: [set], then: deny}\n" +
			"  - {name: checked, tools: [pay, ship], when: args.n > 20, then: approve, approvers: {subjects: [fay]}}\n" +
			"limits: {open_per_subject: 5, upstream_queue: 2, object_queue: 1}\n"
	case variantObserve:
		return bankYAML + "observe: true\n"
	case variantMisspelled:
		return bankYAML + "  - {tools: [shp], then: deny}\n"
	}
	return bankYAML
}

// approvalRequirement is a number of eligible users who must approve.
type approvalRequirement struct {
	approverCount int
	isEligible    func(voter *holder) bool
}

func requireSubjectApproval(r *request) approvalRequirement {
	return approvalRequirement{1, func(voter *holder) bool {
		return voter.IsOperator() || voter.Subject == r.caller.Subject && voter.Tenant == r.caller.Tenant
	}}
}

// evaluateRules is a naive reimplementation of the rules. It returns whether they deny r to its caller or to any delegating agent,
// and which approvals r requires.
func (variant policyVariant) evaluateRules(r *request, isTainted bool) (isDenied bool, requirements []approvalRequirement) {
	if variant == variantObserve {
		return false, nil
	}
	needsApproval := false
	for h := r.caller; h != nil && (h == r.caller || !h.IsUser); h = h.parent {
		isBossExempt := h.Actor == "boss" && r.amount <= 50
		switch r.tool {
		case "pay":
			isDenied = isDenied || r.amount > 90 || h.Actor == "intern"
			needsApproval = needsApproval || r.amount > 20 && !isBossExempt
		case "ship":
			needsApproval = needsApproval || !isBossExempt
		case "set":
			isDenied = isDenied || variant == variantStrict || h.Actor == "intern"
		}
	}
	isDenied = isDenied || r.tool == "put" && r.amount > 90
	needsApproval = needsApproval || r.tool == "launch" || r.tool == "search" && r.amount > 50 || r.tool == "send" && isTainted
	if r.tool == "pay" && r.amount > 50 {
		requirements = append(requirements, approvalRequirement{2, func(voter *holder) bool {
			return voter.Tenant == r.caller.Tenant && voter.HasRole("finance") && voter.Subject != r.caller.Subject
		}})
	}
	if variant == variantStrict && r.amount > 20 && (r.tool == "pay" || r.tool == "ship") {
		requirements = append(requirements, approvalRequirement{1, func(voter *holder) bool { return voter.Tenant == r.caller.Tenant && voter.Subject == "fay" }})
	}
	if needsApproval && requirements == nil {
		requirements = []approvalRequirement{requireSubjectApproval(r)}
	}
	return isDenied, requirements
}

func buildContract(tool string, edition int) events.Contract {
	extraMembers := ""
	switch tool {
	case "put":
		extraMembers = `,"annotations":{"idempotentHint":true}`
	case "pay":
		extraMembers = fmt.Sprintf(`,"title":"%d","inputSchema":{"properties":{"id":{},"n":{"minimum":0}}}`, edition)
	}
	return testutil.Must(catalog.ParseContract(fmt.Appendf(nil, `{"name":%q%s}`, tool, extraMembers)))
}
