package bus

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"writ/events/api"

	"github.com/nats-io/nats.go"
)

// The connection to an external server is considered lost after maxUnansweredPings pings, sent every serverPingInterval.
const (
	serverPingInterval = time.Second
	maxUnansweredPings = 2
)

func (b *Bus) dial(account, name string) (*nats.Conn, error) {
	if b.opts.Keyring.IsExecutorCredential() {
		account = executorsAccount
	}
	user := deriveAccountUser(b.opts.Keyring, account)
	options := []nats.Option{
		nats.Name(formatConnectionName(name)), nats.Nkey(user.publicKey, user.Sign),
		nats.MaxReconnects(-1), nats.ReconnectWait(100 * time.Millisecond), nats.IgnoreAuthErrorAbort(), nats.IgnoreDiscoveredServers(),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			b.opts.Logger.Warn("bus connection error", "name", name, "error", err)
		}),
	}
	if b.server != nil {
		return nats.Connect("", append(options, nats.InProcessServer(b.server), nats.Timeout(DefaultTimeout))...)
	}
	for i, address := range b.opts.Servers {
		// The errors quote neither an invalid address nor its parse error, which could contain a password.
		switch u, err := url.Parse(address); {
		case err != nil:
			return nil, fmt.Errorf("NATS server URL %d is malformed: expected tls://HOST:PORT", i+1)
		case u.Host == "":
			return nil, fmt.Errorf("NATS server URL %d has no host: expected tls://HOST:PORT", i+1)
		case u.User != nil:
			return nil, fmt.Errorf("NATS server URL %d contains credentials: expected tls://HOST:PORT without a user or password, because writ derives its credentials from the keyring", i+1)
		case u.Scheme != "tls" && u.Scheme != "nats":
			return nil, fmt.Errorf("NATS server URL %d has the scheme %.80q: expected tls://HOST:PORT, or nats:// on loopback", i+1, u.Scheme)
		case u.Scheme != "tls" && !api.IsLoopback(u.Hostname()):
			return nil, fmt.Errorf("NATS server %s is not on loopback and requires TLS: use tls://%s", address, u.Host)
		}
	}
	if b.opts.CA != "" {
		options = append(options, nats.RootCAs(b.opts.CA))
	}
	// Servers are tried in order, so that all of a node's connections share one server and the loss of another does not affect the
	// node.
	conn, err := nats.Connect(strings.Join(b.opts.Servers, ","), append(options, nats.DontRandomize(), nats.Timeout(AttemptTimeout),
		nats.PingInterval(serverPingInterval), nats.MaxPingsOutstanding(maxUnansweredPings), nats.ReconnectJitter(0, 100*time.Millisecond))...)
	// For an unknown user the server sends an auth callout, which times out if no node is running.
	if errors.Is(err, nats.ErrAuthorization) || errors.Is(err, nats.ErrNkeysNotSupported) || errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("%w: the cluster must be reachable, and must have the accounts that `writ cluster config` prints for this node's keyring", err)
	}
	return conn, err
}
