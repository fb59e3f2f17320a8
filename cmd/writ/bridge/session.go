package bridge

import (
	"context"
	"maps"
	"net/http"
	"slices"

	"writ/bus/retry"
	"writ/events"
	"writ/events/mcpwire"
)

// recordSessionState stores the session state that a successful request established, so that it can be restored after a server
// restart.
func (b *bridge) recordSessionState(message, response mcpwire.Message) {
	if response.Result == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	switch message.Method {
	case mcpwire.Initialize:
		if b.revision == "" {
			go b.maintainLegacyStream()
		}
		b.revision = mcpwire.Split(response.Result).GetString("protocolVersion")
	case mcpwire.SetLevel:
		b.sessionSettings[""] = message
	case mcpwire.Subscribe:
		b.sessionSettings[mcpwire.Split(message.Params).GetString("uri")] = message
	case mcpwire.Unsubscribe:
		delete(b.sessionSettings, mcpwire.Split(message.Params).GetString("uri"))
	}
}

// reconnectPolicy spaces the attempts to reopen a legacy session's notification stream.
var reconnectPolicy = retry.Policy{InitialDelay: retryDelay, MaxDelay: 20 * retryDelay}

// maintainLegacyStream keeps a legacy session's notification stream open. After a disconnection it
// resends sessionSettings to the server, and notifies the client that the tool list may have changed.
func (b *bridge) maintainLegacyStream() {
	for delays := reconnectPolicy.NewBackoff(); ; {
		_ = b.roundTrip(b.streamCtx, http.MethodGet, mcpwire.Message{}, nil, func(message mcpwire.Message, text []byte) {
			if message.Method != "" {
				b.writeMessage(text)
			}
		})
		if !events.Sleep(b.streamCtx, delays.NextDelay()) {
			return
		}
		b.mu.Lock()
		settings := slices.Collect(maps.Values(b.sessionSettings))
		b.mu.Unlock()
		var err error
		for _, message := range append(settings, mcpwire.Message{Method: "ping"}) {
			message.ID = []byte(`"writ"`)
			err = b.roundTrip(b.streamCtx, http.MethodPost, message, message.Append(nil), func(mcpwire.Message, []byte) {})
		}
		if err == nil {
			delays.Reset()
			b.writeMessage(mcpwire.Message{Method: mcpwire.ToolsChanged}.Append(nil))
		}
	}
}

// notifyListsChanged sends a list-changed notification for each list that a reopened listen request subscribes to, because changes
// may have been missed during the disconnection.
func (b *bridge) notifyListsChanged(acknowledged mcpwire.Object) {
	for method, flag := range mcpwire.ListChangedFlags {
		if acknowledged.GetObject("notifications").IsTrue(flag) {
			b.writeMessage(mcpwire.Message{Method: method, Params: mcpwire.NewObject("_meta", acknowledged.Get("_meta")).Encode()}.Append(nil))
		}
	}
}

// loadHeaderArgs lists the tools to find which arguments must be copied to HTTP headers. A stdio client sends no headers itself.
func (b *bridge) loadHeaderArgs(ctx context.Context, call mcpwire.Message) {
	listRequest := mcpwire.Message{ID: call.ID, Method: "tools/list", Params: mcpwire.NewObject("_meta", mcpwire.Split(call.Params).Get("_meta")).Encode()}
	headerArgsByTool := map[string][]mcpwire.ParamHeader{}
	_ = b.roundTrip(ctx, http.MethodPost, listRequest, listRequest.Append(nil), func(response mcpwire.Message, _ []byte) {
		for _, tool := range mcpwire.SplitArray(mcpwire.Split(response.Result).Get("tools")) {
			headerArgsByTool[mcpwire.Split(tool).GetString("name")] = mcpwire.ListParamHeaders(tool)
		}
	})
	b.mu.Lock()
	defer b.mu.Unlock()
	b.headerArgsByTool = headerArgsByTool
}
