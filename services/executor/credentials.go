package executor

import (
	"context"
	"errors"
	"strings"

	"writ/events"
	"writ/events/credential"
	"writ/events/mcpwire"
	"writ/services/config"
	"writ/services/executor/upstream"
)

// Accounts provides the logins at the upstreams that have the auth mode per_subject. *identity.Credentials implements it.
type Accounts interface {
	// FindAccountID returns the ID of the account that subject has connected at upstream, or "".
	FindAccountID(ctx context.Context, tenant, subject, upstream string) (string, error)
	// GetAccountAuthorization returns the credential for the account in binding, and the secrets of its login. The error is an
	// *events.Refusal if subject has no usable login for that account.
	GetAccountAuthorization(ctx context.Context, tenant, subject string, binding events.AccountBinding) (authorization string, secrets []string, err error)
}

func (s *server) isPerSubject() bool { return s.cfg.Auth.Mode == config.AuthPerSubject }

// getListingAuthorization returns the credential for the requests to s that belong to no caller.
func (e *Executor) getListingAuthorization(ctx context.Context, s *server) (string, error) {
	authorization, err := e.GetCredential(ctx, s.name, credential.Claims{})
	if s.isPerSubject() {
		s.filter.AddTokens(strings.TrimPrefix(authorization, "Bearer "))
	}
	return authorization, err
}

// getAccountAuthorization returns the credential for the account key. From then on, the content filter of s redacts its tokens for
// every subject.
func (e *Executor) getAccountAuthorization(ctx context.Context, s *server, key accountKey) (string, error) {
	authorization, secrets, err := e.Accounts.GetAccountAuthorization(ctx, key.tenant, key.subject, events.AccountBinding{Upstream: s.name, AccountID: key.accountID})
	s.filter.AddTokens(secrets...)
	return authorization, err
}

// getAccountKey returns the account to which the job's call is bound. Its accountID is empty if there is none.
func (r *jobRun) getAccountKey() accountKey {
	return accountKey{r.principal.Tenant, r.principal.Subject, r.call.FindAccountID(r.server.name)}
}

// getAuthorization returns the credential for a request of the job. Every request of an operation uses the account of its call:
// an approval was given for that account, and an effect's absence from another one proves nothing.
func (r *jobRun) getAuthorization(claims credential.Claims) (string, error) {
	switch key := r.getAccountKey(); {
	case r.server.isPerSubject():
		return r.getAccountAuthorization(r.ctx, r.server, key)
	case key.accountID != "":
		return "", events.NewAccountChangedRefusal(r.server.name)
	}
	return r.GetCredential(r.ctx, r.server.name, claims)
}

// newCredentialReport returns the report of a request that was not sent because getAuthorization returned err.
func newCredentialReport(err error) events.Report {
	if refusal, ok := errors.AsType[*events.Refusal](err); ok && (refusal.Code == events.LoginRequired || refusal.Code == events.AccountChanged) {
		return newNotSentReport(refusal.Code, refusal.Detail)
	}
	return newNotSentReport(events.UpstreamUnavailable, "writ could not get its credential for the server: "+err.Error())
}

// sendToUpstream sends request with the client of the job's account, or else with the one that all callers use.
func (r *jobRun) sendToUpstream(request *upstreamRequest) upstream.Response {
	if r.server.accountClients == nil {
		return r.server.Do(r.ctx, request.Request)
	}
	return r.server.accountClients.sendRequest(r.ctx, r.getAccountKey(), request.Request, !request.claims.Read || request.Method == mcpwire.Subscribe)
}

// listClients returns the clients of s that may have a session for the subject of scope.
func (s *server) listClients(scope upstream.Scope) []Upstream {
	clients := []Upstream{s.Upstream}
	if s.accountClients != nil {
		for _, client := range s.accountClients.listClients() {
			if client.key.tenant == scope.Tenant && client.key.subject == scope.Subject {
				clients = append(clients, client.Upstream)
			}
		}
	}
	return clients
}
