package main

import (
	"context"
	"slices"

	"writ/events/api"
)

// withheldToolItem is the JSON form of a withheld tool in the inbox. Its only member distinguishes it from an operation.
type withheldToolItem struct {
	Tool api.Tool `json:"withheld_tool"`
}

// fetchWithheldTools returns the tools that await the operator's review. Only the operator's list of tools has such tools.
func fetchWithheldTools(ctx context.Context, client *apiClient) ([]api.Tool, error) {
	list, err := getJSON[api.ToolStatusList](ctx, client, "/v1/tools")
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Tools, func(tool api.Tool) bool { return !tool.Status.AwaitsReview() }), nil
}

// printWithheldTools prints the tools that await review, with their differences, and reports whether there are any.
func (i *invocation) printWithheldTools() (bool, error) {
	tools, err := fetchWithheldTools(i.ctx, i.apiClient)
	for _, tool := range tools {
		if err := printResult(i.printer, withheldToolItem{tool}, func() { i.printContract(&tool, false) }); err != nil {
			return true, err
		}
	}
	return len(tools) > 0, err
}

// showWithheldTools prints each withheld revision of a tool once.
func (w *approvalWatcher) showWithheldTools() {
	for _, tool := range w.withheldTools {
		if !w.shownPins[tool.Pin] {
			w.shownPins[tool.Pin] = true
			w.printContract(&tool, false)
		}
	}
}
