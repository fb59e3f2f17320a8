package bus

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"writ/bus/internal/wake"
	"writ/bus/retry"
	"writ/events"
)

// After one failed write, a JetStream store returns that error until it is reopened, and a cluster member also stops its Raft
// groups. Only a server start reopens all of them, so recovery replaces the embedded server within the process. Services retain
// their state, and their connections reconnect to the new server.
const (
	// probeInterval is the time between checks of whether the cause of a write error is gone.
	probeInterval = 200 * time.Millisecond
	// backoffResetInterval is how long the server must run without a write error before restartBackoff is reset.
	backoffResetInterval = time.Minute
	// catchUpTimeout is how long a restarted cluster member may stay unhealthy before it is restarted again.
	catchUpTimeout = 2 * time.Minute
	// ReportGracePeriod is how long after a restart workers have to deliver their pending reports.
	// It exceeds the time after which a transport.Sender resends a command.
	ReportGracePeriod = 4 * time.Second
	// minRestartFreeBytes is the free disk space that a restart requires. It fits the largest message.
	minRestartFreeBytes = 2 * MaxPayload
)

// restartBackoff delays each restart after the first, while write errors recur within backoffResetInterval.
var restartBackoff = retry.Policy{InitialDelay: probeInterval, MaxDelay: 15 * time.Second}

var errServerRestarting = errors.New("the embedded NATS server is restarting")

// embeddedServer is the NATS server in this process, across restarts. It is safe for concurrent use.
type embeddedServer struct {
	opts      Options
	clientURL string
	// restartNeeded holds a value while a write error awaits a restart.
	restartNeeded chan struct{}
	// writeError is the first write error of the current outage, or nil.
	writeError atomic.Pointer[error]

	mu sync.Mutex
	// currentServer is nil during a restart. conns are the in-process connections to it.
	currentServer *server.Server
	conns         []net.Conn
	restartedAt   time.Time
	// runCtx is canceled, by cancelRun, when currentServer stops.
	runCtx    context.Context
	cancelRun context.CancelFunc
}

func newEmbeddedServer(opts Options) (*embeddedServer, error) {
	e := &embeddedServer{opts: opts, restartNeeded: make(chan struct{}, 1)}
	s, err := startEmbeddedServer(opts, false, e.recordWriteError)
	if err != nil {
		return nil, err
	}
	e.currentServer, e.clientURL = s, s.ClientURL()
	e.runCtx, e.cancelRun = context.WithCancel(context.Background())
	// Callers reconnect to the same port, so a restart must reuse a randomly chosen one.
	address, err := url.Parse(e.clientURL)
	if err != nil {
		e.stop()
		return nil, err
	}
	host, _, err := net.SplitHostPort(opts.Listen)
	if err != nil {
		host = address.Hostname()
	}
	e.opts.Listen = net.JoinHostPort(host, address.Port())
	return e, nil
}

// InProcessConn implements nats.InProcessConnProvider.
func (e *embeddedServer) InProcessConn() (net.Conn, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.currentServer == nil {
		return nil, errServerRestarting
	}
	conn, err := e.currentServer.InProcessConn()
	if err == nil {
		e.conns = append(e.conns, conn)
	}
	return conn, err
}

// getCurrentServer returns the running server, or nil during a restart.
func (e *embeddedServer) getCurrentServer() *server.Server {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.currentServer
}

// recordWriteError is called by the server with its locks held, before any request can observe the failed write.
func (e *embeddedServer) recordWriteError(err error) {
	e.writeError.CompareAndSwap(nil, &err)
	wake.Signal(e.restartNeeded)
}

// stop disconnects the services first, because a server that is shutting down reports its streams as not found.
func (e *embeddedServer) stop() {
	e.mu.Lock()
	s, conns := e.currentServer, e.conns
	e.currentServer, e.conns = nil, nil
	e.cancelRun()
	e.mu.Unlock()
	for _, conn := range conns {
		_ = conn.Close() // closing a net.Pipe never fails
	}
	stopEmbeddedServer(s)
}

