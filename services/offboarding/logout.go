package offboarding

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"writ/bus"
	"writ/events"
	"writ/events/api"
	"writ/services/identity"
)

const (
	// LogoutPath is the back-channel logout URI, relative to writ's base URL.
	LogoutPath         = "/oauth/backchannel-logout"
	maxLogoutBodyBytes = 32 << 10
)

func formatAccountKey(issuerURL, account string) string {
	return "account." + hashKeyToken(issuerURL, account)
}

// RecordSignIn stores the subject that account, the issuer's sub claim, signed in as. A logout token has only that claim, while
// claims.subject and claims.tenant may read others.
func (s *Service) RecordSignIn(ctx context.Context, account string, principal *events.Principal) error {
	store, err := s.OpenStore(ctx)
	if err != nil {
		return err
	}
	key, subject := formatAccountKey(principal.Issuer, account), api.SubjectRequest{Tenant: principal.Tenant, Subject: principal.Subject}
	for {
		subjects, version, err := loadJSON[[]api.SubjectRequest](ctx, store, key)
		if err != nil || slices.Contains(subjects, subject) {
			return err
		}
		if err := storeJSON(ctx, store, key, append(subjects, subject), version); !errors.Is(err, bus.ErrVersionConflict) {
			return err
		}
	}
}

func (s *Service) serveLogout(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxLogoutBodyBytes)
	w.Header().Set("Cache-Control", "no-store")
	err := s.applyLogout(r.Context(), r.PostFormValue("logout_token"))
	if err == nil {
		return
	}
	status, body := http.StatusBadRequest, api.OAuthError{Code: "invalid_request", Description: err.Error()}
	if !errors.Is(err, identity.ErrInvalid) {
		s.Logger.Warn("a back-channel logout failed", "error", err)
		status, body = http.StatusServiceUnavailable, api.OAuthError{Code: "temporarily_unavailable", Description: "the logout was not recorded; try again"}
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.MarshalWrite(w, body) // fails only if the issuer has disconnected
}

// applyLogout revokes the subjects of a logout token. A token that was applied before has no effect.
func (s *Service) applyLogout(ctx context.Context, compact string) error {
	token, err := s.Verifier.VerifyLogoutToken(ctx, compact)
	if err != nil {
		return err
	}
	store, err := s.OpenStore(ctx)
	if err != nil {
		return err
	}
	usedKey := "logout." + hashKeyToken(token.IssuerURL, token.ID)
	if _, version, err := store.Get(ctx, usedKey); err != nil || version != 0 {
		return err
	}
	subjects, _, err := loadJSON[[]api.SubjectRequest](ctx, store, formatAccountKey(token.IssuerURL, token.Account))
	switch {
	case err != nil:
		return err
	case len(subjects) == 0 && token.Principal == nil:
		return fmt.Errorf("%w: this account has not signed in, and the token lacks a claim that the mapping of issuer %s reads", identity.ErrInvalid, token.IssuerName)
	case len(subjects) == 0:
		subjects = []api.SubjectRequest{{Tenant: token.Principal.Tenant, Subject: token.Principal.Subject}}
	}
	for _, subject := range subjects {
		err := s.sendVerb(ctx, token.IssuerName, token.IssuerURL, events.ChannelLogout, events.RevokeSubject, subject)
		// GrantInvalid means that the issuer is no longer trusted for that tenant, which has already ended its tokens there.
		if refusal, ok := errors.AsType[*events.Refusal](err); err != nil && (!ok || refusal.Code != events.GrantInvalid) {
			return err
		}
	}
	if _, err := store.Put(ctx, usedKey, []byte("used"), 0, max(token.Expires.Sub(events.Now()), time.Second)); !errors.Is(err, bus.ErrVersionConflict) {
		return err
	}
	return nil
}
