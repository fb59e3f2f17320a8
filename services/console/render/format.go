package render

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"writ/events"
	"writ/events/agenthost"
	"writ/events/api"
	"writ/events/canon"
)

// FormatNumber formats n with commas as thousands separators.
func FormatNumber[N int | int64 | uint64](n N) string {
	s := fmt.Sprint(n)
	for i := len(s) - 3; i > 0 && s[i-1] != '-'; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	return s
}

// FormatCount formats n followed by noun, which is pluralized with an s unless n is 1.
func FormatCount(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return FormatNumber(n) + " " + noun
}

// FormatRelativeTime formats t relative to now, such as "in 14m" or "3h ago".
func FormatRelativeTime(t, now events.Time) string {
	d := t.Sub(now)
	var text string
	switch magnitude := d.Abs(); {
	case magnitude < 90*time.Second:
		text = strconv.Itoa(int(magnitude.Seconds())) + "s"
	case magnitude < 90*time.Minute:
		text = strconv.Itoa(int(magnitude.Round(time.Minute).Minutes())) + "m"
	case magnitude < 48*time.Hour:
		text = strconv.Itoa(int(magnitude.Round(time.Hour).Hours())) + "h"
	default:
		text = strconv.Itoa(int(magnitude.Round(24*time.Hour).Hours()/24)) + "d"
	}
	if d > 0 {
		return "in " + text
	}
	return text + " ago"
}

// DescribeApprovers describes the approvers that quorums require for a call by subject.
func DescribeApprovers(quorums []events.Quorum, subject string) string {
	var parts []string
	for _, q := range quorums {
		approvers := slices.Clone(q.Subjects)
		switch {
		case q.Role != "" && q.AllowSelf:
			approvers = append(approvers, "role "+q.Role)
		case q.Role != "":
			approvers = append(approvers, "role "+q.Role+" (not "+subject+")")
		case len(approvers) == 0:
			approvers = []string{subject, "the operator"}
		}
		part := strings.Join(approvers, " or ")
		if q.Count > 1 {
			part = fmt.Sprintf("%d people: %s", q.Count, part)
		}
		parts = append(parts, part+q.DescribeRequirements())
	}
	return strings.Join(parts, "; and ")
}

// DescribePause describes the calls that p matches.
func DescribePause(p events.Pause) string {
	description := "all calls"
	if p.EffectsOnly {
		description = "all effects"
	}
	for _, part := range [][2]string{{" of ", p.Tool}, {" by ", p.Actor}, {" for ", p.Subject}, {" in tenant ", p.Tenant}} {
		if part[1] != "" {
			description += part[0] + part[1]
		}
	}
	return description
}

// Tone selects the color in which a state is displayed.
type Tone string

// Tones. The values are CSS class names in the console.
const (
	ToneSuccess Tone = "success"
	ToneWarning Tone = "warning"
	ToneError   Tone = "error"
	ToneNeutral Tone = "neutral"
)

// SelectTone returns the tone for state.
func SelectTone(state events.State) Tone {
	switch {
	case state.HasTakenEffect():
		return ToneSuccess
	case state.IsRunning():
		return ToneWarning
	case state == events.Failed || state == events.OutcomeUnknown:
		return ToneError
	}
	return ToneNeutral
}

// ListDelegationChain returns the subject, delegators and actor of p, in order of delegation.
func ListDelegationChain(p *events.Principal) []string {
	return slices.DeleteFunc(slices.Concat([]string{p.Subject}, p.Delegators, []string{p.Actor}), func(name string) bool { return name == "" })
}

// DescribeCaller describes the delegation chain, workload and tenant of p.
func DescribeCaller(p *events.Principal) string {
	description := strings.Join(ListDelegationChain(p), " → ")
	if p.Host != "" {
		description += ", host " + p.Host
	}
	if project := agenthost.ParseProject(p.Workload); project != "" {
		description += ", project " + project
	} else if p.Workload != "" {
		description += ", workload " + p.Workload
	}
	if p.Tenant != events.DefaultTenant {
		description += ", tenant " + p.Tenant
	}
	return description
}

// ListVoters returns the subjects of the valid votes in a.
func ListVoters(a *events.Approval) (names []string) {
	for _, v := range a.Votes {
		if v.VoidReason == "" {
			names = append(names, v.Subject)
		}
	}
	return names
}

// DescribeVoidVotes lists the subject and reason of each void vote in a.
func DescribeVoidVotes(a *events.Approval) string {
	var votes []string
	for _, v := range a.Votes {
		if v.VoidReason != "" {
			votes = append(votes, v.Subject+" ("+v.VoidReason+")")
		}
	}
	return strings.Join(votes, ", ")
}

// FormatAmounts formats amounts as a comma-separated list.
func FormatAmounts(amounts []events.Amount) string {
	var parts []string
	for _, a := range amounts {
		parts = append(parts, a.Value+" "+a.Budget)
	}
	return strings.Join(parts, ", ")
}

// Payload is a named JSON document.
type Payload struct {
	Name string
	JSON []byte
}

// unwrapResult returns the structured content or the only text block of a tool result. It returns result unchanged if it has
// several blocks, or neither.
func unwrapResult(result []byte) []byte {
	var parts struct {
		Structured jsontext.Value `json:"structuredContent"`
		Content    []struct {
			Text jsontext.Value `json:"text"`
		} `json:"content"`
	}
	switch {
	case json.Unmarshal(result, &parts) != nil || len(parts.Content) > 1:
	case parts.Structured != nil:
		return parts.Structured
	case len(parts.Content) == 1 && parts.Content[0].Text != nil:
		return parts.Content[0].Text
	}
	return result
}

// SummarizeDescription returns the start of description on one line.
func SummarizeDescription(description string) string {
	return canon.Truncate(strings.Join(strings.Fields(description), " "), 72)
}

// ListPayloads returns the non-empty payloads of op other than its arguments.
func ListPayloads(op *api.Inspection, limits DisplayLimits) []Payload {
	result := op.Result
	if limits != NoLimits {
		result = unwrapResult(result)
	}
	payloads := []Payload{{"object", op.Object}, {"facts", op.Facts}, {"evidence", op.Evidence}, {"result", result}, {"error", op.Error}}
	return slices.DeleteFunc(payloads, func(p Payload) bool {
		return len(p.JSON) == 0 || p.Name == "facts" && len(p.JSON) <= len("null")
	})
}

// DescribeKind returns "effect" or "read".
func DescribeKind(isEffect bool) string {
	if isEffect {
		return "effect"
	}
	return "read"
}

// DescribeToolKind returns "text" for a server's instructions, and otherwise "effect" or "read".
func DescribeToolKind(t api.Tool) string {
	if t.IsInstructions {
		return "text"
	}
	return DescribeKind(t.Effect)
}

// DescribeToolStatus explains s to the operator.
func DescribeToolStatus(s api.ToolStatus) string {
	return map[api.ToolStatus]string{
		api.ToolPinned:   "pinned",
		api.ToolNew:      "new, and withheld until it is pinned",
		api.ToolChanged:  "changed, and withheld until it is pinned",
		api.ToolRemoved:  "no longer listed by its server",
		api.ToolUnlisted: "refused, since the configuration does not list it",
		api.ToolInvalid:  "withheld until its contract or settings are valid",
	}[s]
}
