package main

import (
	"cmp"
	"fmt"
	"strings"

	"writ/events"
	"writ/events/api"
	"writ/services/console/render"
)

var stylesByTone = map[render.Tone]string{render.ToneSuccess: styleGreen, render.ToneWarning: styleYellow, render.ToneError: styleRed}

// printHeadline prints an operation's tool, ID and state.
func (p *printer) printHeadline(op *api.Operation) {
	p.printText(styleBold, op.Tool)
	p.printText(stylePlain, "  "+op.ID+"  ")
	if op.Reason == "" || op.Reason == events.ApprovalRequired {
		p.printLine(stylesByTone[render.SelectTone(op.State)], "%s", op.State)
	} else {
		p.printLine(stylesByTone[render.SelectTone(op.State)], "%s (%s)", op.State, op.Reason)
	}
}

// printCard prints what an operation would do or did, and reports whether limits truncated any value.
func (p *printer) printCard(op *api.Inspection, limits render.DisplayLimits) (isTruncated bool) {
	p.printHeadline(&op.Operation)
	if op.Alarm {
		p.printRow("alarm", styleRed, "a late response from the tool contradicted the manual resolution")
	}
	if op.State != events.AwaitingApproval {
		p.printRow("detail", stylePlain, op.Detail)
	}
	if op.Caller != nil {
		p.printRow("caller", stylePlain, render.DescribeCaller(op.Caller)+", "+render.FormatRelativeTime(op.Created, p.now))
		p.printRow("upstream", stylePlain, op.Upstream)
	}
	if op.CallerGone {
		p.printRow("caller gone", styleYellow, render.CallerGoneNotice)
	}
	p.printRow("run", stylePlain, op.Run)
	for _, effect := range op.Unseen {
		p.printRow("unseen", styleYellow, fmt.Sprintf("%s %s: %s", effect.Tool, effect.ID, effect.State))
	}
	if op.Erased {
		p.printRow("erased", styleYellow, "the arguments and results have been erased")
	}
	isTruncated = p.printDocument("arguments", op.Args, limits)
	if op.State == events.AwaitingApproval {
		p.printChanges("old and new", render.ListExpectedChanges(op, limits))
	}
	if previous := op.PreviousContent; previous != nil {
		p.printRow("old is from", stylePlain, p.describeSourceCall(previous.SourceCall)+"; the file may have changed since")
	}
	for _, source := range op.ArgumentSources {
		p.printRow("untrusted", styleYellow, fmt.Sprintf("%s: %q is in the result of %s", source.Path, source.Text, p.describeSourceCall(source.SourceCall)))
	}
	if op.Justification != "" {
		p.printRow("agent says", stylePlain, "(unverified) "+op.Justification)
	}
	for _, part := range render.ListPayloads(op, limits) {
		isTruncated = p.printDocument(part.Name, part.JSON, limits) || isTruncated
	}
	for i, step := range op.Steps {
		if label := ""; op.State != events.AwaitingApproval && op.State != events.NotStarted {
			if i == 0 {
				label = "steps"
			}
			tone, text := render.SelectOutcomeTone(step.State, step.Reason), strings.TrimSpace(fmt.Sprintf("%s: %s %s", step.Name, step.State, step.Operation))
			if status := render.DescribeCompensation(step.State, step.Compensation); status != nil {
				tone, text = status.Tone, text+"; "+status.String()
			}
			p.printRow(label, stylesByTone[tone], text)
		}
	}
	p.printRow("cost", stylePlain, render.FormatAmounts(op.Cost))
	if op.State != events.AwaitingApproval {
		p.printRow("quotas", stylePlain, events.FormatQuotaCharges(op.Quotas))
	}
	if duplicate := op.Identical; duplicate != nil {
		p.printRow("repeats", styleYellow, fmt.Sprintf("an identical call, %s, is %s since %s", duplicate.ID, duplicate.State, render.FormatRelativeTime(duplicate.UpdatedAt, p.now)))
	}
	if denied := op.Denied; denied != nil {
		p.printRow("denied", styleYellow, fmt.Sprintf("an identical call, %s, was denied %s: %s", denied.ID, render.FormatRelativeTime(denied.UpdatedAt, p.now), denied.Detail))
	}
	if op.RestoresRedacted {
		p.printRow("redacted", styleYellow, render.RestoreNotice)
	}
	p.printApproval(op)
	p.printRow("message", stylePlain, op.Message)
	for _, note := range op.Notes {
		p.printRow("note", stylePlain, note.Author+": "+note.Text)
	}
	if status := render.DescribeCompensation(op.State, op.CompensationProgress); status != nil {
		p.printRow("not undone", stylesByTone[status.Tone], status.String()+" ("+op.Compensation+")")
	} else if op.State == events.Compensated {
		p.printRow("undone by", stylePlain, op.Compensation)
	}
	for _, related := range [][2]string{{"follows", op.Earlier}, {"followed by", op.Successor}, {"in plan", op.Plan}, {"key", op.Key}} {
		p.printRow(related[0], stylePlain, related[1])
	}
	if op.Version != nil {
		p.printRow("version", stylePlain, fmt.Sprint(*op.Version))
	}
	if isTruncated {
		p.printRow("", styleYellow, "writ op "+op.ID+" --full shows the truncated values")
	}
	return isTruncated
}

