package bridge

import (
	"context"

	"writ/events/mcpwire"
)

// forwardBatch forwards the members of a JSON-RPC batch in order, and writes their responses as one array. Each member is a request
// of its own, so a lost connection resends no call that the server may have received.
func (b *bridge) forwardBatch(ctx context.Context, text []byte) {
	b.mu.Lock()
	revision := b.revision
	b.mu.Unlock()
	members, problem := mcpwire.SplitBatch(text, revision)
	if problem != "" {
		b.writeError(nil, mcpwire.CodeInvalidRequest, problem)
		return
	}
	var responses [][]byte
	for _, member := range members {
		message := mcpwire.Split(member).ToMessage()
		if message.Method == mcpwire.Cancelled {
			b.handleCancellation(ctx, message, member)
			continue
		}
		ctx, done := b.registerRequest(ctx, message)
		if done == nil {
			continue
		}
		b.forwardMessageTo(ctx, message, member, func(text []byte) {
			if mcpwire.Split(text).ToMessage().IsResponse() {
				responses = append(responses, text)
			} else {
				b.writeMessage(text)
			}
		})
		done()
	}
	if responses != nil {
		b.writeMessage(mcpwire.EncodeArray(responses...))
	}
}
