package identity

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"writ/bus/cacerts"
	"writ/services/config"
	"writ/services/keyset"
)

const maxMetadataBytes = 1 << 20

// DialFunc opens a network connection.
type DialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// newLoginClient returns keyset.Client, with the certificate authorities of an upstream's ca_file. dial may be nil.
func newLoginClient(caFile string, dial DialFunc) (*http.Client, error) {
	pool, err := cacerts.LoadPool(caFile)
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig, transport.DisableKeepAlives = &tls.Config{RootCAs: pool}, true
	if dial != nil {
		transport.DialContext = dial
	}
	client := *keyset.Client
	client.Transport = transport
	return &client, err
}

// authorizationServer is the discovered issuer of an upstream's tokens.
type authorizationServer struct {
	*oauthex.AuthServerMeta
	resource   protectedResource
	httpClient *http.Client
}

// discoverAuthorizationServer finds the issuer of upstream's tokens, as the MCP specification describes.
func discoverAuthorizationServer(ctx context.Context, httpClient *http.Client, upstream config.Upstream) (*authorizationServer, error) {
	resp, err := requestChallenge(ctx, httpClient, upstream)
	if urlErr, ok := errors.AsType[*url.Error](err); ok { // It quotes the URL, which may contain a credential.
		err = urlErr.Err
	}
	if err != nil {
		return nil, fmt.Errorf("request the server's authentication challenge: %w", err)
	}
	defer func() { _ = resp.Body.Close() }()
	// Some servers challenge only tool calls, so discovery continues regardless of the response status.
	resource, err := discoverResource(ctx, httpClient, resp.Request.URL, resp.Header)
	if err != nil {
		return nil, err
	}
	server := &authorizationServer{resource: resource, httpClient: httpClient}
	metadataClient := *httpClient
	metadataClient.Transport = issuerOverride{httpClient.Transport, upstream.Auth.MetadataIssuer, resource.issuer}
	switch server.AuthServerMeta, err = auth.GetAuthServerMetadata(ctx, resource.issuer, &metadataClient); {
	case err != nil && strings.Contains(err.Error(), "does not match issuer URL"):
		return nil, fmt.Errorf("%w; if you trust the issuer in the metadata, set auth.metadata_issuer to it", err)
	case err != nil:
		return nil, fmt.Errorf("fetch the authorization server's metadata: %w", err)
	case server.AuthServerMeta == nil: // MCP revision 2025-03-26 defines these default endpoints.
		server.AuthServerMeta = &oauthex.AuthServerMeta{
			Issuer: resource.issuer, AuthorizationEndpoint: resource.issuer + "/authorize", TokenEndpoint: resource.issuer + "/token", RegistrationEndpoint: resource.issuer + "/register",
		}
	case !upstream.Auth.AssumePKCE && !slices.Contains(server.CodeChallengeMethodsSupported, "S256"):
		return nil, fmt.Errorf("the metadata of authorization server %.200q does not list the PKCE method S256; if it supports PKCE without advertising it, set auth.assume_pkce", resource.issuer)
	}
	server.resource.challengeStatus = resp.StatusCode
	return server, cmp.Or(keyset.CheckURL(server.AuthorizationEndpoint), keyset.CheckURL(server.TokenEndpoint))
}

