package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	"writ/bus/cacerts"
	"writ/cmd/writ/hosts"
	"writ/events/keyring"
	"writ/services/config"
	"writ/services/executor/upstream"
	"writ/services/identity"
)

const probeTimeout = 20 * time.Second

// errLoginRequired means that a remote server responded with HTTP 401.
var errLoginRequired = errors.New("the server requires a login")

// checkRemoteServer returns an error unless writ can list the tools of server, after a login if the user agrees to one.
func (m *importer) checkRemoteServer(name string, server config.Upstream) error {
	key := fmt.Sprintf("%q %q %q", name, server.URL, server.Headers)
	if err, isCached := m.probeErrors[key]; isCached {
		return err
	}
	err := m.probeWithLogin(name, server)
	if err != nil {
		err = errors.New(redactSecrets(err.Error(), server))
	}
	m.probeErrors[key] = err
	return err
}

func (m *importer) probeWithLogin(name string, server config.Upstream) error {
	if hosts.HasHostVariable(server.URL) {
		return errors.New("its url contains a variable that only the host can expand, so writ cannot check it; to import it anyway, add --no-probe")
	}
	server.CAFile = cacerts.FindNodeFile() // A host session trusts this file too.
	headerCount := len(server.Headers)
	server.Headers = maps.Clone(server.Headers)
	maps.DeleteFunc(server.Headers, func(_, value string) bool { return hosts.HasHostVariable(value) })
	err := m.probeServer(name, server)
	switch {
	case !errors.Is(err, errLoginRequired):
		return err
	case len(server.Headers) < headerCount: // The host will supply the omitted credentials.
		return nil
	case m.dryRun || !m.login && !m.askConsent(name+" requires a login, and writ cannot use the host's. Log in now?"):
		return fmt.Errorf("%w, and writ cannot use the host's; to log in, import again with --login", err)
	}
	if err := errors.Join(m.Flush(), m.runLogin(m.ctx, name, server)); err != nil {
		return fmt.Errorf("writ cannot log in to it: %w", err)
	}
	return m.probeServer(name, server)
}

// probeServer lists the tools of server, with the stored login of the upstream called name if there is one.
func (m *importer) probeServer(name string, server config.Upstream) error {
	ctx, cancel := context.WithTimeout(m.ctx, probeTimeout)
	defer cancel()
	// The keys are unused, because an imported server does not verify writ's tokens.
	credentials := identity.NewCredentials(identity.NewIssuer(keyring.New()), "", m.dataDir, &config.File{Upstreams: map[string]config.Upstream{name: server}})
	credentials.FetchClusterToken = m.fetchClusterToken
	var isUnauthorized atomic.Bool
	client := upstream.New(name, server, upstream.Options{
		OnUnauthorized: func(string) { isUnauthorized.Store(true) },
		GetAuthorization: func(ctx context.Context) (string, error) {
			authorization, err := credentials.GetAuthorization(ctx, name, identity.Claims{})
			if err != nil { // The stored login has expired.
				isUnauthorized.Store(true)
			}
			return authorization, err
		},
	})
	defer client.Close()
	switch _, err := client.ListTools(ctx); {
	case err == nil:
		return nil
	case isUnauthorized.Load():
		return errLoginRequired
	default:
		return fmt.Errorf("writ cannot connect to it (%w); to import it anyway, add --no-probe", err)
	}
}
