// Package console serves the HTTP API under /v1 and the web pages that are built on it. It contains no authorization rules for
// operations or grants: package decide has all of them.
package console

import (
	"context"
	"encoding/hex"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"writ/events"
	"writ/events/api"
	"writ/events/auditapi"
	"writ/events/keyring"
	"writ/services/console/authserver"
	"writ/services/ingress"
)

// Options holds the dependencies of a Console. All fields are required.
type Options struct {
	Ingress      *ingress.Service
	Identity     Identity
	Accounts     Accounts
	Keys         *keyring.Keyring
	SessionStore SessionStore
	Audit        auditapi.Client
	AuthServer   *authserver.Server
	// CheckCredential returns a refusal if the log has revoked the principal's token. Every endpoint that sends the leader no command
	// of its own must call it.
	CheckCredential func(context.Context, *events.Principal) error
	// Reload rereads the configuration and activates it on behalf of author. If it returns an error, the previous configuration
	// stays active.
	Reload func(ctx context.Context, author string, rollback bool) error
	Logger *slog.Logger
}

// Console is the http.Handler for every path that no other service handles.
type Console struct {
	Options
	mux            *http.ServeMux
	routes         []*route
	sessions       *sessionManager
	installationID string
	// These cache, for an operation, the results of findArgumentSources and findLastFileCall, which never change.
	sourcesByOpID         *lru.Cache[string, []api.ArgumentSource]
	previousCallIDsByOpID *lru.Cache[string, string]
	corsOrigins           atomic.Pointer[[]string]
}

// New returns a Console. A long-polling request ends when its context is done.
func New(opts Options) (*Console, error) {
	sessions, err := newSessionManager(opts.SessionStore, opts.Keys)
	if err != nil {
		return nil, err
	}
	c := &Console{
		Options: opts, mux: http.NewServeMux(), sessions: sessions,
		installationID: hex.EncodeToString(opts.Keys.DerivePermanentKey("console cookie name")[:4]),
	}
	c.sourcesByOpID, _ = lru.New[string, []api.ArgumentSource](contextCacheSize) // fails only for a size below 1
	c.previousCallIDsByOpID, _ = lru.New[string, string](contextCacheSize)
	c.registerAPI()
	c.registerPages()
	c.registerAccounts()
	c.registerAuditAPI()
	c.registerPasskeys()
	c.registerWorkerAPI()
	c.registerHostRoutes()
	return c, nil
}

func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h["Cache-Control"], h["X-Content-Type-Options"] = noStoreHeaderValue, noSniffHeaderValue
	if !c.admitOrigin(w, r) {
		return
	}
	if c.isMissingPage(r) {
		c.serveMissingPage(w, r)
	} else {
		c.mux.ServeHTTP(w, r)
	}
}

var noStoreHeaderValue, noSniffHeaderValue = []string{"no-store"}, []string{"nosniff"}

// isHTTPS reports whether the browser used HTTPS, possibly terminated at a proxy.
func (c *Console) isHTTPS(r *http.Request) bool {
	return r.TLS != nil || strings.EqualFold(c.Identity.URL(), "https://"+r.Host)
}
