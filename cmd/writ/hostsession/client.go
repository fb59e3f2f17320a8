package hostsession

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"writ/bus/datadir"
	"writ/cmd/writ/bridge"
	"writ/cmd/writ/hosts"
	"writ/cmd/writ/localserver"
	"writ/events"
	"writ/events/agenthost"
	"writ/services/identity"
)

const tokenTTL = 24 * time.Hour

// ClientOptions describe the session that a Client opens.
type ClientOptions struct {
	DataDir string
	// Subject is the user on whose behalf the agent calls.
	Subject string
	// UpstreamName is the requested upstream, or empty for all configured upstreams.
	UpstreamName string
	// Launch describes an imported server. It is nil for a configured upstream.
	Launch *hosts.Launch
	// AgentHost lists the kinds of agent host that started this process.
	AgentHost string
}

// Client is the `writ connect` end of a host session. It is not safe for concurrent use.
type Client struct {
	options  ClientOptions
	locator  localserver.Locator
	clientID string
	// grantID and issuedAt are the same in every token, so that a revocation or a restore also invalidates later tokens.
	grantID  string
	issuedAt events.Time

	serverURL string
	session   openResponse
	// closedSignal is nil before the first session, and is closed when the server ends the current one.
	closedSignal chan struct{}
}

// NewClient returns a Client that has not yet opened its session.
func NewClient(options ClientOptions) *Client {
	return &Client{
		options: options, locator: localserver.Locator{DataDir: options.DataDir},
		clientID: events.NewID(), grantID: events.NewID(), issuedAt: events.Now(),
	}
}

// Locate is a bridge.LocateFunc. It starts the server and opens the session if
// necessary, and returns the session's MCP URL and a new agent token.
func (c *Client) Locate(ctx context.Context) (url, token string, err error) {
	serverURL, err := c.locator.FindOrStart(ctx)
	if err != nil {
		return "", "", err
	}
	keys, err := datadir.OpenKeyring(c.options.DataDir, false)
	if err != nil {
		return "", "", err
	}
	if !c.isOpen() {
		if err := c.openSession(ctx, serverURL, deriveKey(keys)); err != nil {
			return "", "", err
		}
	}
	principal := events.Principal{
		Subject: c.options.Subject, Actor: cmp.Or(c.session.Actor, c.session.Upstream, "host"), Workload: c.describeWorkload(),
		ClientID: c.clientID, GrantID: c.grantID, IssuedAt: c.issuedAt, Host: c.options.AgentHost,
	}
	if c.session.Upstream != "" {
		principal.Upstreams = []string{c.session.Upstream}
	}
	token, err = identity.NewIssuer(keys).Mint(principal, tokenTTL)
	return c.serverURL + c.session.MCPPath, token, err
}

func (c *Client) describeWorkload() string {
	launch := cmp.Or(c.options.Launch, new(hosts.Launch))
	return agenthost.FormatWorkload(cmp.Or(launch.Cwd, launch.Project)) // A remote server has no Cwd.
}

func (c *Client) isOpen() bool {
	select {
	case <-c.closedSignal:
		return false
	default:
		return c.closedSignal != nil
	}
}

// openSession sends the request that stays open until this process or the server exits.
func (c *Client) openSession(ctx context.Context, serverURL, key string) error {
	if c.options.Launch != nil {
		c.options.Launch.Capabilities = bridge.GetClientCapabilities(ctx)
	}
	body, err := json.Marshal(openRequest{c.options.Subject, c.clientID, c.options.UpstreamName, c.options.Launch})
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(context.WithoutCancel(ctx), http.MethodPost, serverURL+OpenPath, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+key)
	// The zero Transport uses no proxy, which would see the environment variables in the body.
	response, err := new(http.Transport).RoundTrip(request) //nolint:bodyclose // Closed below, when the session ends.
	if err != nil {
		return err
	}
	var session openResponse
	if response.StatusCode != http.StatusOK {
		message, _ := io.ReadAll(response.Body)
		err = errors.New(strings.TrimSpace(string(message)))
	} else {
		err = json.UnmarshalDecode(jsontext.NewDecoder(response.Body), &session)
	}
	if err != nil {
		_ = response.Body.Close()
		return err
	}
	closed := make(chan struct{})
	c.serverURL, c.session, c.closedSignal = serverURL, session, closed
	go func() {
		_, _ = io.Copy(io.Discard, response.Body)
		_ = response.Body.Close()
		close(closed)
	}()
	return nil
}
