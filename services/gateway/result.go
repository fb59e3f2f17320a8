package gateway

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"writ/events"
	"writ/events/api"
	"writ/events/mcpwire"
	"writ/services/ingress"
)

const (
	metaOperation = "writ/operation"
	metaSource    = "writ/source"
	// codeRefused is the JSON-RPC error code for a request, other than a tool call, that writ did not run. It is outside
	// JSON-RPC's reserved range, in which clients treat -32000 as a closed connection.
	codeRefused = -31000
)

// encodeOperationMeta returns the value of writ/operation. The version is null for a tool without an object.
func encodeOperationMeta(op *api.Operation) []byte {
	b := mcpwire.AppendQuote(append(make([]byte, 0, 128), `{"id":`...), op.ID)
	b = mcpwire.AppendQuote(append(b, `,"state":`...), string(op.State))
	b = mcpwire.AppendQuote(append(b, `,"reason":`...), string(op.Reason))
	b = strconv.AppendBool(append(b, `,"replayed":`...), op.Replayed)
	if b = appendRunMembers(b, op); op.RetryAt != 0 {
		b = mcpwire.AppendQuote(append(b, `,"retry_at":`...), op.RetryAt.Time().Format(time.RFC3339Nano))
	}
	if op.Message != "" {
		b = mcpwire.AppendQuote(append(b, `,"message":`...), op.Message)
	}
	if op.LoginURL != "" {
		b = mcpwire.AppendQuote(append(b, `,"login_url":`...), op.LoginURL)
	}
	if op.Edited {
		b = append(b, `,"edited":true`...)
	}
	if op.Successor != "" && op.Reason == events.ApprovalEdited {
		b = mcpwire.AppendQuote(append(b, `,"successor":`...), op.Successor)
	}
	if op.Version == nil {
		return append(b, `,"version":null}`...)
	}
	return append(strconv.AppendUint(append(b, `,"version":`...), *op.Version, 10), '}')
}

// appendOperationMeta appends writ/operation to meta and, if op has a result, writ/source, which gives the result's upstream and
// time.
func appendOperationMeta(op *ingress.OperationView, meta mcpwire.Object) mcpwire.Object {
	meta = append(meta, mcpwire.Member{Name: metaOperation, Value: encodeOperationMeta(&op.Operation)})
	if op.Result == nil {
		return meta
	}
	b := mcpwire.AppendQuote(append(make([]byte, 0, 192), `{"upstream":`...), op.Op.Upstream)
	b = mcpwire.AppendQuote(append(b, `,"tool":`...), op.Tool)
	b = mcpwire.AppendQuote(append(b, `,"revision":`...), op.Op.Revision)
	b = op.Op.Updated.Time().AppendFormat(append(b, `,"at":"`...), time.RFC3339)
	b = strconv.AppendInt(append(b, `","age_ms":`...), max(events.Now().Sub(op.Op.Updated).Milliseconds(), 0), 10)
	return append(meta, mcpwire.Member{Name: metaSource, Value: append(b, '}')})
}

// buildErrorView returns the view of a request that ended in err. opID is the operation that it may have created, or "".
func (g *Gateway) buildErrorView(err error, opID string) *ingress.OperationView {
	refusal, isInternal := ingress.ConvertError(err)
	switch {
	case !isInternal && opID == "":
		return &ingress.OperationView{Operation: api.Operation{State: events.NotStarted, Reason: refusal.Code, Detail: refusal.Detail, Next: ingress.FindAdvice(refusal.Code)}}
	case !isInternal:
		return &ingress.OperationView{Operation: api.Operation{ID: opID, State: events.OutcomeUnknown, Reason: refusal.Code, Detail: refusal.Detail, Next: doNotRetryAdvice}}
	}
	g.Logger.Warn("an MCP request failed", "operation", opID, "error", err)
	if opID == "" {
		return &ingress.OperationView{Operation: api.Operation{State: events.NotStarted, Reason: events.NoAnswer, Detail: "writ cannot reach its log", Next: "Try again later."}}
	}
	return &ingress.OperationView{Operation: api.Operation{ID: opID, State: events.OutcomeUnknown, Reason: events.NoAnswer, Detail: "writ lost the connection to its log during the call", Next: doNotRetryAdvice}}
}

