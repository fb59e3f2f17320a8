package hostsession

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"writ/cmd/writ/hosts"
	"writ/events"
	"writ/events/keyring"
	"writ/services/config"
)

// fakeNode has one configured upstream, "shop".
type fakeNode struct {
	toolsErr error
	// opsFinishAt is the time until which one operation is open.
	opsFinishAt     time.Time
	closedClientIDs chan string
}

func (*fakeNode) IsReady() bool { return true }

func (*fakeNode) Config() *config.File {
	return &config.File{Upstreams: map[string]config.Upstream{"shop": {Command: []string{"shop"}}}}
}

func (*fakeNode) ReapplyConfig(string) error { return nil }

func (n *fakeNode) WaitForTools(context.Context, string) error { return n.toolsErr }

func (n *fakeNode) ListOpenOps() ([]*events.Op, error) {
	if time.Now().Before(n.opsFinishAt) {
		return []*events.Op{{Subject: "alice", Upstream: "shop", State: events.AwaitingApproval}}, nil
	}
	return nil, nil
}

func (n *fakeNode) CloseClient(_, clientID string) { n.closedClientIDs <- clientID }

// startServer returns a Server on node and its URL. Its /mcp responds with 204.
func startServer(t *testing.T, node *fakeNode) (*Server, string) {
	t.Helper()
	dataDir, mux := t.TempDir(), http.NewServeMux()
	registry, err := hosts.OpenUpstreamRegistry(dataDir)
	if err != nil {
		t.Fatal(err)
	}
	node.closedClientIDs = make(chan string, 1)
	server := &Server{Node: node, Registry: registry, Keys: keyring.New(), DataDir: dataDir, Logger: slog.New(slog.DiscardHandler)}
	mux.HandleFunc("/mcp", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	server.Mount(mux)
	httpServer := httptest.NewServer(mux)
	t.Cleanup(func() {
		httpServer.CloseClientConnections()
		httpServer.Close()
	})
	return server, httpServer.URL
}

type loginError struct{ error }

func (loginError) NeedsLogin() bool { return true }

func TestOpenSessionAssignsUpstream(t *testing.T) {
	stdioLaunch := &hosts.Launch{Name: "files", Command: []string{"server"}}
	remoteLaunch := &hosts.Launch{Name: "crm", URL: "http://127.0.0.1:1/mcp"}
	listErr := errors.New("tools/list failed")
	for _, test := range []struct {
		name                  string
		options               ClientOptions
		toolsErr              error
		useWrongKey           bool
		wantUpstream, wantErr string
		wantRegistered        bool
	}{
		{name: "all configured upstreams"},
		{name: "configured upstream", options: ClientOptions{UpstreamName: "shop"}, wantUpstream: "shop"},
		{name: "unknown upstream", options: ClientOptions{UpstreamName: "shoq"}, wantErr: `did you mean "shop"`},
		{name: "wrong key", options: ClientOptions{Launch: stdioLaunch}, useWrongKey: true, wantErr: "only writ connect"},
		{name: "imported server", options: ClientOptions{Launch: stdioLaunch}, wantUpstream: "files", wantRegistered: true},
		{name: "failed stdio server is discarded", options: ClientOptions{Launch: stdioLaunch}, toolsErr: listErr, wantErr: listErr.Error()},
		{name: "failed remote server stays registered", options: ClientOptions{Launch: remoteLaunch}, toolsErr: loginError{listErr}, wantErr: "writ login crm", wantRegistered: true},
	} {
		t.Run(test.name, func(t *testing.T) {
			server, url := startServer(t, &fakeNode{toolsErr: test.toolsErr})
			client, keys := NewClient(test.options), server.Keys
			if test.useWrongKey {
				keys = keyring.New()
			}
			err := client.openSession(t.Context(), url, deriveKey(keys))
			if (err == nil) != (test.wantErr == "") || err != nil && !strings.Contains(err.Error(), test.wantErr) {
				t.Errorf("openSession = %v, want error %q", err, test.wantErr)
			}
			if got := client.session.Upstream; got != test.wantUpstream {
				t.Errorf("upstream = %q, want %q", got, test.wantUpstream)
			}
			file, err := server.Registry.AddUpstreams(new(config.File))
			if err != nil {
				t.Fatal(err)
			}
			if got := len(file.Upstreams) > 0; got != test.wantRegistered {
				t.Errorf("server is registered = %t, want %t", got, test.wantRegistered)
			}
		})
	}
}

func TestMCPPathRequiresOpenSession(t *testing.T) {
	server, url := startServer(t, new(fakeNode))
	client := NewClient(ClientOptions{})
	if err := client.openSession(t.Context(), url, deriveKey(server.Keys)); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]int{client.session.MCPPath: http.StatusNoContent, OpenPath + "/unknown/mcp": http.StatusUnauthorized} {
		response, err := http.Get(url + path)
		if err != nil {
			t.Fatal(err)
		}
		if _ = response.Body.Close(); response.StatusCode != want {
			t.Errorf("GET %s = %d, want %d", path, response.StatusCode, want)
		}
	}
}

func TestReleaseWaitsForSessionOperations(t *testing.T) {
	for _, test := range []struct {
		name, subject, upstream string
		wantDelay               time.Duration
	}{
		{"own operation", "alice", "shop", time.Minute},
		{"session with all upstreams", "alice", "", time.Minute},
		{"other subject", "bob", "shop", 0},
		{"other upstream", "alice", "files", 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			node := &fakeNode{opsFinishAt: start.Add(time.Minute), closedClientIDs: make(chan string)}
			go (&Server{Node: node}).releaseAfterOps(openRequest{Subject: test.subject, ClientID: "client"}, test.upstream)
			if clientID := <-node.closedClientIDs; clientID != "client" || time.Since(start) != test.wantDelay {
				t.Errorf("%s: closed %q after %s, want \"client\" after %s", test.name, clientID, time.Since(start), test.wantDelay)
			}
		})
	}
}

func TestIdleTimeoutWaitsForOpenOperations(t *testing.T) {
	for opDuration, want := range map[time.Duration]time.Duration{0: 10 * time.Minute, time.Hour: time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			server := &Server{Node: &fakeNode{opsFinishAt: start.Add(opDuration)}}
			<-server.WithIdleTimeout(t.Context(), 10*time.Minute).Done()
			if got := time.Since(start); got != want {
				t.Errorf("with an operation open for %s: idle after %s, want %s", opDuration, got, want)
			}
		})
	}
}
