package bus

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"writ/events"
	"writ/events/logentry"
)

// A node's NATS connections are named "writ PURPOSE format=N", where N is the newest format that it reads.
// A build that reads only format 1 omits the last part.
const (
	connectionNamePrefix = "writ "
	formatLabel          = " format="
)

func formatConnectionName(purpose string) string {
	return connectionNamePrefix + purpose + formatLabel + strconv.Itoa(logentry.FormatVersion)
}

// connectionInfo is one client connection, as a NATS server lists it.
type connectionInfo struct {
	ID   uint64 `json:"cid"`
	Name string `json:"name"`
	// IP is empty for a connection from the server's own process.
	IP string `json:"ip"`
}

// parseFormat returns the newest format that the connected node reads, or 0 if the client is not a writ node.
func (c connectionInfo) parseFormat() int {
	if !strings.HasPrefix(c.Name, connectionNamePrefix) {
		return 0
	}
	_, digits, _ := strings.Cut(c.Name, formatLabel)
	format, _ := strconv.Atoi(digits) // no label means Format1
	return max(format, events.Format1)
}

// listConnections returns the open connections of one account at the server with serverID.
func (b *Bus) listConnections(ctx context.Context, serverID, account string) ([]connectionInfo, error) {
	request := fmt.Appendf(nil, `{"acc":%q,"limit":%d}`, account, math.MaxInt32)
	msg, err := b.systemConn.RequestWithContext(ctx, fmt.Sprintf(connectionsSubject, serverID), request)
	if err != nil {
		return nil, err
	}
	var response struct {
		Data *struct {
			Connections []connectionInfo `json:"connections"`
		} `json:"data"`
	}
	if err := json.Unmarshal(msg.Data, &response); err != nil {
		return nil, err
	}
	if response.Data == nil {
		return nil, fmt.Errorf("list the connections of account %s: the response of server %s has no \"data\" member: %s", account, serverID, msg.Data)
	}
	return response.Data.Connections, nil
}

// UpgradeBlocker is one reason why a cluster cannot switch to logentry.FormatVersion yet.
type UpgradeBlocker struct {
	// Description completes the phrase "the switch waits for".
	Description string
	// IsRemoteNode is true for an outdated node outside the server's process. Unlike a member, such a node is undetectable while
	// it is down.
	IsRemoteNode bool
}

// FindUpgradeBlockers returns no blockers only if every NATS server of the cluster responds and every connected node supports
// logentry.FormatVersion. A single node has no blockers.
func (b *Bus) FindUpgradeBlockers(ctx context.Context) (blockers []UpgradeBlocker) {
	status := b.ClusterStatus()
	if status == nil {
		return nil
	}
	if missingCount := status.CountMissing(); missingCount > 0 {
		blockers = append(blockers, UpgradeBlocker{Description: fmt.Sprintf("%d of %d NATS servers to respond", missingCount, missingCount+len(status.Servers))})
	}
	for _, server := range status.Servers {
		blockers = append(blockers, b.findServerBlockers(ctx, server)...)
	}
	return blockers
}

func (b *Bus) findServerBlockers(ctx context.Context, server ServerStatus) (blockers []UpgradeBlocker) {
	ctx, cancel := context.WithTimeout(ctx, AttemptTimeout)
	defer cancel()
	hasLocalNode := false
	// A starting node connects to systemAccount first, and a reconnecting one may be in either.
	for _, account := range []string{systemAccount, servicesAccount} {
		connections, err := b.listConnections(ctx, server.id, account)
		if err != nil {
			return append(blockers, UpgradeBlocker{Description: "NATS server " + server.Name + " to respond"})
		}
		for _, connection := range connections {
			format := connection.parseFormat()
			hasLocalNode = hasLocalNode || format > 0 && connection.IP == ""
			if format == 0 || format >= logentry.FormatVersion {
				continue
			}
			blocker := UpgradeBlocker{Description: "the upgrade of member " + server.Name}
			if connection.IP != "" {
				blocker = UpgradeBlocker{fmt.Sprintf("the upgrade of a node at %s (connected to %s)", connection.IP, server.Name), true}
			}
			if !slices.Contains(blockers, blocker) {
				blockers = append(blockers, blocker)
			}
		}
	}
	if b.opts.Member != nil && !hasLocalNode {
		blockers = append(blockers, UpgradeBlocker{Description: "member " + server.Name + " to start"})
	}
	return blockers
}
