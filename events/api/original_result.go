package api

import "encoding/json/jsontext"

// OriginalResult is an effect's response before content filtering, with only writ's own credentials removed.
type OriginalResult struct {
	ID string `json:"id"`
	// Result is the MCP result, or Error the JSON-RPC error.
	Result jsontext.Value `json:"result,omitzero"`
	Error  jsontext.Value `json:"error,omitzero"`
}
