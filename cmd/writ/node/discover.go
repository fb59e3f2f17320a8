package node

import (
	"context"
	"log/slog"

	"writ/bus/datadir"
	"writ/cmd/writ/localserver"
	"writ/events"
	"writ/events/keyring"
	"writ/services/config"
	"writ/services/executor"
	"writ/services/executor/sandbox"
	"writ/services/identity"
)

// DiscoverTools lists the tools of file's upstreams without opening a log. It returns the catalog source that a first start would
// record, and the error of each upstream that failed. fetchClusterToken is identity.Credentials.FetchClusterToken.
func DiscoverTools(ctx context.Context, file *config.File, dataDir string, fetchClusterToken func(ctx context.Context, loginID string) string) (*events.CatalogSource, map[string]error) {
	keys, err := datadir.OpenCredential(dataDir, false)
	if err != nil {
		keys = keyring.New() // Temporary keys fail only with a tool server that verifies writ's tokens.
	}
	credentials := identity.NewCredentials(identity.NewIssuer(keys), "http://"+localserver.DefaultListen, dataDir, file)
	credentials.FetchClusterToken = fetchClusterToken
	toolSandbox, err := sandbox.New(dataDir)
	if err != nil {
		return &events.CatalogSource{Policy: file.MarshalPolicy()}, map[string]error{"sandbox": err}
	}
	listings, failures := executor.DiscoverTools(ctx, executor.Options{Logger: slog.New(slog.DiscardHandler), GetCredential: credentials.GetAuthorization, Sandbox: toolSandbox}, file)
	source := &events.CatalogSource{Format: events.Format2, Policy: file.MarshalPolicy(), Upstreams: map[string]*events.Upstream{}}
	for _, listing := range listings {
		source.Upstreams[listing.Upstream] = &events.Upstream{ToolListing: listing, Pinned: listing.Tools}
	}
	return source, failures
}
