// Package activity condenses audit records into one entry for each tool call, for `writ activity` and `writ policy suggest`.
package activity

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"slices"
	"strings"

	"writ/events"
	"writ/events/agenthost"
	"writ/events/auditapi"
)

// maxArgumentBytes is the length above which Call.Arguments holds a string as null, so that file contents are not retained.
const maxArgumentBytes = 4096

// Call is one tool call in its latest state.
type Call struct {
	ID       string      `json:"id"`
	Time     events.Time `json:"time"`
	Tenant   string      `json:"tenant"`
	Subject  string      `json:"subject"`
	Workload string      `json:"workload,omitempty"`
	// Project is the working directory of a host session. Host lists the agent hosts that sent the call.
	Project  string `json:"project,omitempty"`
	Host     string `json:"host,omitempty"`
	Actor    string `json:"actor"`
	Upstream string `json:"upstream,omitempty"`
	Tool     string `json:"tool"`
	IsEffect bool   `json:"effect"`
	// Targets are the argument values that identify what the call acted on.
	Targets []string      `json:"targets"`
	State   events.State  `json:"state"`
	Reason  events.Reason `json:"reason,omitempty"`
	Rule    string        `json:"rule,omitempty"`
	// RequestedApproval is true if the call waited for a person. Approvers also lists those of a standing approval.
	RequestedApproval bool     `json:"asked"`
	Approvers         []string `json:"approvers,omitempty"`
	// ApprovalID identifies the call's own approval, or the standing approval that covered it.
	ApprovalID string `json:"approval,omitempty"`
	// Arguments has the top-level members of the arguments. A value is nil unless it is a short string. The map is nil if the
	// arguments are erased or undisclosed.
	Arguments map[string]*string `json:"-"`
}

// Collector builds Calls from records in log order. The zero value is ready to use.
type Collector struct {
	// Calls are ordered by their first record.
	Calls     []*Call
	callsByID map[string]*Call
}

// AddRecords is an auditapi.Printer. It ignores the records of operations whose first record it has not received.
func (c *Collector) AddRecords(records []auditapi.Record) error {
	if c.callsByID == nil {
		c.callsByID = map[string]*Call{}
	}
	for i := range records {
		record := &records[i]
		if slices.Contains(record.Events, events.CallAccepted) && !isDiscoveryMethod(record.Tool) {
			c.callsByID[record.ID] = newCall(record)
			c.Calls = append(c.Calls, c.callsByID[record.ID])
		}
		if call := c.callsByID[record.ID]; call != nil {
			call.State, call.Reason, call.Rule, call.Approvers = record.State, record.Reason, record.Rule, record.Approvers
			call.ApprovalID = record.ApprovalID
			call.RequestedApproval = call.RequestedApproval || slices.Contains(record.Events, events.ApprovalRequested)
		}
	}
	return nil
}

// isDiscoveryMethod reports whether tool is an MCP method that hosts send without the model, such as resources/list.
func isDiscoveryMethod(tool string) bool {
	return strings.HasSuffix(tool, "/list") || tool == "completion/complete"
}

func newCall(record *auditapi.Record) *Call {
	call := &Call{
		ID: record.ID, Time: record.Time, Tenant: record.Tenant, Subject: record.Subject, Workload: record.Workload,
		Project: agenthost.ParseProject(record.Workload), Host: record.Host, Actor: record.Actor,
		Upstream: record.Upstream, Tool: record.Tool, IsEffect: record.IsEffect,
	}
	for _, payload := range record.Payloads {
		if payload.Name == events.ArgumentsPayloadName && payload.MissingReason == "" {
			call.Targets, call.Arguments = listTargets(payload.Value), ParseStringArguments(payload.Value)
		}
	}
	return call
}

// ParseStringArguments returns the value of Call.Arguments for the arguments in raw.
func ParseStringArguments(raw jsontext.Value) map[string]*string {
	var members map[string]jsontext.Value
	if json.Unmarshal(raw, &members) != nil {
		return nil
	}
	arguments := make(map[string]*string, len(members))
	for name, value := range members {
		if arguments[name] = nil; len(value) <= maxArgumentBytes {
			if text, err := jsontext.AppendUnquote(nil, value); err == nil {
				arguments[name] = new(string(text))
			}
		}
	}
	return arguments
}
