package bus

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"writ/bus/datadir"
	"writ/events/api"
)

const (
	varzSubject         = "$SYS.REQ.SERVER.PING.VARZ"
	clusterPollInterval = time.Second
	// maxMinorityPolls is the number of consecutive polls outside the majority after which a server counts as partitioned.
	maxMinorityPolls = 2
)

// ClusterStatus is the result of polling a cluster's servers.
type ClusterStatus struct {
	// ServerCount is the size of the cluster. Servers lists those that responded.
	ServerCount int            `json:"size"`
	Servers     []ServerStatus `json:"servers"`
}

// ServerStatus is one server's response to a poll.
type ServerStatus struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	// FreeBytes is JetStream's remaining storage capacity on the server.
	FreeBytes int64 `json:"free"`
	// ClockAheadSeconds is how far the server's clock is ahead of this node's, accurate to the duration of a poll.
	ClockAheadSeconds int `json:"clock_ahead_seconds,omitzero"`
	// Problems describes each setting that would violate one of writ's guarantees.
	Problems []string `json:"problems,omitempty"`

	id string
}

// HasQuorum reports whether a majority of the servers responded.
func (s *ClusterStatus) HasQuorum() bool { return 2*len(s.Servers) > max(s.ServerCount, ReplicaCount) }

// CountMissing returns the number of servers that did not respond.
func (s *ClusterStatus) CountMissing() int {
	return max(s.ServerCount, ReplicaCount, len(s.Servers)) - len(s.Servers)
}

// CheckSettings returns an error that lists each server's Problems, or nil if there are none.
func (s *ClusterStatus) CheckSettings() error {
	var errs []error
	for _, server := range s.Servers {
		for _, problem := range server.Problems {
			errs = append(errs, fmt.Errorf("NATS server %s: %s", server.Name, problem))
		}
	}
	return errors.Join(errs...)
}

func (s *ClusterStatus) hasServer(id string) bool {
	return slices.ContainsFunc(s.Servers, func(r ServerStatus) bool { return r.id == id })
}

// serverVarz is the part of a NATS server's VARZ response that writ uses.
type serverVarz struct {
	ID             string    `json:"server_id"`
	Name           string    `json:"server_name"`
	Version        string    `json:"version"`
	MaxPayload     int       `json:"max_payload"`
	MaxControlLine int       `json:"max_control_line"`
	Host           string    `json:"host"`
	RequiresTLS    bool      `json:"tls_required"`
	Now            time.Time `json:"now"`
	Cluster        struct {
		Name        string `json:"name"`
		Host        string `json:"addr"`
		RequiresTLS bool   `json:"tls_required"`
	} `json:"cluster"`
	JetStream struct {
		Config *struct {
			SyncAlways      bool  `json:"sync_always"`
			MaxStorageBytes int64 `json:"max_storage"`
		} `json:"config"`
		Stats struct {
			StorageBytes int64 `json:"storage"`
		} `json:"stats"`
		Meta struct {
			ServerCount int `json:"cluster_size"`
		} `json:"meta"`
	} `json:"jetstream"`
}

func (v *serverVarz) listProblems() (listProblems []string) {
	require := func(isSatisfied bool, problem string) {
		if !isSatisfied {
			listProblems = append(listProblems, problem)
		}
	}
	require(v.Cluster.Name != "", fmt.Sprintf("the server is in no cluster, but the log needs %d replicas; for a single machine, omit --nats", ReplicaCount))
	// A server without JetStream, for example after a disk failure, stores nothing.
	require(v.JetStream.Config == nil || v.JetStream.Config.SyncAlways, "the server acknowledges writes that a power failure would lose; set sync_interval: always under jetstream")
	require(v.MaxPayload >= MaxPayload, fmt.Sprintf("large calls would exceed the limit of %d bytes; set max_payload: %d", v.MaxPayload, MaxPayload))
	require(v.MaxControlLine >= maxControlLineBytes, fmt.Sprintf("long tokens would exceed the limit of %d bytes; set max_control_line: %d", v.MaxControlLine, maxControlLineBytes))
	require(v.RequiresTLS || api.IsLoopback(v.Host), "callers would send their tokens unencrypted; configure tls")
	require(v.Cluster.Name == "" || v.Cluster.RequiresTLS || api.IsLoopback(v.Cluster.Host), "tokens and keys would travel between servers unencrypted; configure tls under cluster")
	return listProblems
}

