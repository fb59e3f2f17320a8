package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"writ/bus/datadir"
	"writ/cmd/writ/localserver"
	"writ/cmd/writ/node"
	"writ/events"
	"writ/events/keyring"
)

const (
	revocationChecklist = `Next:
  writ token              issue new tokens; restart agent hosts that use writ connect
  writ audit key          give auditors the new key, which no old key vouches for
  writ audit log          review what was approved, pinned and configured since the leak
  writ keys backup-key    store the new backup key on another machine; then take a new backup
Replace every stored copy of keys/keyring.json: an older one opens neither the log nor a new backup.
`
	clusterRevocationSteps = `Copy %s to every other node, and run writ keys reload there. Until then, that node accepts the old keys.
With an external NATS cluster, run writ cluster config for each server and restart it; then start the nodes again.
Give each executor that has an exported credential a new one, and restart it.
`
)

func newKeysRevokeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "revoke", Short: "After a leak: replace the root key, and invalidate everything made from the old keyring", Args: cobra.NoArgs,
		Long: "Replace the root key and all signing keys. Every token, grant, console session and standing approval ends, and waiting calls\n" +
			"do not start. History, payloads, keys and once keys are kept. A running node drains its calls and restarts.\n\n" +
			"In a cluster, run this on one node. Then copy the keyring to every other node, and run writ keys reload there.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			keys, err := a.updateKeyring(func(keys *keyring.Keyring) (*keyring.Keyring, error) {
				if datadir.HasFormat1Log(a.dataDir) {
					return nil, errors.New("the log is in format 1, and a revocation requires format 2: run this version of writ serve on every node first")
				}
				return keys.Revoke(getOperatorSubject()), nil
			})
			if err != nil {
				return err
			}
			out := cmd.OutOrStdout()
			_, _ = fmt.Fprintf(out, "The keyring is replaced, and generation %d signs from now on.\n", keys.Generation()) // the node must be notified in any case
			if err := errors.Join(
				datadir.NewErasureList(datadir.ErasuresPath(a.dataDir), keys).AddKeyEpoch(keys.Epoch()),
				datadir.QueueAdminAct(a.dataDir, newKeyringAct(actKeyringRevoked, keys.Generation())),
				a.restartLocalNode(cmd.Context(), keys, out),
			); err != nil {
				return err
			}
			if datadir.IsClusterNode(a.dataDir) {
				_, _ = fmt.Fprintf(out, clusterRevocationSteps, datadir.KeyringPath(a.dataDir)) // the next write returns the error too
			}
			_, err = io.WriteString(out, revocationChecklist)
			return err
		},
	}
}

// restartLocalNode makes the node on the data directory, if one is running, load the revoked keyring keys. It waits for the
// restart, except for that of a cluster node, which needs the other nodes.
func (a *app) restartLocalNode(ctx context.Context, keys *keyring.Keyring, out io.Writer) error {
	switch err := a.sendAdminCommand(ctx, "keys", nil, out); {
	case errors.Is(err, localserver.ErrNotRunning):
		_, err = fmt.Fprintln(out, "writ is not running here. It records the revocation at its next start, before it serves any call.")
		return err
	case err != nil:
		return fmt.Errorf("the running node still accepts the old keys; restart it, or retry with writ keys reload: %w", err)
	case datadir.IsClusterNode(a.dataDir):
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	for events.Sleep(ctx, stopPollInterval) {
		if server, err := localserver.Find(a.dataDir); err == nil && postAdminCommand(ctx, server.URL, node.DeriveAdminKey(keys), "keys", nil, out) == nil {
			return nil
		}
	}
	return fmt.Errorf("the node has not restarted with the new keyring (the timeout is %s); check its log: %w", stopTimeout, ctx.Err())
}