// buildWaitErrorView returns the view of a writ_wait that ended in err. Only a key that names no operation proves that nothing
// ran.
func (g *Gateway) buildWaitErrorView(err error, opID string) *ingress.OperationView {
	op := g.buildErrorView(err, opID)
	switch {
	case op.Reason != events.NotFound:
		op.State, op.Next = events.OutcomeUnknown, doNotRetryAdvice
	case opID != "":
		op.ID, op.Next = "", "Check the id against the earlier response."
	}
	return op
}

const doNotRetryAdvice = "Do not make the call again before you know its outcome."

// respondWithRefusal writes the JSON-RPC error for a request that ended in err without creating an operation.
func (g *Gateway) respondWithRefusal(req *request, err error) {
	if op := g.buildErrorView(err, ""); !g.challengeRevokedHost(req, op.Reason, op.Detail) {
		req.respondWithError(encodeRefusalError(op))
	}
}

// buildToolResult returns the tool's own result if that fully describes the outcome. Otherwise it returns a notice with isError,
// the only form that every agent host shows to its model.
func (req *request) buildToolResult(op *ingress.OperationView) (result mcpwire.Object, rpcError []byte) {
	hasToolResponded := op.State == events.Committed || op.State == events.Failed
	if hasToolResponded && op.Result != nil && op.Reason != events.AlreadyDone && !op.Joined {
		result = mcpwire.Split(op.Result).Without("resultType")
		if value := result.Get("structuredContent"); !req.isModern && value != nil && value[0] != '{' {
			// In the legacy revisions, structuredContent must be an object.
			blocks := mcpwire.SplitArray(result.Get("content"))
			if !slices.ContainsFunc(blocks, func(block []byte) bool { return mcpwire.Split(block).GetString("text") == string(value) }) {
				blocks = append(blocks, encodeTextBlock(string(value)))
			}
			result = result.Without("structuredContent").With("content", mcpwire.EncodeArray(blocks...))
		}
		if notice := ingress.FormatApproverNotice(&op.Operation); notice != "" {
			blocks := mcpwire.SplitArray(result.Get("content"))
			result = result.With("content", mcpwire.EncodeArray(append(blocks, encodeTextBlock("writ: "+notice))...))
		}
		return result, nil
	}
	if code := mcpwire.ParseErrorCode(op.Error); op.State == events.NotStarted && (code == mcpwire.CodeMissingCapability || code == mcpwire.CodeURLRequired && !req.isModern) {
		return nil, op.Error // The agent host handles these errors.
	}
	content := appendUnseenEffects(appendPayloads([][]byte{encodeTextBlock(formatNotice(op))}, &op.Operation), op.Unseen)
	return mcpwire.NewObject("content", mcpwire.EncodeArray(content...)).With("isError", []byte("true")), nil
}

// appendPayloads appends the content blocks that show the error, the object and the result of op.
func appendPayloads(content [][]byte, op *api.Operation) [][]byte {
	if op.Error != nil {
		content = append(content, encodeTextBlock("The server's error: "+string(op.Error)))
	}
	if op.Object != nil {
		content = append(content, encodeTextBlock("The object now: "+string(op.Object)))
	}
	if recordedResult := mcpwire.Split(op.Result); recordedResult != nil {
		blocks := mcpwire.SplitArray(recordedResult.Get("content"))
		if structured := recordedResult.Get("structuredContent"); blocks == nil && structured != nil {
			blocks = append(blocks, encodeTextBlock(string(structured)))
		}
		content = append(append(content, encodeTextBlock("Its result was:")), blocks...)
	}
	return content
}

func encodeTextBlock(text string) []byte {
	return mcpwire.NewObject("type", []byte(`"text"`)).With("text", mcpwire.Quote(text)).Encode()
}

// formatState returns the state, reason and detail of op, with a final period.
func formatState(op *api.Operation) string {
	text := string(op.State)
	if op.Reason != "" {
		text += " (" + string(op.Reason) + ")"
	}
	if op.Detail != "" {
		text += ": " + strings.TrimSuffix(op.Detail, ".")
	}
	return text + "."
}

