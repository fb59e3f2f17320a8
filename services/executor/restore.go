package executor

import (
	"encoding/json/v2"
	"errors"
	"fmt"

	"writ/events"
	"writ/events/mcpwire"
	"writ/services/decide/catalog"
)

// restoreArguments returns the arguments of a file write with each redaction marker replaced by the value that the
// same file has there now. It reads the file again, so no secret is stored and none is stale. If the
// markers cannot be restored, it returns nil and the report that refuses the call.
func (r *jobRun) restoreArguments() ([]byte, events.Report) {
	buildRefusal := func(cause string) ([]byte, events.Report) {
		return nil, newNotSentReport(events.InvalidArguments, "an argument "+events.RedactionAdvice+". writ could not restore the value: "+cause)
	}
	reader := r.tool.FindRestoreReader(r.args)
	if reader == nil {
		return buildRefusal("the upstream has no tool that reads the file that " + r.tool.Name + " writes")
	}
	args := mcpwire.Split(r.args)
	request := r.newUpstreamRequest(reader, catalog.BuildReadArguments(r.args))
	request.skipsFilter = true
	filtered := r.sendInternalRequest(request)
	if filtered.Outcome != events.Succeeded {
		return buildRefusal("the upstream could not read the file at that path; the file may not exist (tool " + reader.Name + " did not succeed)")
	}
	current, err := parseTextResult(filtered.payload)
	if err != nil {
		return buildRefusal("the file at that path could not be read as text: " + err.Error())
	}
	content, err := r.server.filter.Restore(current, mcpwire.Unquote(args.Get(catalog.ContentArgument)))
	if err != nil {
		return buildRefusal(err.Error())
	}
	return args.With(catalog.ContentArgument, mcpwire.Quote(content)).Encode(), events.Report{}
}

// parseTextResult returns the text of a tool result whose content is one text block.
func parseTextResult(result []byte) (string, error) {
	var parsed struct {
		Content []struct {
			Text *string `json:"text"`
		} `json:"content"`
	}
	switch {
	case json.Unmarshal(result, &parsed) != nil: // The decoding error could quote the file.
		return "", errors.New("the response is not a valid tool result")
	case len(parsed.Content) != 1:
		return "", fmt.Errorf("the result has %d content blocks, expected 1", len(parsed.Content))
	case parsed.Content[0].Text == nil:
		return "", errors.New("the result's content block has no text")
	}
	return *parsed.Content[0].Text, nil
}