// pollCluster requests VARZ from every reachable server, and collects responses for clusterPollInterval or until isComplete
// returns true. A late response counts in the next poll, so a slow server is not reported as missing.
func (b *Bus) pollCluster(ctx context.Context, inbox *nats.Subscription, isComplete func(*ClusterStatus) bool) *ClusterStatus {
	s := new(ClusterStatus)
	if b.systemConn.IsConnected() {
		_ = b.systemConn.PublishRequest(varzSubject, inbox.Subject, nil) // a failure shows as a poll without responses
	}
	ctx, cancel := context.WithTimeout(ctx, clusterPollInterval)
	defer cancel()
	for !isComplete(s) {
		msg, err := inbox.NextMsgWithContext(ctx)
		var response struct {
			Data serverVarz `json:"data"`
		}
		if err != nil || json.Unmarshal(msg.Data, &response) != nil {
			<-ctx.Done()
			break
		}
		v := &response.Data
		serverStatus := ServerStatus{id: v.ID, Name: v.Name, Version: v.Version, ClockAheadSeconds: int(time.Until(v.Now).Seconds()), Problems: v.listProblems()}
		if config := v.JetStream.Config; config != nil {
			serverStatus.FreeBytes = config.MaxStorageBytes - v.JetStream.Stats.StorageBytes
		}
		s.Servers = slices.DeleteFunc(s.Servers, func(r ServerStatus) bool { return r.Name == v.Name })
		s.ServerCount, s.Servers = max(s.ServerCount, v.JetStream.Meta.ServerCount), append(s.Servers, serverStatus)
	}
	slices.SortFunc(s.Servers, func(a, b ServerStatus) int { return strings.Compare(a.Name, b.Name) })
	return s
}

// ClusterStatus returns the result of the latest poll, or nil on a single server.
func (b *Bus) ClusterStatus() *ClusterStatus { return b.clusterStatus.Load() }

// HasQuorum reports whether this node recently reached enough servers to append to the log.
func (b *Bus) HasQuorum() bool { return b.noQuorumCount.Load() < maxMinorityPolls }

// waitForQuorum blocks until a majority of the servers responds, and then starts monitorCluster. It returns an error if a server
// has unsafe settings.
func (b *Bus) waitForQuorum(ctx context.Context) error {
	conn, err := b.connectAccount(systemAccount, "survey")
	if err != nil {
		return err
	}
	b.systemConn = conn
	inbox, err := conn.SubscribeSync(conn.NewInbox())
	if err != nil {
		return err
	}
	for pollCount := 1; ctx.Err() == nil; pollCount++ {
		s := b.pollCluster(ctx, inbox, func(s *ClusterStatus) bool { return s.CountMissing() == 0 })
		if err := s.CheckSettings(); err != nil {
			return fmt.Errorf("%w\n`writ cluster config` prints a valid configuration", err)
		}
		if s.HasQuorum() {
			b.clusterStatus.Store(s)
			b.background.Go(func() { b.monitorCluster(inbox) })
			return nil
		}
		if pollCount%5 == 2 {
			b.opts.Logger.Warn("waiting for a majority of the NATS cluster", "servers", len(s.Servers), "of", max(s.ServerCount, ReplicaCount))
			b.reconnectMinorityConns(s, nil)
		}
	}
	return ctx.Err()
}

func (b *Bus) monitorCluster(inbox *nats.Subscription) {
	for minorityPollCounts := make(map[*nats.Conn]int); ; {
		s := b.pollCluster(b.ctx, inbox, func(*ClusterStatus) bool { return false })
		if b.ctx.Err() != nil {
			return
		}
		previous := b.clusterStatus.Swap(s)
		if s.CountMissing() != previous.CountMissing() {
			b.opts.Logger.Info("the number of responding NATS servers has changed", "servers", len(s.Servers), "missing", s.CountMissing())
		}
		if s.CheckSettings() != nil && previous.CheckSettings() == nil {
			b.opts.Logger.Error("new calls are refused until the cluster's settings are corrected", "error", s.CheckSettings())
		}
		if s.HasQuorum() {
			b.noQuorumCount.Store(0)
		} else if b.noQuorumCount.Add(1) == maxMinorityPolls {
			b.opts.Logger.Warn("this node cannot reach a majority of the NATS cluster", "servers", len(s.Servers))
		}
		minorityPollCounts = b.reconnectMinorityConns(s, minorityPollCounts)
	}
}

// reconnectMinorityConns reconnects each connection whose server is partitioned from its peers. Such a server still responds to
// pings, so the client library would never leave it. previousCounts and the result hold each connection's number of consecutive
// polls in the minority. A nil previousCounts reconnects immediately.
func (b *Bus) reconnectMinorityConns(s *ClusterStatus, previousCounts map[*nats.Conn]int) map[*nats.Conn]int {
	minorityPollCounts := map[*nats.Conn]int{}
	if b.server != nil {
		return minorityPollCounts
	}
	b.mu.Lock()
	conns := slices.Clone(b.conns)
	b.mu.Unlock()
	for _, conn := range conns {
		id := conn.ConnectedServerId()
		if id == "" || s.hasServer(id) == s.HasQuorum() || len(s.Servers) == 0 && conn != b.systemConn {
			continue
		}
		if minorityPollCounts[conn] = previousCounts[conn] + 1; previousCounts == nil || minorityPollCounts[conn] >= maxMinorityPolls {
			delete(minorityPollCounts, conn)
			_ = conn.ForceReconnect() // fails only if conn is closed
		}
	}
	return minorityPollCounts
}

// hasCapacity reports whether no server has unsafe settings and a majority has at least minFreeBytes free.
func (s *ClusterStatus) hasCapacity(minFreeBytes uint64) bool {
	fullServerCount := 0
	for _, server := range s.Servers {
		if len(server.Problems) > 0 {
			return false
		}
		if server.FreeBytes < int64(cmp.Or(minFreeBytes, datadir.MinFreeBytes)) {
			fullServerCount++
		}
	}
	return fullServerCount <= ReplicaCount/2
}
