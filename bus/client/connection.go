package client

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"writ/bus/retry"
	"writ/events"
	"writ/events/api"
)

const (
	dialTimeout = 15 * time.Second
	// maxAuthFailures is the number of authorization failures after which reconnecting stops. A server that is still starting may
	// reject a valid token.
	maxAuthFailures = 5
)

var reconnectPolicy = retry.Policy{InitialDelay: 20 * time.Millisecond, MaxDelay: time.Second}

// The terminal errors of a Client, which every later call also returns.
var (
	ErrClosed       = errors.New("writ: the client is closed")
	ErrUnauthorized = errors.New("writ: the token is not valid, or has expired")
)

// resolveBusURL returns the NATS URL for address. If address is an HTTP URL, it requests the NATS URL from writ.
func resolveBusURL(ctx context.Context, address string, options ...nats.Option) (string, error) {
	if !strings.HasPrefix(address, "http") {
		return address, nil
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(address, "/")+api.BusPath, nil)
	if err != nil {
		return "", err
	}
	httpClient, err := newHTTPClient(options)
	if err != nil {
		return "", err
	}
	response, err := httpClient.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	var info api.BusInfo
	if err := json.UnmarshalRead(io.LimitReader(response.Body, 64<<10), &info); err != nil {
		return "", fmt.Errorf("%s is not a writ server: decode the response (status %s) as a JSON object: %w", request.URL.Redacted(), response.Status, err)
	}
	if info.URL == "" {
		return "", fmt.Errorf("%s is not a writ server: the response (status %s) has no \"url\" member", request.URL.Redacted(), response.Status)
	}
	busURL, err := url.Parse(info.URL)
	if err != nil {
		return "", err
	}
	switch host := request.URL.Hostname(); {
	case net.ParseIP(busURL.Hostname()).IsUnspecified():
		busURL.Host = net.JoinHostPort(host, busURL.Port())
	case api.IsLoopback(busURL.Hostname()) && !api.IsLoopback(host): // Connecting would send the token to an unrelated local port.
		return "", fmt.Errorf("the bus of %s listens only on its loopback interface (%s); use its HTTP API", host, busURL.Host)
	}
	return busURL.String(), nil
}

// dial opens a connection with automatic reconnection disabled, because a restarted bus may have a different address. connClosed
// is closed when the connection ends.
func (c *Client) dial(ctx context.Context, connectTimeout time.Duration) (connClosed <-chan struct{}, err error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	address, err := resolveBusURL(ctx, c.serverAddress, c.options...)
	if err != nil {
		return nil, fmt.Errorf("writ: resolve the bus URL: %w", err)
	}
	closedSignal := make(chan struct{})
	conn, err := nats.Connect(address, slices.Concat([]nats.Option{nats.Timeout(connectTimeout), nats.PingInterval(2 * time.Second)}, c.options, []nats.Option{
		nats.Token(c.token), nats.NoReconnect(), nats.ClosedHandler(func(*nats.Conn) { close(closedSignal) }),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}), // Lost requests are retried.
	})...)
	if errors.Is(err, nats.ErrAuthorization) {
		return nil, ErrUnauthorized
	} else if err != nil {
		return nil, fmt.Errorf("writ: connect to the bus: %w", err)
	}
	if _, err := conn.Subscribe(c.inboxPrefix+"*", c.handleResponse); err != nil {
		conn.Close()
		return nil, fmt.Errorf("writ: subscribe to responses: %w", err)
	}
	c.conn.Store(conn)
	return closedSignal, nil
}

// maintainConnection reconnects after each connection loss, and expires the requests that may have been lost.
func (c *Client) maintainConnection(connClosed <-chan struct{}) {
	defer func() { c.conn.Load().Close() }()
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for c.ctx.Err() == nil {
		select {
		case <-c.ctx.Done():
		case <-ticker.C:
			now := c.clockSeconds.Add(1)
			c.expireRequests(now)
			// If requests have had no responder for two seconds, the server may be partitioned from its cluster. Reconnecting may
			// select another server.
			if sinceSeconds := c.noRespondersSince.Load(); sinceSeconds != 0 && now > sinceSeconds+1 && c.noRespondersSince.CompareAndSwap(sinceSeconds, 0) {
				c.conn.Load().Close()
			}
		case <-connClosed:
			connClosed = c.reconnect()
			c.expireRequests(maxClockSeconds)
		}
	}
}

// reconnect dials with backoff until it succeeds, and returns the new connection's closed channel. It returns nil if c is closed.
func (c *Client) reconnect() <-chan struct{} {
	backoff, authFailureCount := reconnectPolicy.NewBackoff(), 0
	for delay := backoff.NextDelay(); events.Sleep(c.ctx, delay); delay = backoff.NextDelay() {
		// The timeout starts short, because the candidates may include the server that just failed.
		connClosed, err := c.dial(c.ctx, min(time.Second+20*delay, dialTimeout))
		if err == nil {
			return connClosed
		}
		if errors.Is(err, ErrUnauthorized) {
			if authFailureCount++; authFailureCount == maxAuthFailures {
				c.cancel(err)
			}
		}
	}
	return nil
}