// requestChallenge sends a request without a token, to obtain the upstream's WWW-Authenticate header.
func requestChallenge(ctx context.Context, httpClient *http.Client, upstream config.Upstream) (*http.Response, error) {
	method, body := http.MethodPost, `{"jsonrpc":"2.0","id":1,"method":"ping"}`
	if upstream.OpenAPI != "" { // A POST to a REST API could be an effect.
		method, body = http.MethodGet, ""
	}
	req, err := http.NewRequestWithContext(ctx, method, upstream.URL, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	for header, value := range upstream.Headers {
		req.Header.Set(header, value)
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Accept", "application/json, text/event-stream")
	return httpClient.Do(req)
}

// protectedResource is the OAuth protected resource that an upstream's URL belongs to.
type protectedResource struct {
	url, issuer string
	// scopes are those of the server's challenge, or else of its metadata.
	scopes []string
	// challengeStatus is the HTTP status of the server's response to a request without a token.
	challengeStatus int
}

// discoverResource finds the resource of serverURL, whose response had challengeHeader. The SDK accepts only metadata whose resource
// equals the URL, whereas servers also name a parent of it, or omit its query or trailing slash.
func discoverResource(ctx context.Context, client *http.Client, serverURL *url.URL, challengeHeader http.Header) (protectedResource, error) {
	origin := serverURL.Scheme + "://" + serverURL.Host
	var metadataURLs, scopes []string
	challenges, _ := oauthex.ParseWWWAuthenticate(challengeHeader.Values("WWW-Authenticate")) // A malformed challenge is ignored.
	for _, challenge := range challenges {
		if address := challenge.Params["resource_metadata"]; keyset.CheckURL(address) == nil {
			metadataURLs = append(metadataURLs, address)
		}
		if challenge.Scheme == "bearer" && len(scopes) == 0 {
			scopes = strings.Fields(challenge.Params["scope"])
		}
	}
	path := serverURL.EscapedPath()
	var mismatchErr error
	for _, address := range append(metadataURLs, origin+resourceMetadataPath+path, origin+resourceMetadataPath+strings.TrimSuffix(path, "/"), origin+resourceMetadataPath) {
		metadata := fetchResourceMetadata(ctx, client, address)
		resource, err := url.Parse(metadata.Resource)
		if err != nil || len(metadata.AuthorizationServers) == 0 {
			continue
		}
		if resource.Scheme == serverURL.Scheme && resource.Host == serverURL.Host && strings.HasPrefix(path+"/", strings.TrimSuffix(resource.EscapedPath(), "/")+"/") {
			if len(scopes) == 0 {
				scopes = metadata.ScopesSupported
			}
			return protectedResource{url: metadata.Resource, issuer: metadata.AuthorizationServers[0], scopes: scopes}, nil
		}
		mismatchErr = fmt.Errorf("the server's metadata describes the resource %.200q, expected the upstream's url or a parent of it: a token for that resource must not be sent to this server", metadata.Resource)
	}
	return protectedResource{url: origin + path, issuer: origin, scopes: scopes}, cmp.Or(mismatchErr, ctx.Err())
}

// fetchResourceMetadata returns the zero value if address has no metadata.
func fetchResourceMetadata(ctx context.Context, client *http.Client, address string) (metadata oauthex.ProtectedResourceMetadata) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return metadata
	}
	resp, err := client.Do(req)
	if err != nil {
		return metadata
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK || json.UnmarshalRead(io.LimitReader(resp.Body, maxMetadataBytes), &metadata) != nil {
		return oauthex.ProtectedResourceMetadata{}
	}
	return metadata
}

// issuerOverride applies auth.metadata_issuer to an authorization server's metadata, because the SDK has no option for it.
type issuerOverride struct {
	http.RoundTripper
	// metadataIssuer is the accepted value, and expectedIssuer the authorization server that the resource names.
	metadataIssuer, expectedIssuer string
}

func (o issuerOverride) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := o.RoundTripper.RoundTrip(req)
	if err != nil || resp.StatusCode != http.StatusOK || o.metadataIssuer == "" {
		return resp, err
	}
	defer func(body io.Closer) { _ = body.Close() }(resp.Body)
	var metadata oauthex.AuthServerMeta
	if err := json.UnmarshalRead(io.LimitReader(resp.Body, maxMetadataBytes), &metadata); err != nil {
		return nil, fmt.Errorf("decode the authorization server's metadata: %w", err)
	}
	if metadata.Issuer == o.metadataIssuer {
		metadata.Issuer = o.expectedIssuer
	}
	body, err := json.Marshal(&metadata)
	if err != nil {
		return nil, err
	}
	resp.Body, resp.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return resp, nil
}