// formatNotice returns the text that tells a model the state of op, whether anything ran, and what to do next. It never contains a
// command or a link that approves.
func formatNotice(op *ingress.OperationView) string {
	var b strings.Builder
	b.WriteString("writ: ")
	if op.Joined {
		b.WriteString("this call did not run: it joined an identical call that another caller made. That call is ")
	} else if op.Reason == events.AlreadyDone && op.State != events.NotStarted {
		b.WriteString("this call did not run. The earlier, identical call is ")
	} else if op.WithheldBy != "" && op.Replayed {
		b.WriteString("nothing ran now. The earlier call is ")
	}
	b.WriteString(formatState(&op.Operation))
	appendSentence := func(format string, args ...any) { fmt.Fprintf(&b, " "+format, args...) }
	switch {
	case op.Reason == events.ApprovalEdited:
		appendSentence("It did not run with these arguments, but the edited call may have run.")
	case op.State == events.NotStarted:
		appendSentence("Nothing ran.")
	case op.State == events.Compensated:
		appendSentence("It ran earlier, and has since been undone. Nothing ran now.")
	case op.State == events.Failed && op.Op.IsEffect:
		appendSentence("The tool was called, and may have done part of its work.")
	case op.Op == nil:
		appendSentence("The call may or may not have run.")
	}
	if op.Version != nil && op.Reason == events.VersionConflict {
		appendSentence("The object is at version %d.", *op.Version)
	}
	if len(op.Since) > 0 {
		var toolNames []string
		for _, effect := range op.Since {
			toolNames = append(toolNames, effect.Tool)
		}
		appendSentence("Since then, these calls were made at the same server: %s.", strings.Join(toolNames, ", "))
	}
	if op.Next != "" {
		appendSentence("%s", op.Next)
	}
	const toolHintFormat = `%s, call %s with {"operation":%q}.`
	switch {
	case op.ID == "":
	case op.WithheldBy == events.UnknownTool:
		appendSentence("Only the %s of server %s can give its result.", waitTool, op.Op.Upstream)
	case op.Next == readLikeAdvice:
		appendSentence(toolHintFormat, "To ask a person for the same call again", repeatTool, op.ID)
	case op.State.IsRunning() || op.State == events.OutcomeUnknown:
		appendSentence(toolHintFormat, "To get the outcome", waitTool, op.ID)
	case op.Reason == events.ApprovalEdited:
		appendSentence(toolHintFormat, "To get its outcome", waitTool, op.Successor)
	case (op.Reason == events.AlreadyDone || op.Joined) && op.State.HasTakenEffect():
		appendSentence(toolHintFormat, "Only if it is meant to happen a second time", repeatTool, op.ID)
	case (op.Reason == events.AlreadyDone || op.Reason == events.OnceHeld) && op.Earlier != "":
		appendSentence(toolHintFormat, "To get the earlier outcome", waitTool, op.Earlier)
	}
	return b.String()
}

// buildMethodResult returns the response to a method other than tools/call. Such methods have no isError.
func (req *request) buildMethodResult(op *ingress.OperationView) (result mcpwire.Object, rpcError []byte) {
	switch code := mcpwire.ParseErrorCode(op.Error); {
	case op.State == events.Committed && op.Result != nil:
		if result = mcpwire.Split(op.Result).Without("resultType"); req.Method == mcpwire.ReadResource || req.Method == mcpwire.GetSkill || req.Method == mcpwire.ReadDirectory {
			result = markUncacheable(result)
		}
		return result, nil
	case op.Error == nil, code == mcpwire.CodeHeaderMismatch, code == mcpwire.CodeRevision: // These codes concern writ's request to the upstream.
		return nil, encodeRefusalError(op)
	case req.isModern && code == mcpwire.CodeURLRequired:
		return nil, mcpwire.Split(op.Error).With("code", []byte(strconv.Itoa(codeRefused))).Encode()
	case req.isModern && code == mcpwire.CodeLegacyNoResource:
		return nil, mcpwire.Split(op.Error).With("code", []byte(strconv.Itoa(mcpwire.CodeInvalidParams))).Encode()
	}
	return nil, op.Error
}

func encodeRefusalError(op *ingress.OperationView) []byte {
	code := codeRefused
	if op.Reason == events.InvalidArguments || op.Reason == events.InvalidRequest || op.Reason == events.NotFound {
		code = mcpwire.CodeInvalidParams
	}
	return mcpwire.EncodeError(code, formatNotice(op), mcpwire.NewObject(metaOperation, encodeOperationMeta(&op.Operation)).Encode())
}
