// Package offboarding lets an identity provider revoke its subjects, by SCIM deactivation or OpenID Connect back-channel logout.
package offboarding

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/v2"
	"fmt"
	"log/slog"
	"net/http"
	"strings"

	"writ/bus"
	"writ/events"
	"writ/events/api"
	"writ/services/identity"
)

// Service serves the endpoints that identity providers call. All fields are required.
type Service struct {
	Verifier *identity.Verifier
	// OpenStore returns the store of provisioned users, signed-in accounts and used logout tokens.
	OpenStore     func(context.Context) (*bus.VersionedStore, error)
	RevokeSubject func(context.Context, *events.Principal, events.Verb, api.SubjectRequest) (*api.SubjectRevocation, error)
	Logger        *slog.Logger
}

// RegisterRoutes adds the SCIM and logout endpoints to mux.
func (s *Service) RegisterRoutes(mux *http.ServeMux) {
	mux.HandleFunc("POST "+LogoutPath, s.serveLogout)
	mux.HandleFunc("/scim/{issuer}/v2/", s.serveSCIM)
}

// sendVerb revokes, disables or enables target with the authority of an issuer.
func (s *Service) sendVerb(ctx context.Context, issuerName, issuerURL string, channel events.Channel, verb events.Verb, target api.SubjectRequest) error {
	issuer := &events.Principal{Tenant: target.Tenant, Actor: "issuer:" + issuerName, Issuer: issuerURL, Channel: channel, IssuedAt: events.Now()}
	revocation, err := s.RevokeSubject(ctx, issuer, verb, target)
	if err == nil && revocation.Warning != "" {
		s.Logger.Info("an issuer revoked a subject that has never used writ", "issuer", issuerName, "channel", channel)
	}
	return err
}

// hashKeyToken returns a store key token for parts, which may contain any character but NUL.
func hashKeyToken(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:16])
}

// loadJSON returns the value of key and its version, which is 0 if there is none.
func loadJSON[T any](ctx context.Context, store *bus.VersionedStore, key string) (value T, version uint64, err error) {
	data, version, err := store.Get(ctx, key)
	if version == 0 {
		return value, 0, err
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return value, 0, fmt.Errorf("decode store key %s: %w", key, err)
	}
	return value, version, nil
}

func storeJSON[T any](ctx context.Context, store *bus.VersionedStore, key string, value T, expectedVersion uint64) error {
	data, err := json.Marshal(value)
	if err == nil {
		_, err = store.Put(ctx, key, data, expectedVersion, 0)
	}
	return err
}
