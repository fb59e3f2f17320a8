package identity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"writ/bus/cacerts"
	"writ/services/config"
	"writ/services/keyset"
)

// Login runs the OAuth authorization code flow for the upstream called name and stores the tokens in dataDir, where a running
// server reads them. It calls openURL with the authorization URL that the user must open.
func Login(ctx context.Context, dataDir, name string, upstream config.Upstream, openURL func(authURL string)) error {
	a := resolveUpstreamAuth(name, upstream)
	if a.url == "" {
		return fmt.Errorf("upstream %s does not support login, which requires a url and no Authorization header", name)
	}
	if a.Mode != "" && a.Mode != config.AuthLogin && a.Mode != config.AuthPerSubject {
		return fmt.Errorf("upstream %s does not support login: auth.mode is %q, expected login, per_subject or unset", name, a.Mode)
	}
	if err := errors.Join(checkUpstreamAuth(name, upstream), keyset.CheckURL(a.url)); err != nil {
		return err
	}
	callback, err := listenForRedirect(a.RedirectURL)
	if err != nil {
		return err
	}
	defer func() { _, _ = callback.server.Shutdown(ctx), callback.listener.Close() }()

	caFile := cmp.Or(upstream.CAFile, cacerts.FindNodeFile())
	httpClient, err := newLoginClient(caFile, nil)
	if err != nil {
		return err
	}
	server, err := discoverAuthorizationServer(ctx, httpClient, upstream)
	if err != nil {
		return err
	}
	client, err := server.resolveClient(a.Auth, func() (oauthClient, error) { return server.registerClient(ctx, callback.url) })
	if err != nil {
		return err
	}
	request, authURL := server.buildAuthorizationRequest(client, a.Auth, callback.url, false)
	openURL(authURL)
	response, err := callback.waitForCallback(ctx, request.State)
	if err != nil {
		return err
	}
	login, err := request.redeemResponse(ctx, httpClient, response)
	if err != nil {
		return err
	}
	login.Client.CAFile = caFile
	return newLoginFiles(dataDir).saveLogin(a.computeLoginID(), login)
}

// ErrNoLogin means that an upstream has no shared login to delete.
var ErrNoLogin = errors.New("no login is stored")

// Logout deletes the login of the upstream called name from dataDir, or returns ErrNoLogin. It does not revoke the tokens at their
// issuer.
func Logout(dataDir, name string, upstream config.Upstream) error {
	return newLoginFiles(dataDir).deleteLogin(ComputeLoginID(name, upstream))
}

// callbackServer is the loopback HTTP server that receives the authorization redirect.
type callbackServer struct {
	url      string
	listener net.Listener
	server   *http.Server
}

func listenForRedirect(configuredURL string) (*callbackServer, error) {
	u, err := url.Parse(cmp.Or(configuredURL, "http://127.0.0.1:0/callback"))
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", u.Host)
	if err != nil {
		return nil, fmt.Errorf("listen for the authorization redirect on %s: %w", u.Host, err)
	}
	if configuredURL == "" {
		u.Host = listener.Addr().String()
	}
	return &callbackServer{u.String(), listener, &http.Server{ReadHeaderTimeout: 2 * time.Second}}, nil
}

// waitForCallback returns the first authorization response whose state parameter equals state. Other requests receive status 400
// and do not end the wait.
func (s *callbackServer) waitForCallback(ctx context.Context, state string) (url.Values, error) {
	responses := make(chan url.Values, 1)
	s.server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		if query.Get("state") != state {
			http.Error(w, "The state parameter does not match the login in progress.", http.StatusBadRequest)
			return
		}
		_, _ = io.WriteString(w, "writ received the authorization response. Close this page and return to the terminal.\n")
		select {
		case responses <- query:
		default:
		}
	})
	go func() { _ = s.server.Serve(s.listener) }()
	select {
	case query := <-responses:
		return query, nil
	case <-ctx.Done():
		return nil, fmt.Errorf("wait for the authorization redirect: %w", ctx.Err())
	}
}