// restart replaces the server. A single server accepts no in-process connection until it has opened every stream, because a
// missing stream would look like data loss. A cluster member accepts them immediately, because its peers serve the streams.
func (e *embeddedServer) restart() error {
	e.stop()
	select {
	case <-e.restartNeeded:
	default:
	}
	s, err := startEmbeddedServer(e.opts, true, e.recordWriteError)
	if err != nil {
		return err
	}
	if e.opts.Member == nil {
		if err := checkServerHealth(s); err != nil {
			stopEmbeddedServer(s)
			return err
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.currentServer, e.restartedAt = s, time.Now()
	e.runCtx, e.cancelRun = context.WithCancel(context.Background())
	return nil
}

func checkServerHealth(s *server.Server) error {
	if status := s.Healthz(nil); status.Error != "" {
		return errors.New(status.Error)
	}
	return nil
}

// recoverFromWriteErrors restarts the embedded server after each write error, until the bus closes.
func (b *Bus) recoverFromWriteErrors() {
	var delay time.Duration
	backoff := restartBackoff.NewBackoff()
	var recoveredAt time.Time
	for {
		select {
		case <-b.server.restartNeeded:
		case <-b.ctx.Done():
			return
		}
		b.opts.Logger.Error("a write failed: new calls are refused until the data directory is writable again", "error", b.FindStorageError())
		if time.Since(recoveredAt) > backoffResetInterval {
			delay = 0
			backoff.Reset()
		}
		for {
			if !events.Sleep(b.ctx, delay) || !b.waitUntilWritable() {
				return
			}
			delay = backoff.NextDelay()
			err := b.reopenStreams()
			if err == nil {
				break
			} else if b.ctx.Err() == nil {
				b.opts.Logger.Warn("the streams could not be reopened", "error", err, "retry_after", delay)
			}
		}
		recoveredAt = time.Now()
		b.opts.Logger.Info("recovered from the failed write")
	}
}

// waitUntilWritable blocks until the data directory is writable. It returns false if the bus closes first.
func (b *Bus) waitUntilWritable() bool {
	for loggedAt := (time.Time{}); ; {
		err := b.dataDir.CheckWritable(minRestartFreeBytes)
		if err == nil {
			return true
		}
		if time.Since(loggedAt) > time.Minute {
			loggedAt = time.Now()
			b.opts.Logger.Warn("waiting for the data directory to become writable", "error", err)
		}
		if !events.Sleep(b.ctx, probeInterval) {
			return false
		}
	}
}

// reopenStreams restarts the server, and clears writeError once every stream is usable.
func (b *Bus) reopenStreams() error {
	e := b.server
	if err := e.restart(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(b.ctx, catchUpTimeout)
	defer cancel()
	for e.opts.Member != nil && len(e.restartNeeded) == 0 {
		err := checkServerHealth(e.getCurrentServer())
		if err == nil {
			break
		} else if !events.Sleep(ctx, probeInterval) {
			return err
		}
	}
	if err := b.streams.recreateMemoryStreams(ctx); err != nil {
		return err
	}
	previous := e.writeError.Swap(nil)
	if len(e.restartNeeded) > 0 {
		e.writeError.CompareAndSwap(nil, previous)
		return fmt.Errorf("a write to the data directory %s failed again after the NATS server restarted", b.opts.Dir)
	}
	return nil
}

// FindStorageError returns the write error from which this node has not yet recovered, or nil.
func (b *Bus) FindStorageError() error {
	if b.server != nil {
		if err := b.server.writeError.Load(); err != nil {
			return *err
		}
	}
	return b.dataDir.FindFileError()
}

// hasFailedStore reports whether the only replica of the streams has had a write error since it was opened.
// It may then report a message that is not durable, or deny one that is.
func (b *Bus) hasFailedStore() bool {
	return b.server != nil && b.opts.Member == nil && b.server.writeError.Load() != nil
}

// IsInOutage reports whether a write error on this node may still be delaying workers' heartbeats, payloads and reports.
func (b *Bus) IsInOutage() bool {
	if b.server == nil {
		return false
	}
	b.server.mu.Lock()
	defer b.server.mu.Unlock()
	return b.hasFailedStore() || b.server.currentServer == nil || time.Since(b.server.restartedAt) < ReportGracePeriod
}

// IsTransient reports whether a failed write to a stream may succeed if it is repeated.
func (b *Bus) IsTransient(err error) bool {
	return err != nil && b.ctx.Err() == nil && (IsTransientError(err) || b.IsInOutage())
}
