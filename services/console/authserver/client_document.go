package authserver

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/zitadel/oidc/v3/pkg/op"

	"writ/services/ingress"
)

const (
	documentDialTimeout = 3 * time.Second
	documentTimeout     = 5 * time.Second
	// maxDocumentURLBytes is the maximum length of a workload, which the URL becomes.
	maxDocumentURLBytes = 256
)

var (
	errUnreachable  = errors.New("writ cannot reach its server")
	errEgressDenied = errors.New("identity.hosts.urls does not allow its address; by default, private addresses are denied")
)

// isDocumentURL reports whether clientID is the URL of a client ID metadata document.
func isDocumentURL(clientID string) bool { return strings.HasPrefix(clientID, "https://") }

func newDocumentClient(dial DialFunc) *http.Client {
	return &http.Client{
		Timeout:       documentTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			DisableKeepAlives: true, TLSHandshakeTimeout: documentTimeout, MaxResponseHeaderBytes: maxRequestBytes,
			DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
				ctx, cancel := context.WithTimeout(ctx, documentDialTimeout)
				defer cancel()
				conn, err := dial(ctx, network, address)
				_, isDNSError := errors.AsType[*net.DNSError](err)
				_, isSyscallError := errors.AsType[*os.SyscallError](err)
				switch {
				case err == nil:
					return conn, nil
				case isDNSError || isSyscallError || os.IsTimeout(err):
					return nil, errUnreachable
				}
				return nil, errEgressDenied
			},
		},
	}
}

// resolveDocumentClient returns the client whose ID is documentURL.
//
// Hosts that have a document use it in preference to registration, so they could not sign in to a writ without internet access. If
// the document's server is unreachable and redirectURI is a loopback URL, the result is therefore an unverified client, which has
// no more authority than one that registered that URL.
func (s *Server) resolveDocumentClient(ctx context.Context, documentURL, redirectURI string) (*client, error) {
	u, err := url.Parse(documentURL)
	if err != nil || checkRedirectURI(documentURL) != nil || len(documentURL) > maxDocumentURLBytes || len(u.Path) < 2 ||
		slices.ContainsFunc(strings.Split(u.Path, "/"), func(segment string) bool { return segment == "." || segment == ".." }) {
		return nil, fmt.Errorf("client_id must be a URL of at most %d bytes, with a path and without a user name, fragment or dot segment, but is %.80q", maxDocumentURLBytes, documentURL)
	}
	metadata, err := s.fetchClientDocument(ctx, documentURL)
	if _, isLoopback := op.HTTPLoopbackOrLocalhost(redirectURI); isLoopback && errors.Is(err, errUnreachable) {
		return &client{id: documentURL, metadata: clientMetadata{Name: u.Hostname(), RedirectURIs: []string{redirectURI}}}, nil
	} else if err != nil {
		return nil, fmt.Errorf("the client ID metadata document %s is unusable: %w", documentURL, err)
	}
	return &client{id: documentURL, metadata: *metadata, documentURL: documentURL}, nil
}

func (s *Server) fetchClientDocument(ctx context.Context, documentURL string) (*clientMetadata, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, documentURL, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json")
	response, err := s.settings.Load().documentClient.Do(request)
	if os.IsTimeout(err) {
		return nil, fmt.Errorf("its server did not respond within %s", documentTimeout)
	} else if err != nil {
		return nil, errors.Unwrap(err) // The outer error repeats the URL.
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("its server responded with HTTP %d, expected 200", response.StatusCode)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxRequestBytes+1))
	if err != nil {
		return nil, err
	}
	return parseClientDocument(documentURL, body)
}

// parseClientDocument validates body, which was fetched from documentURL.
func parseClientDocument(documentURL string, body []byte) (*clientMetadata, error) {
	if len(body) > maxRequestBytes {
		return nil, fmt.Errorf("it is longer than %d bytes", maxRequestBytes)
	}
	var document struct {
		ClientID string `json:"client_id"`
		clientMetadata
		AuthMethod  string   `json:"token_endpoint_auth_method"`
		AuthMethods []string `json:"token_endpoint_auth_methods_supported"`
	}
	switch err := json.Unmarshal(body, &document); {
	case err != nil:
		return nil, errors.New(ingress.DescribeDecodeError(err))
	case document.ClientID != documentURL:
		return nil, fmt.Errorf("its client_id is %.80q, expected its own URL", document.ClientID)
	case document.AuthMethod != "" && document.AuthMethod != "none" && !slices.Contains(document.AuthMethods, "none"):
		return nil, fmt.Errorf("its token_endpoint_auth_method is %.40q, expected none", document.AuthMethod)
	}
	return &document.clientMetadata, document.validate()
}
