package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"writ/bus/datadir"
	"writ/cmd/writ/localserver"
	"writ/events"
	"writ/events/agenthost"
	"writ/events/canon"
	"writ/services/console"
	"writ/services/identity"
)

const (
	// operatorTokenTTL is the lifetime of the operator token that is minted for each request.
	operatorTokenTTL  = time.Minute
	maxErrorBodyBytes = 1 << 20
)

// apiClient calls a server's HTTP API with the token in WRIT_TOKEN or, if that is unset, as the data directory's operator.
type apiClient struct {
	baseURL    string
	httpClient *http.Client
	// token is WRIT_TOKEN. If it is empty, issuer mints operator tokens that are valid for tokenTTL.
	token    string
	issuer   *identity.Issuer
	tokenTTL time.Duration
}

// newAPIClient returns a client for --server or the local server. An operator token is sent only to the server that holds the data
// directory's lock.
func (a *app) newAPIClient() (*apiClient, error) {
	token, isTokenSet := os.LookupEnv("WRIT_TOKEN")
	c := &apiClient{baseURL: strings.TrimSuffix(a.serverURL, "/"), token: strings.TrimSpace(token), tokenTTL: operatorTokenTTL, httpClient: &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	switch u, err := url.Parse(c.baseURL); {
	case isTokenSet && c.token == "": // For example, after WRIT_TOKEN=$(a command that failed).
		return nil, newUsageError("WRIT_TOKEN is set but empty: set it to a token, or unset it to act as the operator")
	case strings.ContainsFunc(c.token, func(request rune) bool { return request <= ' ' || request > '~' }):
		return nil, newUsageError("WRIT_TOKEN contains whitespace or non-ASCII characters: set it to a single token, as printed by writ token")
	case c.baseURL == "":
		return c, c.useLocalServer(a.dataDir)
	case err != nil || u.Host == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https":
		return nil, newUsageError("--server must be an http or https URL without credentials, such as https://writ.example.com")
	case c.token == "":
		return nil, newUsageError("--server requires a token in WRIT_TOKEN, because operator access works only on the server's own machine")
	}
	return c, nil
}

func (c *apiClient) useLocalServer(dataDir string) error {
	server, err := localserver.Find(dataDir)
	if errors.Is(err, localserver.ErrNotRunning) {
		return fmt.Errorf("%w (%s): start it with writ serve, or select another directory with --data", err, dataDir)
	}
	if c.baseURL = server.URL; err != nil || c.token != "" {
		return err
	}
	keys, err := datadir.OpenKeyring(dataDir, false)
	if err == nil {
		c.issuer = identity.NewIssuer(keys)
	}
	return err
}

// isOperator reports whether c acts as the data directory's operator.
func (c *apiClient) isOperator() bool { return c.issuer != nil }

// getBearerToken returns the token for one request.
func (c *apiClient) getBearerToken() (string, error) {
	if !c.isOperator() {
		return c.token, nil
	}
	return c.issuer.Mint(events.Principal{IsUser: true, Roles: []string{events.RoleOperator}, Subject: getOperatorSubject()}, c.tokenTTL)
}

// sendRequest returns the body of a 200 response. If the server refuses the request, the error is an *events.Refusal.
func (c *apiClient) sendRequest(ctx context.Context, method, path, contentType string, body []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.baseURL+path, bytes.NewReader(body))
	token, errToken := c.getBearerToken()
	if err := cmp.Or(err, errToken); err != nil {
		return nil, err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	request.Header.Set("User-Agent", console.CommandUserAgent+version)
	if host := detectAgentHost(); host != "" {
		request.Header.Set(agenthost.Header, host)
	}
	if contentType != "" {
		request.Header.Set("Content-Type", contentType)
	}
	response, err := c.httpClient.Do(request)
	if err != nil {
		return nil, fmt.Errorf("no response from writ at %s: %w", c.baseURL, errors.Unwrap(err))
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	text, err := io.ReadAll(io.LimitReader(response.Body, maxErrorBodyBytes))
	var refusal struct {
		events.Refusal   `json:",inline"`
		OAuthDescription string `json:"error_description"`
	}
	if errors.Join(err, response.Body.Close(), json.Unmarshal(text, &refusal)) != nil || refusal.Code == "" {
		if response.StatusCode == http.StatusNotFound {
			return nil, fmt.Errorf("%s returned HTTP 404, so that node probably does not run the console service: use a node that does (to reload this one, send it SIGHUP)", c.baseURL)
		}
		return nil, fmt.Errorf("%s returned HTTP %s: %s", c.baseURL, response.Status, canon.Truncate(strings.TrimSpace(string(text)), 200))
	}
	refusal.Detail = cmp.Or(refusal.Detail, refusal.OAuthDescription)
	return nil, &refusal.Refusal
}

// decodeResponse decodes and closes the body that sendRequest returned with err.
func decodeResponse[T any](body io.ReadCloser, err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	value := new(T)
	if err := errors.Join(json.UnmarshalRead(body, value, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)), body.Close()); err != nil {
		return nil, fmt.Errorf("decode writ's response as %T: %w", *value, err)
	}
	return value, nil
}

func getJSON[Response any](ctx context.Context, c *apiClient, path string) (*Response, error) {
	return decodeResponse[Response](c.sendRequest(ctx, http.MethodGet, path, "", nil))
}

func postJSON[Response, Request any](ctx context.Context, c *apiClient, path string, request Request) (*Response, error) {
	body, err := json.Marshal(request, jsontext.PreserveRawStrings(true))
	if err != nil {
		return nil, usageError{err}
	}
	return decodeResponse[Response](c.sendRequest(ctx, http.MethodPost, path, "application/json", body))
}

// emptyBody is a request or response body with no members.
type emptyBody struct{}

// escapePathSegment escapes id for use as one segment of a URL path.
func escapePathSegment(id string) string { return strings.ReplaceAll(url.PathEscape(id), ".", "%2E") }

func buildOperationPath(id string) string { return "/v1/operations/" + escapePathSegment(id) }

// invocation is one run of a command that calls the HTTP API.
type invocation struct {
	*apiClient
	*printer
	ctx context.Context
	cmd *cobra.Command
}

// bindAPICommand adds --json to cmd, and makes cmd call run with a connected invocation.
func (a *app) bindAPICommand(cmd *cobra.Command, run func(s *invocation, args []string) error) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print JSON, one object per line")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := rejectEmptyValues(cmd, args); err != nil {
			return err
		}
		c, err := a.newAPIClient()
		if err != nil {
			return err
		}
		p := newPrinter(cmd.OutOrStdout(), *asJSON)
		return errors.Join(run(&invocation{c, p, cmd.Context(), cmd}, args), p.Flush())
	}
	return cmd
}
