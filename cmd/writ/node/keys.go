package node

import (
	"fmt"
	"net"
	"strings"

	"writ/bus/datadir"
	"writ/events/keyring"
)

// RestartRequests receives a value when the node finds that its keyring was revoked. The receiver must then call Close, and Start
// with RestartOptions. Every connection and cache depends on the root key, so the node cannot replace it while it runs.
func (n *Node) RestartRequests() <-chan struct{} { return n.restartRequests }

// RestartOptions returns the options for a node that continues on the same port with the active configuration.
func (n *Node) RestartOptions() Options {
	opts := n.Options
	host, _, _ := net.SplitHostPort(opts.ListenAddress) // the node has listened on it
	opts.ListenAddress, opts.initialConfig = net.JoinHostPort(host, n.URL[strings.LastIndexByte(n.URL, ':')+1:]), n.baseConfig.Load()
	return opts
}

// reloadKeys loads the data directory's keyring, provided that it descends from the current one. It starts to use a rotated
// keyring, and requests a restart for a revoked one.
func (n *Node) reloadKeys() (*keyring.Keyring, error) {
	n.configMu.Lock()
	defer n.configMu.Unlock()
	keys, err := datadir.OpenCredential(n.Dir, false)
	if err != nil {
		return nil, err
	}
	if !keys.DescendsFrom(n.signingKeys) {
		return nil, fmt.Errorf("%s lacks keys that this node signs with (generation %d), so the file was not loaded: restore a keyring that contains those keys", datadir.KeyringPath(n.Dir), n.signingKeys.Generation())
	}
	if keys.Epoch() > n.keys.Epoch() {
		select {
		case n.restartRequests <- struct{}{}:
		default:
		}
		return keys, nil
	}
	if err := datadir.NewErasureList(datadir.ErasuresPath(n.Dir), keys).AddKeyEpoch(keys.Epoch()); err != nil {
		return nil, err
	}
	if n.audit != nil {
		if err := n.audit.SetKeyring(keys); err != nil {
			return nil, err
		}
	}
	n.Issuer.SetKeyring(keys)
	if keys.Generation() > n.signingKeys.Generation() {
		n.Vault.RetireKeys()
	}
	n.signingKeys = keys
	return keys, nil
}
