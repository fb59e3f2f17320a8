package bus

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/nats-io/nats-server/v2/server"
)

// The system account's subjects for listing and closing a server's connections.
const (
	connectionsSubject = "$SYS.REQ.SERVER.%s.CONNZ"
	kickSubject        = "$SYS.REQ.SERVER.%s.KICK"
)

// DisconnectCallers closes all callers' connections to the embedded server, or to every server of an external cluster. Clients
// reconnect automatically, and their tokens are then verified again.
func (b *Bus) DisconnectCallers() error {
	if b.opts.Keyring.IsExecutorCredential() {
		return nil // the nodes that authenticate callers disconnect them
	}
	if b.server == nil {
		var errs []error
		for _, s := range b.ClusterStatus().Servers {
			errs = append(errs, b.disconnectServerCallers(s.id))
		}
		return errors.Join(errs...)
	}
	current := b.server.getCurrentServer()
	if current == nil {
		return nil // a restart closes every connection
	}
	connections, err := current.Connz(&server.ConnzOptions{Account: callersAccount, Limit: math.MaxInt32})
	if err != nil {
		return err
	}
	for _, conn := range connections.Conns {
		_ = current.DisconnectClientByID(conn.Cid) // fails only if the client has just disconnected
	}
	return nil
}

func (b *Bus) disconnectServerCallers(serverID string) error {
	ctx, cancel := context.WithTimeout(b.ctx, DefaultTimeout)
	defer cancel()
	connections, err := b.listConnections(ctx, serverID, callersAccount)
	for _, conn := range connections {
		if err == nil {
			_, err = b.systemConn.Request(fmt.Sprintf(kickSubject, serverID), fmt.Appendf(nil, `{"cid":%d}`, conn.ID), DefaultTimeout)
		}
	}
	return err
}
