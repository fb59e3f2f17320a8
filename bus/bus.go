// Package bus runs or connects to NATS: the embedded server or an external
// cluster, the accounts, the authentication of callers, and JetStream streams.
//
// In every deployment, shared state is in JetStream and is accessed through
// ordinary client connections. The subpackages build on this one: eventlog
// stores the log, vault stores keys and payloads, transport carries commands,
// and backup copies the log and the vault.
package bus

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"writ/bus/datadir"
	"writ/events"
	"writ/events/keyring"
)

// MaxPayload is the maximum size of a NATS message in bytes: 16 MiB of arguments plus their envelope.
const MaxPayload = 17 << 20

// ErrClosed indicates that the bus has been closed.
var ErrClosed = errors.New("the bus is closed")

// Options configure a Bus. Dir and Keyring are required.
type Options struct {
	// Dir is the path of the data directory.
	Dir     string
	Keyring *keyring.Keyring
	// Listen is the HOST:PORT on which the embedded server accepts callers. The default is a free port on 127.0.0.1. A
	// non-loopback address requires TLS.
	Listen string
	TLS    *tls.Config
	// Member, if set, makes the embedded server a cluster member.
	Member *Member
	// Servers, if set, are the URLs of an external cluster in order of preference, and no server is embedded. CA is the path of a
	// file with the authorities that sign the cluster's certificates; empty means the system's.
	Servers []string
	CA      string
	// Logger receives warnings. Nil discards them.
	Logger *slog.Logger
	// Verify returns the principal for a caller's bearer token. If it is nil, this node authenticates no caller.
	Verify func(ctx context.Context, token string) (*events.Principal, error)
	// MinFreeBytes is the free disk space below which HasCapacity returns false. Zero means datadir.MinFreeBytes.
	MinFreeBytes uint64

	// StaleReadTimeout is how long a response that contradicts this node's state is retried as possibly
	// stale. The default is DefaultTimeout in a cluster, and no time on a single server.
	StaleReadTimeout time.Duration

	// Restoring permits access while the restore markers exist. Only backup.Restore sets it.
	Restoring bool
}

// IsClustered reports whether other nodes may share the log.
func (o *Options) IsClustered() bool { return o.Member != nil || len(o.Servers) > 0 }

// Mode returns the deployment mode that o selects.
func (o *Options) Mode() datadir.Mode {
	switch {
	case len(o.Servers) > 0:
		return datadir.ModeExternalCluster
	case o.Member != nil:
		return datadir.ModeClusterMember
	}
	return datadir.ModeSingleNode
}

// Bus is one node's access to NATS. It is safe for concurrent use.
type Bus struct {
	opts    Options
	dataDir *datadir.Dir
	server  *embeddedServer // nil with an external cluster
	// Close cancels ctx, which stops the goroutines in background.
	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup
	closeOnce  func() error

	conn       *nats.Conn
	systemConn *nats.Conn // nil on a single server
	streams    *Streams
	principals *principalStore

	lastCapacity  atomic.Pointer[capacityReading]
	clusterStatus atomic.Pointer[ClusterStatus]
	// noQuorumCount is the number of consecutive cluster polls that reached no majority.
	noQuorumCount atomic.Int32

	mu    sync.Mutex
	conns []*nats.Conn
}

// Start locks the data directory, starts the embedded server unless the cluster is external,
// and connects. In a cluster it waits for a quorum. ctx bounds only the startup.
func Start(ctx context.Context, opts Options) (*Bus, error) {
	if opts.Dir == "" {
		return nil, errors.New("start the bus: Options.Dir is empty, expected the path of the data directory")
	}
	if opts.Keyring == nil {
		return nil, errors.New("start the bus: Options.Keyring is nil, expected the installation's keyring")
	}
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	if opts.StaleReadTimeout == 0 && opts.IsClustered() {
		opts.StaleReadTimeout = DefaultTimeout
	}
	dataDir, err := datadir.Open(datadir.Options{Path: opts.Dir, Mode: opts.Mode(), Restoring: opts.Restoring, Logger: opts.Logger})
	if err != nil {
		return nil, err
	}
	b := &Bus{opts: opts, dataDir: dataDir}
	if len(opts.Servers) == 0 {
		if b.server, err = newEmbeddedServer(opts); err != nil {
			return nil, errors.Join(err, dataDir.Close())
		}
	}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	b.closeOnce = sync.OnceValue(b.shutdown)
	if err := b.openConnections(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("start the bus: %w", err), b.Close())
	}
	if b.server != nil {
		b.background.Go(b.recoverFromWriteErrors)
	}
	return b, nil
}

func (b *Bus) openConnections(ctx context.Context) (err error) {
	if b.IsClustered() {
		if err := b.waitForQuorum(ctx); err != nil {
			return err
		}
	}
	// The mode is recorded only now, so that a start with wrong cluster flags does not claim the directory.
	if err := b.dataDir.Initialize(); err != nil {
		return err
	}
	if b.conn, err = b.Connect("services"); err != nil {
		return err
	}
	if b.streams, err = newStreams(b); err != nil {
		return err
	}
	if b.principals, err = openPrincipalStore(ctx, b.streams); err != nil {
		return err
	}
	if b.opts.Verify == nil && b.IsClustered() {
		return nil // other nodes authenticate callers
	}
	return b.serveAuth()
}

// Close closes every connection that b opened, stops the embedded server and
// unlocks the data directory. It is idempotent.
func (b *Bus) Close() error { return b.closeOnce() }

func (b *Bus) shutdown() error {
	b.cancel()
	b.mu.Lock()
	conns := b.conns
	b.conns = nil
	b.mu.Unlock()
	for _, conn := range conns {
		conn.Close()
	}
	b.background.Wait()
	if b.server != nil {
		b.server.stop()
	}
	return b.dataDir.Close()
}

// URL returns the address to which callers connect.
func (b *Bus) URL() string {
	if b.server != nil {
		return b.server.clientURL
	}
	return cmp.Or(b.conn.ConnectedUrlRedacted(), b.opts.Servers[0])
}

// IsClustered reports whether other nodes may share the log.
func (b *Bus) IsClustered() bool { return b.opts.IsClustered() }

// DataDir returns the data directory, which stays locked until Close.
func (b *Bus) DataDir() *datadir.Dir { return b.dataDir }

// Streams returns the node's access to JetStream.
func (b *Bus) Streams() *Streams { return b.streams }

// Conn returns the node's shared connection in the services account.
func (b *Bus) Conn() *nats.Conn { return b.conn }

// Connect opens another connection in the services account. Close closes it too.
func (b *Bus) Connect(name string) (*nats.Conn, error) {
	return b.connectAccount(servicesAccount, name)
}

// Subscribe calls handle, in order, for each message on a subject of the services account until ctx is done.
func (b *Bus) Subscribe(ctx context.Context, subject string, handle nats.MsgHandler) error {
	sub, err := b.conn.Subscribe(subject, handle)
	if err == nil {
		context.AfterFunc(ctx, func() { _ = sub.Unsubscribe() }) // fails only if the connection is closed
	}
	return err
}

func (b *Bus) connectAccount(account, name string) (*nats.Conn, error) {
	conn, err := b.dial(account, name)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ctx.Err() != nil {
		conn.Close()
		return nil, ErrClosed
	}
	if err != nil {
		return nil, fmt.Errorf("connect %s to the bus: %w", name, err)
	}
	b.conns = append(slices.DeleteFunc(b.conns, (*nats.Conn).IsClosed), conn)
	return conn, nil
}