func (p *printer) describeSourceCall(call api.SourceCall) string {
	return fmt.Sprintf("%s at %s, %s, %s", call.Tool, call.Upstream, call.Operation, render.FormatRelativeTime(call.Time, p.now))
}

func (p *printer) printApproval(op *api.Inspection) {
	p.printRow("rule", stylePlain, op.Rule)
	if op.Approval == nil {
		return
	}
	p.printRow("approved by", styleGreen, strings.Join(render.ListVoters(op.Approval), ", "))
	p.printRow("void votes", styleYellow, render.DescribeVoidVotes(op.Approval))
	if consumedID := op.Approval.ConsumedApprovalID; consumedID != op.ID {
		p.printRow("covered by", styleGreen, consumedID)
	}
	if op.State == events.AwaitingApproval {
		p.printRow("over quota", styleYellow, events.FormatQuotaCharges(op.Approval.ExceededQuotas))
		p.printRow("needs", stylePlain, "approval by "+render.DescribeApprovers(op.Approval.Quorums, op.Caller.Subject))
		p.printRow("expires", stylePlain, p.formatTime(op.Expires))
	}
}

// printActionResult prints action, which is in the past tense, followed by op's headline.
func (p *printer) printActionResult(action string, op *api.Operation) {
	p.printText(stylePlain, action+" ")
	p.printHeadline(op)
}

// printStandingApproval prints a standing approval as a card. createdWithCall is true if it was created while approving a call, in
// which case its use count does not yet include that call.
func (p *printer) printStandingApproval(standing *api.StandingApprovalInfo, createdWithCall bool) {
	p.printText(styleBold, strings.Join(standing.Tools, ", "))
	p.printLine(stylePlain, "  %s  standing approval", standing.ID)
	p.printRow("for", stylePlain, cmp.Or(strings.Join(standing.Actors, " → "), "every agent")+" of "+cmp.Or(standing.Subject, "every subject")+", tenant "+standing.Tenant)
	p.printRow("objects", stylePlain, strings.Join(standing.ObjectNames, ", "))
	p.printRow("when", stylePlain, standing.Condition)
	if createdWithCall {
		p.printRow("covers", stylePlain, "up to "+render.FormatCount(standing.MaxUses, "call")+", this one included")
	} else {
		p.printRow("used", stylePlain, render.FormatNumber(standing.UseCount)+" of "+render.FormatNumber(standing.MaxUses))
	}
	p.printRow("expires", stylePlain, p.formatTime(standing.Expires))
	p.printRow("approver", stylePlain, standing.Approver.Subject)
	if standing.Approver.ChannelHost != "" {
		p.printRow("except", styleYellow, "calls from "+standing.Approver.ChannelHost+", the agent host inside which it was created")
	}
	for _, op := range standing.ReleasedOperations {
		p.printRow("releases", styleYellow, op.Tool+"  "+op.ID+", which was awaiting approval")
	}
	if standing.SkipWaiting {
		p.printRow("excludes", stylePlain, "other calls that were already awaiting approval")
	}
}
