package gateway

import (
	"runtime/debug"
	"sync"

	"writ/events/mcpwire"
)

var encodeServerInfo = sync.OnceValue(func() []byte {
	version := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		version = info.Main.Version
	}
	return mcpwire.NewObject("name", mcpwire.Quote("writ")).With("version", mcpwire.Quote(version)).Encode()
})

func encodeStringArray(values []string) []byte {
	quoted := make([][]byte, len(values))
	for i, value := range values {
		quoted[i] = mcpwire.Quote(value)
	}
	return mcpwire.EncodeArray(quoted...)
}
