package mcpwire

import (
	"encoding/json/jsontext"
	"fmt"
	"slices"
)

const (
	// batchRevision is the only MCP revision that has JSON-RPC batches.
	batchRevision = "2025-03-26"
	// MaxBatchSize limits the messages in one batch.
	MaxBatchSize = 100
)

// SplitBatch returns the messages of text, a JSON-RPC batch from a client of revision, which is empty if the client names none. If
// the batch must be refused, problem gives the reason.
func SplitBatch(text []byte, revision string) (messages [][]byte, problem string) {
	messages = SplitArray(text)
	switch {
	case len(messages) == 0 || !jsontext.Value(text).IsValid(lenientOptions...):
		return nil, "send a JSON-RPC object, or a batch with at least one"
	case revision != "" && revision != batchRevision:
		return nil, fmt.Sprintf("batches exist only in MCP revision %s, and the client uses %.20q; send one JSON-RPC object in each request", batchRevision, revision)
	case len(messages) > MaxBatchSize:
		return nil, fmt.Sprintf("the batch has %d messages, and the limit is %d", len(messages), MaxBatchSize)
	case slices.ContainsFunc(messages, func(message []byte) bool {
		return message[0] != '{' || Split(message).GetString("method") == Initialize
	}):
		return nil, "each member of a batch must be a JSON-RPC object other than initialize"
	}
	return messages, ""
}
