package gateway

import (
	"time"

	"writ/events/mcpwire"
)

// startKeepAlives sends a comment every keepAliveInterval until the response to req ends, so that a proxy does not time out a silent
// call. A response that takes less time remains plain JSON. The caller must stop the returned timer.
func (req *request) startKeepAlives() *time.Timer {
	return time.AfterFunc(keepAliveInterval, func() {
		for req.streamMessage(mcpwire.Message{}) {
			select {
			case <-req.r.Context().Done():
				return
			case <-time.After(keepAliveInterval):
			}
		}
	})
}
