package upstream

import (
	"net/url"
	"path/filepath"
	"strings"

	"writ/events/mcpwire"
	"writ/services/config"
)

// defaultCapabilities are declared if the callers of a session are not known when it opens. They include every input request that
// writ can relay, so that the server's tools do not depend on the caller.
const defaultCapabilities = `{"elicitation":{"form":{},"url":{}},"sampling":{}}`

// resolveCapabilities returns the client capabilities that a session declares, and its response to roots/list, which is nil if it
// has no roots. host is nil unless the session belongs to a host session.
//
// The roots never come from a caller: a file server uses them as its allowed directories, so an agent could widen its own access.
func resolveCapabilities(cfg *config.Upstream, host *config.HostSession) (capabilities mcpwire.Object, rootsResult []byte) {
	capabilities, roots := mcpwire.Split([]byte(defaultCapabilities)), cfg.Roots
	var apps []byte
	if cfg.Apps {
		apps = []byte(mcpwire.AppsSettings)
	}
	if host != nil && host.Capabilities != nil {
		declared := mcpwire.Split(host.Capabilities)
		capabilities, apps = nil, declared.GetObject("extensions").Get(mcpwire.AppsExtension)
		for _, name := range []string{"elicitation", "sampling"} {
			if declared.GetObject(name) != nil {
				capabilities = capabilities.With(name, declared.Get(name))
			}
		}
		if declared.GetObject("roots") != nil && host.Root != "" {
			roots = []string{host.Root}
		}
	}
	if apps != nil {
		capabilities = capabilities.With("extensions", mcpwire.NewObject(mcpwire.AppsExtension, apps).Encode())
	}
	if len(roots) == 0 {
		return capabilities, nil
	}
	encoded := make([][]byte, len(roots))
	for i, directory := range roots {
		uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(directory), "/")}
		encoded[i] = mcpwire.NewObject("uri", mcpwire.Quote(uri.String())).With("name", mcpwire.Quote(filepath.Base(directory))).Encode()
	}
	return capabilities.With("roots", emptyObject), mcpwire.NewObject("roots", mcpwire.EncodeArray(encoded...)).Encode()
}

// buildRequestCapabilities returns the client capabilities of a modern request: the input requests that the caller of r can handle,
// and the extensions that writ handles.
func (se *session) buildRequestCapabilities(r *Request) []byte {
	var capabilities mcpwire.Object
	if r.GetInput != nil {
		capabilities = mcpwire.Split(r.Capabilities).Without("extensions", "tasks")
	}
	extensions := se.clientCapabilities.GetObject("extensions")
	if se.supportsTasks {
		extensions = extensions.With(mcpwire.TasksExtension, emptyObject)
	}
	if extensions != nil {
		capabilities = capabilities.With("extensions", extensions.Encode())
	} else if capabilities == nil {
		return emptyObject
	}
	return capabilities.Encode()
}
