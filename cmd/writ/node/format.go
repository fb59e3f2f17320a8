package node

import (
	"context"
	"fmt"
	"strings"
	"time"

	"writ/bus"
	"writ/events"
	"writ/events/logentry"
	"writ/services/config"
)

const (
	formatPollInterval = time.Second
	// remoteNodeGracePeriod is how long an older node that is not a member may be down and still block the switch.
	remoteNodeGracePeriod = 30 * time.Second
	// newLogSwitchTimeout bounds how long the start of a new cluster waits to switch before it records a configuration.
	newLogSwitchTimeout = 5 * time.Second
)

// FormatStatus is a node's view of the log's format.
type FormatStatus struct {
	// Current is the log's format, and Supported is the newest format that the node can read.
	Current   int `json:"current"`
	Supported int `json:"supported"`
	// WaitingFor lists what blocks the switch from Current to Supported.
	WaitingFor []string `json:"waiting_for,omitempty"`
}

func (s *FormatStatus) String() string {
	switch {
	case s.Current >= s.Supported:
		return fmt.Sprint(s.Current)
	case len(s.WaitingFor) == 0:
		return fmt.Sprintf("%d, switching to %d", s.Current, s.Supported)
	}
	return fmt.Sprintf("%d; the switch to %d waits for %s", s.Current, s.Supported, strings.Join(s.WaitingFor, ", "))
}

func (n *Node) getFormatStatus() *FormatStatus {
	status := &FormatStatus{Current: n.Bus.DataDir().Format(), Supported: logentry.FormatVersion}
	if blockers := n.formatBlockers.Load(); blockers != nil && status.Current < status.Supported {
		status.WaitingFor = *blockers
	}
	return status
}

// upgradeFormat switches the log to the newest format. A cluster that is not ready switches later, in the background.
func (n *Node) upgradeFormat(ctx context.Context, _ *config.File) error {
	if !n.isClustered() {
		return n.recordFormat(ctx)
	}
	if n.keys.IsExecutorCredential() {
		return n.waitForConfiguredLog(ctx)
	}
	upgrader, startDeadline := &formatUpgrader{node: n}, time.Now()
	if n.Ingress != nil {
		catalog, err := n.PolicyClient.LoadCatalog(ctx)
		switch {
		case err != nil:
			return err
		case catalog.Version == 0:
			startDeadline = startDeadline.Add(newLogSwitchTimeout)
		case len(n.Peers) == 0:
			// An older node may have stopped just before this one started.
			upgrader.notBefore = time.Now().Add(remoteNodeGracePeriod)
		}
	}
	for !upgrader.trySwitch(ctx) {
		if time.Now().After(startDeadline) {
			n.runService("format", upgrader.pollUntilSwitched)
			return nil
		}
		if !events.Sleep(ctx, formatPollInterval) {
			return ctx.Err()
		}
	}
	return nil
}

// recordFormat records the switch to the newest format, unless the log already has it, and reloads the catalog.
func (n *Node) recordFormat(ctx context.Context) error {
	if _, err := n.PolicyClient.SendSystemCommand(ctx, events.System{Format: logentry.FormatVersion}); err != nil {
		return err
	}
	_, err := n.PolicyClient.ReloadCatalog(ctx)
	return err
}

// formatUpgrader switches a cluster's log once every node can read the newest format. Each node runs one.
type formatUpgrader struct {
	node *Node
	// notBefore is the end of remoteNodeGracePeriod.
	notBefore time.Time
}

func (u *formatUpgrader) pollUntilSwitched(ctx context.Context) error {
	for {
		if !events.Sleep(ctx, formatPollInterval) {
			return ctx.Err()
		}
		if u.trySwitch(ctx) {
			u.node.Logger.Info("the log has switched format", "format", logentry.FormatVersion)
			return nil
		}
	}
}

// trySwitch records the switch if nothing blocks it, and reports whether the log has switched.
func (u *formatUpgrader) trySwitch(ctx context.Context) bool {
	n := u.node
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	var waitingFor []string
	defer func() { n.formatBlockers.Store(&waitingFor) }()
	if err := n.Logs.RefreshFormat(ctx); err != nil {
		waitingFor = []string{"the log to be readable (" + err.Error() + ")"}
		return false
	}
	if n.Bus.DataDir().Format() < logentry.FormatVersion {
		if waitingFor = u.describeBlockers(n.Bus.FindUpgradeBlockers(ctx)); len(waitingFor) > 0 || n.Ingress == nil {
			return false
		}
	}
	if n.Ingress != nil {
		if err := n.recordFormat(ctx); err != nil {
			waitingFor = []string{"a leader to record it (" + err.Error() + ")"}
			return false
		}
	}
	return true
}

func (u *formatUpgrader) describeBlockers(blockers []bus.UpgradeBlocker) (descriptions []string) {
	for _, blocker := range blockers {
		descriptions = append(descriptions, blocker.Description)
		if blocker.IsRemoteNode {
			u.notBefore = time.Now().Add(remoteNodeGracePeriod)
		}
	}
	if remaining := time.Until(u.notBefore); len(blockers) == 0 && remaining > 0 {
		return []string{fmt.Sprintf("%s more, in case an older node is only restarting", remaining.Round(time.Second))}
	}
	return descriptions
}
