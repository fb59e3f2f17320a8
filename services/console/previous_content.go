package console

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"regexp"
	"time"

	"writ/events"
	"writ/events/api"
	"writ/events/auditapi"
	"writ/services/ingress"
)

const (
	// maxPreviousCalls is the number of a subject's newest committed calls that are searched for a file's content.
	maxPreviousCalls = 50
	// maxPreviousContentBytes limits the arguments and the result that hold a file's content.
	maxPreviousContentBytes = 1 << 20
	// previousCallsTimeout limits how long a card waits for the audit service.
	previousCallsTimeout = 2 * time.Second
)

// readToolPattern matches a tool name that has the word read, as in read_file and fsReadFile, but not in get_spreadsheet_info.
var readToolPattern = regexp.MustCompile(`((^|[^a-z])read|Read)([^a-z]|file|$)`)

// fileArguments are the arguments of a call that reads or changes a file.
type fileArguments struct {
	Path    string  `json:"path"`
	Content *string `json:"content"`
	// Others are arguments such as head or append, with which a call covers only a part of the file.
	Others map[string]jsontext.Value `json:",embed"`
}

// findPreviousContent returns the content of the file that op would overwrite, from the last call in which op's subject read or wrote all
// of it. It returns nil if the principal may not read that call, or another effect has changed the file since.
func (c *Console) findPreviousContent(req *request, op *ingress.InspectionView) *api.PreviousContent {
	var args fileArguments
	if op.State != events.AwaitingApproval || !req.principal.IsUser || len(op.Object) > 0 || len(op.Args) > maxPreviousContentBytes ||
		json.Unmarshal(op.Args, &args) != nil || args.Path == "" || args.Content == nil || len(args.Others) > 0 {
		return nil
	}
	// Another approver's search would find no record of this subject.
	if !isOperatorOrSubject(req.principal, op.Op) {
		return nil
	}
	previousID, isCached := c.previousCallIDsByOpID.Get(op.ID)
	if !isCached && !req.contextBudget.isExhausted() {
		var err error
		if previousID, err = c.findLastFileCall(req, op.Op, args.Path); err != nil {
			req.contextBudget.recordCount = maxContextRecords // The other cards would fail too, each after a timeout.
			return nil
		}
		c.previousCallIDsByOpID.Add(op.ID, previousID)
	}
	if previousID == "" {
		return nil
	}
	previous, err := c.Ingress.InspectOperation(req.Context(), req.principal, previousID)
	if err != nil {
		return nil
	}
	if text, ok := extractFileContent(previous); ok {
		return &api.PreviousContent{Text: text, SourceCall: buildSourceCall(previous.Op)}
	}
	return nil
}

// findLastFileCall returns the ID of the last committed call before op, by its subject at its upstream, that changed the file at path or
// read all of it. It returns "" if there is none, or if that call is too large.
func (c *Console) findLastFileCall(req *request, op *events.Op, path string) (string, error) {
	ctx, cancel := context.WithTimeout(req.Context(), previousCallsTimeout)
	defer cancel()
	filter := auditapi.Filter{Tenant: op.Tenant, Subject: op.Subject, State: events.Committed, Until: op.Created.Add(time.Millisecond)}
	page, err := c.Audit.Search(ctx, req.principal, auditapi.Query{Filter: filter, NewestFirst: true, Limit: maxPreviousCalls})
	if err != nil {
		return "", err
	}
	for _, record := range page.Records {
		if record.Upstream != op.Upstream {
			continue
		}
		req.contextBudget.recordCount++
		response, err := c.Ingress.Policy.Query(req.Context(), req.principal, events.Query{Topic: events.TopicOp, OpID: record.ID})
		if err != nil {
			return "", err
		}
		argsSize, resultSize, err := c.Ingress.MeasurePayloads(req.Context(), response.Op)
		if err != nil || argsSize > maxPreviousContentBytes {
			return "", err
		}
		req.contextBudget.byteCount += argsSize
		var args fileArguments
		encodedArgs, err := c.Ingress.ReadArguments(req.Context(), response.Op)
		if err != nil || json.Unmarshal(encodedArgs, &args) != nil || args.Path != path {
			continue
		}
		if response.Op.IsEffect || len(args.Others) == 0 && readToolPattern.MatchString(response.Op.Tool) {
			if resultSize > maxPreviousContentBytes {
				break
			}
			return record.ID, nil
		}
	}
	return "", nil
}

// extractFileContent returns the whole content that op wrote or read, if it has that.
func extractFileContent(op *ingress.InspectionView) (content string, ok bool) {
	var args fileArguments
	var result struct {
		Blocks []struct {
			Text *string `json:"text"`
		} `json:"content"`
	}
	switch {
	case json.Unmarshal(op.Args, &args) != nil || len(args.Others) > 0:
	case op.Effect && args.Content != nil:
		return *args.Content, true
	case !op.Effect && json.Unmarshal(op.Result, &result) == nil && len(result.Blocks) == 1 && result.Blocks[0].Text != nil:
		return *result.Blocks[0].Text, true
	}
	return "", false
}
