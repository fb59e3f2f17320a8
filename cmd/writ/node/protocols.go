package node

import (
	"context"
	"encoding/json/v2"
	"net/http"

	"writ/events/api"
	"writ/services/busapi"
	"writ/services/config"
	"writ/services/console"
	"writ/services/console/authserver"
	"writ/services/gateway"
	"writ/services/identity"
	"writ/services/planner"
)

// startCallerEndpoints mounts the identity and bus discovery endpoints that all protocols share, and starts the planner if this
// node runs it.
func (n *Node) startCallerEndpoints(ctx context.Context, file *config.File) error {
	verifier := n.verifier.Load()
	verifier.RegisterRoutes(n.mux)
	n.mountOffboarding(verifier)
	exchange := identity.NewExchange(verifier, n.Ingress.CreateGrant)
	if err := n.startAuthServer(ctx, file, exchange); err != nil {
		return err
	}
	n.mux.HandleFunc("GET "+api.BusPath, n.serveBusAddress)
	if !n.runsAnyOf(ServicePlanner) {
		return nil
	}
	return n.startPlanner(exchange)
}

// startGateway serves MCP.
func (n *Node) startGateway(_ context.Context, _ *config.File) error {
	verifier := n.verifier.Load()
	g, err := gateway.New(n.ctx, gateway.Options{
		Ingress: n.Ingress, Relay: n.relay, Formats: n.Bus.DataDir(), Auth: verifier, URL: verifier.URL, ApprovalPage: n.buildOperationURL, Logger: n.Logger,
		IsConnectedHost: authserver.IsConnectedHost,
	})
	if err != nil {
		return err
	}
	n.mux.Handle("/mcp", g)
	n.drains = append(n.drains, func(context.Context) error { g.Drain(); return nil })
	n.closers = append(n.closers, func() error { g.Drain(); return nil })
	return nil
}

// startConsole serves the HTTP API and the web pages on every path that has no other handler.
func (n *Node) startConsole(ctx context.Context, _ *config.File) error {
	sessionStore, err := n.Bus.OpenSessionStore(ctx)
	if err != nil {
		return err
	}
	handler, err := console.New(console.Options{
		Ingress: n.Ingress, Identity: n.verifier.Load(), Accounts: n.credentials, Keys: n.keys, SessionStore: sessionStore, AuthServer: n.authServer,
		Audit: n.newAuditClient(), Logger: n.Logger, CheckCredential: n.PolicyClient.CheckCredential,
		Reload: func(ctx context.Context, author string, rollback bool) error {
			if rollback {
				return n.Reload(ctx, author, TriggerRollback)
			}
			return n.Reload(ctx, author, TriggerReload)
		},
	})
	if err == nil {
		n.mux.Handle("/", handler)
		n.reloaders = append(n.reloaders, func(f *config.File) error { handler.SetCORSOrigins(f.CORS.Origins); return nil })
	}
	return err
}

// startPlanner starts the planner, which also serves the bus API to runtimes.
func (n *Node) startPlanner(exchange *identity.Exchange) error {
	instanceLockID, err := n.loadInstanceLockID()
	if err != nil {
		return err
	}
	p, err := planner.Start(n.ctx, planner.Options{
		Bus: n.Bus, Transport: n.Transport, Logs: n.Logs,
		Ingress: n.Ingress, InstanceLockID: instanceLockID + "/planner", Logger: n.Logger,
	})
	if err != nil {
		return err
	}
	n.runService("planner", waitForFailure(p.Failed()))
	n.drains = append(n.drains, p.Drain)
	server, err := busapi.Start(n.ctx, busapi.Options{Bus: n.Bus, Ingress: n.Ingress, Delegate: exchange.Delegate, Logger: n.Logger})
	if err != nil {
		return err
	}
	n.drains = append(n.drains, func(context.Context) error { server.Drain(); return nil })
	return nil
}

func (n *Node) serveBusAddress(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.MarshalWrite(w, api.BusInfo{URL: n.Bus.URL()}) // A caller that has gone cannot be told.
}
