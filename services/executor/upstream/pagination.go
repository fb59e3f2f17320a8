package upstream

import (
	"context"
	"slices"

	"writ/events/mcpwire"
)

// resolveEmptyCursor returns resp, the response to the list request r, without its nextCursor if that is empty and leads to no
// further items. MCP defines the empty string as a valid cursor, but many servers send it on their last page, and respond to it with
// an error or with the first page.
func (se *session) resolveEmptyCursor(ctx context.Context, r *Request, resp Response) Response {
	itemsField, isList := mcpwire.ItemsFieldByMethod[r.Method]
	if !isList || resp.Outcome != Completed {
		return resp
	}
	page := mcpwire.Split(resp.Result)
	if string(page.Get("nextCursor")) != `""` {
		return resp
	}
	params := r.buildParams()
	cursor := params.Get("cursor")
	fetchNames := func(params mcpwire.Object) []string {
		probe := *r
		probe.Loader = nil // The loader holds the memory of resp.
		return listItemNames(mcpwire.Split(se.link.roundTrip(ctx, se.newExchange(ctx, r.Method, params, &probe)).Result).Get(itemsField))
	}
	if string(cursor) != `""` {
		seenNames := listItemNames(page.Get(itemsField))
		if cursor != nil {
			seenNames = append(seenNames, fetchNames(slices.Clone(params).Without("cursor"))...)
		}
		if nextNames := fetchNames(params.With("cursor", []byte(`""`))); len(nextNames) > 0 && !slices.Contains(seenNames, nextNames[0]) {
			return resp
		}
	}
	resp.Result = page.Without("nextCursor").Encode()
	return resp
}

// listItemNames returns a string that identifies each element of items, a JSON array from a list result.
func listItemNames(items []byte) (names []string) {
	for _, encoded := range mcpwire.SplitArray(items) {
		item := mcpwire.Split(encoded)
		names = append(names, item.GetString("name")+" "+item.GetString("uri"))
	}
	return names
}
