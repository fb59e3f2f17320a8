package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"writ/bus"
	"writ/bus/transport"
	"writ/bus/vault"
	"writ/events"
	"writ/events/credential"
	"writ/events/keyring"
	"writ/services/config"
)

// ExportExecutorCredential returns the part of keys that a node needs to run only the executor service.
func ExportExecutorCredential(keys *keyring.Keyring) *keyring.Keyring {
	return keys.ExportForExecutor([]string{bus.ExecutorUserLabel, keyring.EntryMACLabel, vault.WrappingKeyLabel}, []string{credential.Type})
}

// checkExecutorCredential returns an error if the node has an executor credential, and its options or file need the keyring.
func (n *Node) checkExecutorCredential(file *config.File) error {
	if !n.keys.IsExecutorCredential() {
		return nil
	}
	if len(n.NATS) == 0 || !slices.Equal(n.Services, []string{ServiceExecutor}) {
		return fmt.Errorf("%s holds an executor credential, which requires --services executor and --nats", n.Dir)
	}
	for _, name := range slices.Sorted(maps.Keys(file.Upstreams)) {
		if upstream := file.Upstreams[name]; !upstream.Dormant && upstream.Worker != nil {
			return fmt.Errorf("an executor credential cannot serve upstream %s, because workers require the keyring: list the other upstreams in --upstreams", name)
		} else if !upstream.Dormant && upstream.Auth.Mode == config.AuthPerSubject {
			return fmt.Errorf("an executor credential cannot serve upstream %s, because the auth mode per_subject requires the keyring: list the other upstreams in --upstreams", name)
		}
	}
	return nil
}

// waitForConfiguredLog replaces upgradeFormat on a node with an executor credential, which can record neither the switch to
// format 2 nor the configuration to which its tool listings belong.
func (n *Node) waitForConfiguredLog(ctx context.Context) error {
	warningLimiter := rate.Sometimes{Interval: 10 * time.Second}
	for {
		catalog, err := n.PolicyClient.ReloadCatalog(ctx)
		if err != nil && !errors.Is(err, transport.ErrNoResponse) {
			return err
		} else if err == nil && catalog.Source.Format >= events.Format2 && len(catalog.Source.Policy) > 0 {
			return nil
		}
		warningLimiter.Do(func() {
			n.Logger.Warn("waiting for a node with the keyring to switch the log to format 2 and record a configuration")
		})
		if !events.Sleep(ctx, formatPollInterval) {
			return ctx.Err()
		}
	}
}

// recordListings replaces recordConfig on a node with an executor credential, which cannot change the configuration.
func (n *Node) recordListings(ctx context.Context, file *config.File, listings []events.ToolListing) error {
	if err := n.checkExecutorCredential(file); err != nil {
		return err
	}
	if isActive, err := n.isActiveConfig(ctx, file); err != nil {
		return err
	} else if !isActive {
		n.Logger.Warn("this node's file differs from the active configuration, which only a node with the keyring can change")
	}
	_, err := n.PolicyClient.SendSystemCommand(ctx, events.System{ToolListings: listings})
	return err
}
