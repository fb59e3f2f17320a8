package bus

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"writ/bus/datadir"
	"writ/bus/fdlimit"
)

// Limits that both embedded and external servers must permit.
const (
	maxPendingBytes     = 8 * MaxPayload
	maxControlLineBytes = 32 << 10 // CONNECT carries the token
	maxSubscriptions    = 4096
)

// startEmbeddedServer starts a server that reports each write error to onWriteError. afterWriteError is true for a restart.
func startEmbeddedServer(opts Options, afterWriteError bool, onWriteError func(error)) (*server.Server, error) {
	config, err := buildServerOptions(opts)
	if err != nil {
		return nil, err
	}
	if err := syncLastBlocks(config.StoreDir, afterWriteError); err != nil {
		return nil, err
	}
	s, err := server.NewServer(config)
	if err != nil {
		return nil, fmt.Errorf("start NATS: %w", err)
	}
	fatalErrors := make(chan error, 1)
	s.SetLogger(serverLogger{logger: opts.Logger, fatalErrors: fatalErrors, onWriteError: onWriteError}, false, false)
	s.Start()
	for deadline := time.Now().Add(DefaultTimeout); err == nil; {
		select {
		case err = <-fatalErrors:
		default:
			if s.ReadyForConnections(probeInterval) {
				return s, nil
			} else if time.Now().After(deadline) {
				err = fmt.Errorf("the server was not ready for connections within %s", DefaultTimeout)
			}
		}
	}
	stopEmbeddedServer(s)
	return nil, fmt.Errorf("start NATS: %w", err)
}

func stopEmbeddedServer(s *server.Server) {
	if s != nil {
		s.Shutdown()
		s.WaitForShutdown()
	}
}

func buildServerOptions(opts Options) (*server.Options, error) {
	addr, err := net.ResolveTCPAddr("tcp", cmp.Or(opts.Listen, "127.0.0.1:0"))
	if err != nil {
		return nil, fmt.Errorf("resolve the bus listen address: %w", err)
	}
	if !addr.IP.IsLoopback() && opts.TLS == nil {
		return nil, fmt.Errorf("the bus cannot listen on %s without TLS, because callers send their tokens to that address: use a loopback address, or pass --tls-cert and --tls-key", opts.Listen)
	}
	config := &server.Options{
		Port:   cmp.Or(addr.Port, server.RANDOM_PORT),
		NoSigs: true,

		TLSConfig:      opts.TLS,
		TLSTimeout:     5,
		MaxPayload:     MaxPayload,
		MaxPending:     maxPendingBytes,
		MaxControlLine: maxControlLineBytes,
		MaxConn:        fdlimit.MaxBusConnections(),
		MaxSubs:        maxSubscriptions,
		// A slow consumer among the callers must not stall the services that respond to it.
		NoFastProducerStall: true,

		JetStream:              true,
		DisableJetStreamBanner: true,
		StoreDir:               filepath.Join(opts.Dir, datadir.LogDir),
		SyncAlways:             true,
		JetStreamMaxMemory:     2 * maxPrincipalBytes,
		// HasCapacity protects the disk. JetStream's own limit would reject outcomes as well as intents.
		JetStreamMaxStore: 1 << 60,
	}
	if addr.IP != nil {
		config.Host = addr.IP.String()
	}
	if err := config.ProcessConfigString(BuildAccountsConfig(opts.Keyring)); err != nil || opts.Member == nil {
		return config, err
	}
	return config, opts.Member.configureCluster(config, opts.Keyring)
}

// serverLogger forwards the warnings and errors of nats-server to a slog.Logger, and detects write errors.
type serverLogger struct {
	logger       *slog.Logger
	fatalErrors  chan error
	onWriteError func(error)
}

// ignoredLogPatterns match messages about a single client, which anyone can trigger and which may contain its token, and warnings
// about settings that writ requires.
var ignoredLogPatterns = []string{" - cid:", "uth callout", "Maximum payloads over", "Waiting for routing to be established"}

// writeErrorPatterns match the format strings with which nats-server logs that a store, a Raft group or all of JetStream has
// stopped. The server has no callback for that. Arguments are not searched, because clients control some of them.
var writeErrorPatterns = []string{"ritical write error", "will be DISABLED", "disabling JetStream"}

func (l serverLogger) Warnf(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	if !strings.Contains(line, " - cid:") && slices.ContainsFunc(writeErrorPatterns, func(pattern string) bool { return strings.Contains(format, pattern) }) {
		l.onWriteError(errors.New(line))
	}
	if !slices.ContainsFunc(ignoredLogPatterns, func(pattern string) bool { return strings.Contains(line, pattern) }) {
		l.logger.Warn("nats-server", "message", line)
	}
}

func (l serverLogger) Errorf(format string, args ...any) { l.Warnf(format, args...) }

// Fatalf sends the first fatal error to startEmbeddedServer. It also logs the error, in case that function has already returned.
func (l serverLogger) Fatalf(format string, args ...any) {
	err := fmt.Errorf(format, args...)
	select {
	case l.fatalErrors <- err:
	default:
	}
	l.logger.Error("nats-server", "error", err)
}

func (serverLogger) Noticef(string, ...any) {}
func (serverLogger) Debugf(string, ...any)  {}
func (serverLogger) Tracef(string, ...any)  {}
