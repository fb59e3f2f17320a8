package gateway

import (
	"regexp"

	"writ/events"
	"writ/events/mcpwire"
	"writ/services/ingress"
)

const readLikeAdvice = "The tool does not declare whether it changes anything. If this call only reads, do not wait for it: continue, " +
	"with corrected arguments if needed. If it may have changed something, do not try it again, and tell the user."

var (
	// readVerbPattern matches a tool name whose first or second word is a verb of reading, such as query or slack_list_channels.
	readVerbPattern = regexp.MustCompile(`^([A-Za-z0-9]+[-_.])?(get|list|read|search|find|fetch|query|describe|lookup)($|[-_.A-Z])`)
	// writeWordPattern matches a name that also mentions a change, such as get_or_create or delete_list.
	writeWordPattern = regexp.MustCompile(`(?i)(^|[-_.])(and|or|add|set|put|post|run|pay)[-_.]|create|update|delete|remove|write|insert|replace|send|exec`)
)

func isReadLikeName(name string) bool {
	return readVerbPattern.MatchString(name) && !writeWordPattern.MatchString(name)
}

// adviseOnReadLikeTool replaces the advice to wait for an unknown outcome, if op's tool is an effect only because nothing declares
// its kind, and its name suggests a read. A name proves nothing, so the state stays unknown, and a repeat requires approval.
func (c *call) adviseOnReadLikeTool(op *ingress.OperationView) {
	if op.State != events.OutcomeUnknown || op.Op == nil || op.WithheldBy != "" {
		return
	}
	tool := c.tools.FindToolInNamespace(op.Op.Upstream, op.Op.Tool)
	if tool == nil || !tool.IsEffect || tool.Settings.Kind != "" || tool.Settings.Reconcile != nil || tool.Settings.Deduplicate != nil || tool.UpstreamPolicy.OwnerKit ||
		mcpwire.Split(tool.Definition).GetObject("annotations").Get("readOnlyHint") != nil || !isReadLikeName(tool.OriginalName) {
		return
	}
	op.Next = readLikeAdvice
}
