package node

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"writ/bus/fdlimit"
	"writ/bus/inflight"
	"writ/cmd/writ/hostsession"
	"writ/events/api"
	"writ/services/config"
)

// loadCertificate reads the TLS files, if any are configured. After an error, the previous certificate stays in use.
func (n *Node) loadCertificate() error {
	if n.CertFile == "" {
		return nil
	}
	certificate, err := tls.LoadX509KeyPair(n.CertFile, n.KeyFile)
	if err != nil {
		return fmt.Errorf("read --tls-cert and --tls-key (%s, %s): %w", n.CertFile, n.KeyFile, err)
	}
	n.certificate.Store(&certificate)
	return nil
}

func (n *Node) buildTLSConfig() *tls.Config {
	if n.CertFile == "" {
		return nil
	}
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return n.certificate.Load(), nil },
	}
}

// startHTTP starts the HTTP listeners. Until the node is ready, only /healthz succeeds.
func (n *Node) startHTTP(context.Context, *config.File) error {
	listener, err := net.Listen("tcp", n.ListenAddress)
	if err != nil {
		return fmt.Errorf("%w: choose another address with --listen", err)
	}
	address := *listener.Addr().(*net.TCPAddr)
	if !address.IP.IsLoopback() && n.CertFile == "" && !n.BehindProxy && n.runsAnyOf(ServiceGateway, ServicePlanner, ServiceConsole) {
		return errors.Join(fmt.Errorf("on %s, tokens would cross the network unencrypted: pass --tls-cert and --tls-key, or --behind-proxy if a proxy in front of writ terminates TLS", n.ListenAddress), listener.Close())
	}
	isLocal := n.CertFile == "" && address.IP.IsLoopback()
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	n.URL, n.localURL = "http://"+address.String(), "http://"+address.String()
	if n.CertFile != "" {
		n.URL = "https://" + address.String()
	}
	handler := n.servePublicHTTP
	if isLocal {
		handler = n.serveHTTP
	}
	n.serveListener(listener, handler, n.buildTLSConfig(), fdlimit.MaxHTTPConnections())
	if n.isClustered() {
		n.drains = append(n.drains, n.drainRequests)
	}
	if isLocal {
		return nil
	}
	// A separate loopback listener lets local commands connect without matching the certificate's names, and keeps operator tokens
	// off the network.
	if listener, err = net.Listen("tcp", "127.0.0.1:0"); err == nil {
		n.localURL = "http://" + listener.Addr().String()
		n.serveListener(listener, n.serveHTTP, nil, fdlimit.MaxLocalConnections())
	}
	return err
}

// serveListener serves HTTP on a TCP listener, with TLS unless tlsConfig is nil.
func (n *Node) serveListener(listener net.Listener, handler http.HandlerFunc, tlsConfig *tls.Config, maxConnections int) {
	server := &http.Server{
		// net/http clears the read deadline at the end of the body, so ReadTimeout does not limit how long a handler runs.
		Handler: handler, ReadTimeout: inflight.ReadTimeout, IdleTimeout: 2 * time.Minute,
		MaxHeaderBytes: 64 << 10, ErrorLog: slog.NewLogLogger(n.Logger.Handler(), slog.LevelDebug),
	}
	if listener = newCappedListener(listener, server, maxConnections); tlsConfig != nil {
		listener = tls.NewListener(listener, tlsConfig)
	}
	n.runService("http", func(context.Context) error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	n.closers = append(n.closers, func() error {
		// The drain has finished, so the remaining responses need little time. Open streams would block Shutdown indefinitely.
		ctx, cancel := context.WithTimeout(context.Background(), 300*time.Millisecond)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			return server.Close()
		}
		return nil
	})
}

// servePublicHTTP is serveHTTP without the routes for which the keyring is the credential. They return the keyring or start programs,
// so a leaked keyring must not reach them over the network.
func (n *Node) servePublicHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, AdminPath) || strings.HasPrefix(r.URL.Path, hostsession.OpenPath) {
		http.NotFound(w, r)
		return
	}
	n.serveHTTP(w, r)
}

func (n *Node) serveHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, api.WorkerPathPrefix) && n.hasStarted.Load() {
		n.mux.ServeHTTP(w, r) // A drain needs the workers' heartbeats and results, and must not wait for their polls to stop.
		return
	}
	if r.Method == http.MethodPost {
		n.inFlightRequests.Add(1)
		defer n.inFlightRequests.Add(-1)
	}
	switch ready := n.isReady.Load(); {
	case r.URL.Path == "/healthz":
		_, _ = w.Write([]byte("ok\n")) // Fails only if the client has disconnected.
	case !ready:
		w.Header().Set("Retry-After", "1")
		http.Error(w, "writ is starting or stopping", http.StatusServiceUnavailable)
	case r.URL.Path == "/readyz":
		n.serveReadiness(w)
	default:
		n.mux.ServeHTTP(w, r)
	}
}

// drainRequests waits for the responses to calls that run on other nodes' executors. A timeout is not an error, because a
// disconnected caller retries on another node.
func (n *Node) drainRequests(ctx context.Context) error {
	for ctx.Err() == nil && (n.inFlightRequests.Load() > 0 || n.Ingress != nil && n.Ingress.PendingCallCount() > 0) {
		time.Sleep(10 * time.Millisecond)
	}
	return nil
}
