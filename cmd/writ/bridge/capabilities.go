package bridge

import (
	"bytes"
	"context"

	"writ/events/mcpwire"
)

type capabilitiesKey struct{}

// GetClientCapabilities returns, within a LocateFunc, the JSON capabilities that the client declared, or nil if it has declared none.
func GetClientCapabilities(ctx context.Context) []byte {
	capabilities, _ := ctx.Value(capabilitiesKey{}).([]byte)
	return capabilities
}

// recordCapabilities stores the capabilities in message, unless an earlier message has declared some.
func (b *bridge) recordCapabilities(message mcpwire.Message) {
	if b.capabilities.Load() != nil {
		return
	}
	params := mcpwire.Split(message.Params)
	capabilities := params.GetObject("_meta").Get(mcpwire.MetaCapabilities)
	if message.Method == mcpwire.Initialize {
		capabilities = params.Get("capabilities")
	}
	if mcpwire.Split(capabilities) != nil {
		b.capabilities.Store(new(bytes.Clone(capabilities)))
	}
}

func (b *bridge) withCapabilities(ctx context.Context) context.Context {
	if capabilities := b.capabilities.Load(); capabilities != nil {
		return context.WithValue(ctx, capabilitiesKey{}, *capabilities)
	}
	return ctx
}
