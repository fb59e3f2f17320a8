// Package authserver is the OAuth authorization server at which agent hosts sign in. The protocol is implemented by the op package
// of zitadel/oidc; this package supplies its clients, codes and tokens, and package console its pages.
//
// A connected host is a delegation: consent creates a root grant for the user, for which no token exists, and a child grant for the
// host. Every access token names that child, so package decide enforces revocation, off-boarding and the removal of an issuer.
package authserver

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"writ/bus"
	"writ/events"
	"writ/services/config"
	"writ/services/ingress"
)

const (
	defaultConnectionTTL = 30 * 24 * time.Hour
	defaultTokenTTL      = time.Hour
	// maxRequestBytes limits the body or the query of a request, and a client ID metadata document.
	maxRequestBytes = 16 << 10
)

// Issuer signs with writ's keys. *identity.Issuer implements it.
type Issuer interface {
	Mint(p events.Principal, ttl time.Duration) (string, error)
	SignHostData(payload jsontext.Value) (string, error)
	VerifyHostData(compact string) (jsontext.Value, error)
}

// Verifier describes writ as a protected resource. *identity.Verifier implements it.
type Verifier interface {
	URL() string
	IsOwnResource(resource string) bool
	Verify(ctx context.Context, token string) (*events.Principal, error)
}

// Options holds the dependencies of a Server. All fields are required.
type Options struct {
	Ingress        *ingress.Service
	Issuer         Issuer
	Verifier       Verifier
	Store          *bus.VersionedStore
	RecordAdminAct func(context.Context, events.AdminAct) error
	Logger         *slog.Logger
}

// DialFunc opens a connection that the egress policy allows.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// Server is the authorization server. It has no state outside Store and the log, so any node can serve any request.
type Server struct {
	Options
	settings           atomic.Pointer[settings]
	getProtocolHandler func() http.Handler
}

type settings struct {
	// isAdvertised is false if hosts sign in at an external issuer. Only the hosts that are already connected are then served.
	isAdvertised            bool
	connectionTTL, tokenTTL time.Duration
	documentClient          *http.Client
}

// New returns a Server. Call Configure before it serves a request.
func New(opts Options) *Server {
	s := &Server{Options: opts}
	s.getProtocolHandler = sync.OnceValue(s.newProtocolHandler)
	return s
}

// Configure applies cfg. Client ID metadata documents are fetched through dial.
func (s *Server) Configure(cfg config.Identity, dial DialFunc) {
	s.settings.Store(&settings{
		isAdvertised:  len(cfg.ListAdvertisedIssuers()) == 0,
		connectionTTL: cfg.Hosts.TTL.OrDefault(defaultConnectionTTL), tokenTTL: cfg.Hosts.TokenTTL.OrDefault(defaultTokenTTL),
		documentClient: newDocumentClient(dial),
	})
}

const notAdvertisedDetail = "agent hosts sign in at an external issuer, which /.well-known/oauth-protected-resource names; to let them sign in at writ, set identity.advertise to embedded"

// The kinds of signed value. A value of one kind is never accepted as another.
const (
	kindClient       = "client"
	kindCode         = "code"
	kindRefreshToken = "refresh"
	kindConnection   = "connection"
)

func signValue[T any](issuer Issuer, kind string, value *T) (string, error) {
	payload, err := json.Marshal(map[string]*T{kind: value})
	if err != nil {
		return "", err
	}
	return issuer.SignHostData(payload)
}

// verifyValue returns the value in compact, or nil unless compact is a result of signValue for kind.
func verifyValue[T any](issuer Issuer, kind, compact string) *T {
	var valuesByKind map[string]*T
	if payload, err := issuer.VerifyHostData(compact); err != nil || json.Unmarshal(payload, &valuesByKind) != nil {
		return nil
	}
	return valuesByKind[kind]
}

func newRefusal(code events.Reason, detail string) error {
	return &events.Refusal{Code: code, Detail: detail}
}
