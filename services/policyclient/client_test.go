package policyclient

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"writ/events"
)

var errNoLeader = errors.New("no leader")

// fakeCluster is a Connector with two partitions. The tenant "remote" is assigned to partition 1, and all others to partition 0.
type fakeCluster struct {
	mu             sync.Mutex
	partitions     [2]fakePartition
	catalogVersion uint64
	// catalogQueryCount counts the queries for the catalog's source.
	catalogQueryCount int
}

type fakePartition struct {
	cluster               *fakeCluster
	name                  string
	opIDs                 []string
	sharedConfigChangedAt events.Time
	isDown                bool
}

func startClient(t *testing.T) (*Client, *fakeCluster) {
	t.Helper()
	cluster := &fakeCluster{catalogVersion: 1}
	cluster.partitions = [2]fakePartition{
		{cluster: cluster, name: "0", opIDs: []string{"a", "c"}, sharedConfigChangedAt: 1},
		{cluster: cluster, name: "1", opIDs: []string{"b"}},
	}
	client, err := New(t.Context(), cluster)
	if err == nil {
		err = client.syncPartitions(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	return client, cluster
}

// withLock calls access while no command is being handled.
func (c *fakeCluster) withLock(access func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	access()
}

func (c *fakeCluster) OpenPartition(_, _ context.Context, index int, _ func()) (Sender, RecordReader, error) {
	return &c.partitions[index], nil, nil
}

func (*fakeCluster) SubscribeCatalog(context.Context, func()) error { return nil }

func (*fakeCluster) SetFormat(int) {}

func (p *fakePartition) Send(cmd *events.Command, _ time.Time, done func(*events.Response, error)) {
	done(p.SendAndWait(context.Background(), cmd))
}

// SendAndWait responds to an action with an operation whose ID is the partition's name.
func (p *fakePartition) SendAndWait(_ context.Context, cmd *events.Command) (*events.Response, error) {
	p.cluster.mu.Lock()
	defer p.cluster.mu.Unlock()
	switch {
	case p.isDown:
		return nil, errNoLeader
	case cmd.Query != nil:
		return p.handleQuery(cmd.Query), nil
	case cmd.Action != nil:
		if cmd.Action.Pause != nil {
			p.sharedConfigChangedAt++
		}
		return &events.Response{Op: &events.Op{ID: p.name}}, nil
	case cmd.System.SharedConfig != nil:
		p.sharedConfigChangedAt = cmd.System.SharedConfig.ChangedAt
	}
	layout := &events.PartitionLayout{PartitionCount: len(p.cluster.partitions), SharedConfigChangedAt: p.sharedConfigChangedAt}
	if cmd.System.AssignTenant == "remote" {
		layout.AssignedPartition = 1
	}
	return &events.Response{PartitionLayout: layout}, nil
}

func (p *fakePartition) handleQuery(query *events.Query) *events.Response {
	result := &events.QueryResult{
		Ops: newOps(p.opIDs...), SharedConfig: &events.SharedConfig{ChangedAt: p.sharedConfigChangedAt},
		Status: &events.Status{Leader: p.name, PendingCount: len(p.opIDs)},
	}
	if query.Topic == events.TopicCatalogSource {
		p.cluster.catalogQueryCount++
		result.CatalogSource = &events.CatalogSource{Version: p.cluster.catalogVersion, Policy: []byte("{}")}
	}
	if query.Topic == events.TopicExists && !slices.Contains(p.opIDs, query.OpID) {
		return &events.Response{Refusal: &events.Refusal{Code: events.NotFound}}
	}
	return &events.Response{QueryResult: result}
}

func newOps(ids ...string) (ops []*events.Op) {
	for _, id := range ids {
		ops = append(ops, &events.Op{ID: id})
	}
	return ops
}

func joinOpIDs(ops []*events.Op) string {
	var ids []string
	for _, op := range ops {
		ids = append(ids, op.ID)
	}
	return strings.Join(ids, " ")
}

var operator = &events.Principal{Tenant: events.DefaultTenant, IsUser: true, Roles: []string{events.RoleOperator}}

func TestSendActionSelectsPartition(t *testing.T) {
	for _, test := range []struct {
		name          string
		principal     *events.Principal
		action        events.Action
		wantPartition string
	}{
		{"tenant on partition 0", &events.Principal{Tenant: "local"}, events.Action{Verb: events.Cancel, Target: "b"}, "0"},
		{"tenant on partition 1", &events.Principal{Tenant: "remote"}, events.Action{Verb: events.Cancel, Target: "a"}, "1"},
		{"operator with target", operator, events.Action{Verb: events.Cancel, Target: "b"}, "1"},
		{"operator with unknown target", operator, events.Action{Verb: events.Cancel, Target: "unknown"}, "0"},
		{"operator's standing approval", operator, events.Action{StandingApproval: &events.StandingApproval{Tenant: "remote"}}, "1"},
		{"operator's pin", operator, events.Action{Verb: events.Pin, Target: "b"}, "0"},
	} {
		t.Run(test.name, func(t *testing.T) {
			client, _ := startClient(t)
			response, err := client.SendAction(t.Context(), test.principal, test.action)
			if err != nil {
				t.Fatal(err)
			}
			if response.Op.ID != test.wantPartition {
				t.Errorf("got partition %s, want %s", response.Op.ID, test.wantPartition)
			}
		})
	}
}

func TestPauseReachesEveryPartitionBeforeResponse(t *testing.T) {
	client, cluster := startClient(t)
	pause := events.Action{Verb: events.PauseCalls, Pause: new(events.Pause)}
	if _, err := client.SendAction(t.Context(), operator, pause); err != nil {
		t.Fatal(err)
	}
	cluster.withLock(func() {
		if got, want := cluster.partitions[1].sharedConfigChangedAt, cluster.partitions[0].sharedConfigChangedAt; got != want {
			t.Errorf("partition 1 has the shared configuration of %d, want %d", got, want)
		}
		cluster.partitions[1].isDown = true
	})
	if _, err := client.SendAction(t.Context(), operator, pause); !errors.Is(err, errNoLeader) || !strings.Contains(err.Error(), "partition 1") {
		t.Errorf("got error %v, want one that names partition 1", err)
	}
}

func TestOnlyStatusQueryToleratesUnavailablePartition(t *testing.T) {
	client, cluster := startClient(t)
	inboxQuery := events.Query{Topic: events.TopicInbox}
	if response, err := client.Query(t.Context(), operator, inboxQuery); err != nil || joinOpIDs(response.QueryResult.Ops) != "a b c" {
		t.Fatalf("Query() = %+v, %v; want the operations a, b and c", response, err)
	}
	cluster.withLock(func() { cluster.partitions[1].isDown = true })
	for _, query := range []events.Query{inboxQuery, {Topic: events.TopicOp, OpID: "b"}} {
		if _, err := client.Query(t.Context(), operator, query); !errors.Is(err, errNoLeader) {
			t.Errorf("topic %v: got error %v, want %v", query.Topic, err, errNoLeader)
		}
	}
	response, err := client.Query(t.Context(), operator, events.Query{Topic: events.TopicStatus})
	if err != nil {
		t.Fatal(err)
	}
	if status := response.QueryResult.Status; status.PendingCount != 2 || status.Partitions[0].Leader != "0" || status.Partitions[1].Leader != "" {
		t.Errorf("got status %+v, want 2 pending operations and no leader for partition 1", status)
	}
}

func TestMergePages(t *testing.T) {
	for _, test := range []struct {
		name                string
		pages               []*events.QueryResult
		limit               int
		wantIDs, wantCursor string
	}{
		{"complete pages", []*events.QueryResult{{Ops: newOps("a", "c")}, {Ops: newOps("b")}}, 3, "a b c", ""},
		{"above limit", []*events.QueryResult{{Ops: newOps("a", "c")}, {Ops: newOps("b")}}, 2, "a b", "b"},
		{"lowest cursor", []*events.QueryResult{{Ops: newOps("a", "d"), NextCursor: "d"}, {Ops: newOps("b"), NextCursor: "c"}}, 3, "a b", "c"},
	} {
		t.Run(test.name, func(t *testing.T) {
			merged := mergePages(events.TopicInbox, test.pages, test.limit)
			if got := joinOpIDs(merged.Ops); got != test.wantIDs || merged.NextCursor != test.wantCursor {
				t.Errorf("got %q with cursor %q, want %q with cursor %q", got, merged.NextCursor, test.wantIDs, test.wantCursor)
			}
		})
	}
}

func TestLoadCatalogVersionUsesCache(t *testing.T) {
	client, cluster := startClient(t)
	const newestVersion = maxCachedCatalogs + 1
	for version := uint64(1); version <= newestVersion; version++ {
		changed := client.WatchCatalog()
		cluster.withLock(func() { cluster.catalogVersion = version })
		if _, err := client.LoadCatalogVersion(t.Context(), version); err != nil {
			t.Fatal(err)
		}
		select {
		case <-changed:
		default:
			t.Errorf("version %d: the WatchCatalog channel is open, want it closed", version)
		}
	}
	// Version 1 has been evicted.
	for requested, want := range map[uint64]uint64{0: newestVersion, 1: newestVersion, 2: 2} {
		if got, err := client.LoadCatalogVersion(t.Context(), requested); err != nil || got.Version != want {
			t.Errorf("LoadCatalogVersion(%d) = %+v, %v; want version %d", requested, got, err, want)
		}
	}
	if cluster.catalogQueryCount != newestVersion {
		t.Errorf("got %d catalog queries, want %d", cluster.catalogQueryCount, newestVersion)
	}
}

func TestSetPartitionCountRefusesCountOutOfRange(t *testing.T) {
	client, _ := startClient(t)
	for count, want := range map[int]string{1: "below the current 2", MaxPartitions + 1: "exceeds the maximum"} {
		if err := client.SetPartitionCount(t.Context(), count); !isRefusal(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("SetPartitionCount(%d) = %v, want a refusal that contains %q", count, err, want)
		}
	}
}
