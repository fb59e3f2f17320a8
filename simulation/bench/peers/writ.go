package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"writ/bus/client"
	"writ/bus/datadir"
	"writ/cmd/writ/node"
	"writ/events"
	"writ/events/api"
	"writ/services/config"
	"writ/services/config/configfile"
	"writ/services/decide/catalog"
	"writ/services/executor"
	"writ/services/executor/upstream"
	"writ/services/identity"
	"writ/simulation/testutil"
)

// inProcessURL is the URL of the upstream that the bus rows replace with a function call.
const inProcessURL = "http://127.0.0.1:1/in-process"

// quotaConfig is a quota that charges every call and is never exceeded. Its window is short, so the row includes the cost of expiry.
const quotaConfig = "quotas: [{name: spend, tools: [" + toolName + "], key: args.account, amount: args.amount, max: 1000000000000, window: 2s}]\n"

// formatConfig returns a configuration with ruleCount rules. One allows the calls; the others are evaluated but match other
// accounts.
func formatConfig(url string, ruleCount int) string {
	var yaml strings.Builder
	fmt.Fprintf(&yaml, "upstreams: {shop: {url: %q}}\nrules:\n- {tools: [%s], when: args.amount <= 100, then: allow}\n", url, toolName)
	for i := 1; i < ruleCount; i++ {
		fmt.Fprintf(&yaml, "- {tools: [%s], when: 'args.account == \"acct_%d\" && args.amount > %d', then: deny}\n", toolName, i, i%90)
	}
	return yaml.String()
}

// serveWrit runs the same node as writ serve, with default settings.
func serveWrit(ctx context.Context, dir, yaml string, counter *effectCounter, announceAndWait func(url string) error) error {
	opts := node.Options{
		Dir: dir, ListenAddress: "127.0.0.1:0", Author: "bench", Logger: slog.Default(),
		LoadConfig: func() (*config.File, error) { return configfile.Parse("writ.yaml", []byte(yaml)) },
	}
	if strings.Contains(yaml, inProcessURL) {
		opts.NewUpstream = func(string, config.Upstream, upstream.Options) executor.Upstream { return noOpUpstream{counter} }
	}
	n, err := node.Start(ctx, opts)
	if err != nil {
		return err
	}
	return errors.Join(announceAndWait(n.URL), n.Close(context.WithoutCancel(ctx)))
}

type noOpUpstream struct{ counter *effectCounter }

var noOpResult = []byte(`{"content":[{"type":"text","text":"` + toolResultText + `"}]}`)

func (noOpUpstream) ListTools(context.Context) (events.ToolListing, error) {
	contract, err := catalog.ParseContract([]byte(`{"name":"` + toolName + `","inputSchema":` + toolSchema + `}`))
	return events.ToolListing{Tools: []events.Contract{contract}, Capabilities: []byte(`{"tools":{}}`)}, err
}

func (n noOpUpstream) Do(_ context.Context, r upstream.Request) upstream.Response {
	n.counter.recordEffect(r.Args)
	return upstream.Response{Outcome: upstream.Completed, Result: noOpResult}
}

func (noOpUpstream) Close() {}

// startWrit starts writ. It returns the server, a system whose call field is unset, and a token that is depth delegations below an
// agent token.
func (b *bench) startWrit(ctx context.Context, yaml string, depth int) (*server, *system, string, error) {
	dir, err := os.MkdirTemp(b.dir, "writ-")
	if err != nil {
		return nil, nil, "", err
	}
	writServer, err := b.startServer(ctx, "writ", dir, yaml)
	if err != nil {
		return nil, nil, "", err
	}
	keys, err := datadir.OpenKeyring(dir, false)
	if err != nil {
		return nil, nil, "", err
	}
	issuer := identity.NewIssuer(keys)
	auditorToken, auditorErr := issuer.Mint(events.Principal{Tenant: events.DefaultTenant, Subject: "auditor", IsUser: true, Roles: []string{events.RoleAuditor}}, time.Hour)
	token, err := issuer.Mint(events.Principal{Tenant: events.DefaultTenant, Subject: "owner", Actor: "planner"}, time.Hour)
	for i := 0; i < depth && err == nil; i++ {
		token, err = delegateToken(ctx, writServer.URL, token, events.Delegation{Actor: fmt.Sprint("worker-", i), Tools: []string{toolName}, MaxCalls: new(int64(1 << 40))})
	}
	return writServer, &system{
		countEffects: writServer.fetchEffectCounts, startProfiles: writServer.startProfiles,
		listPIDs:         func() []int { return []int{writServer.pid} },
		measureDiskUsage: func(context.Context) (int64, error) { return testutil.MeasureDirectorySize(dir), nil },
		// The audit service responds only after it has indexed every earlier record.
		waitForBackgroundWork: func(ctx context.Context) error {
			_, err := sendGet(ctx, writServer.URL+"/v1/audit/records?limit=1&newest=true", auditorToken)
			return err
		},
	}, token, errors.Join(err, auditorErr)
}

func delegateToken(ctx context.Context, url, token string, terms events.Delegation) (string, error) {
	c, err := client.Connect(ctx, url, token)
	if err != nil {
		return "", err
	}
	defer c.Close()
	delegated, err := c.Delegate(ctx, terms)
	if err != nil {
		return "", err
	}
	return delegated.AccessToken, nil
}

func (b *bench) newBusWritStarter(depth int, yaml string) func(context.Context) (*system, error) {
	return func(ctx context.Context) (*system, error) {
		_, s, err := b.startWritWithBusClient(ctx, depth, yaml)
		return s, err
	}
}

func (b *bench) startWritWithBusClient(ctx context.Context, depth int, yaml string) (*server, *system, error) {
	writServer, s, token, err := b.startWrit(ctx, yaml, depth)
	if err != nil {
		return nil, nil, err
	}
	c, err := client.Connect(ctx, writServer.URL, token)
	if err != nil {
		return nil, nil, err
	}
	stop := writServer.stop
	writServer.stop = func() error { c.Close(); return stop() }
	b.closers = append(b.closers, writServer.stop)
	s.call = func(ctx context.Context, key string, args []byte) error {
		op, err := c.Do(ctx, api.Intent{Tool: toolName, Args: args, Key: key})
		if err == nil && (op.State != events.Committed || op.Replayed || !bytes.Contains(op.Result, []byte(toolResultText))) {
			err = fmt.Errorf("operation %s: got state %s, replayed %t and result %.80q, expected a new committed result with %q: %s %s", op.ID, op.State, op.Replayed, op.Result, toolResultText, op.Reason, op.Detail)
		}
		return err
	}
	return writServer, s, nil
}

func (b *bench) startWritWithMCPClient(ctx context.Context) (*system, error) {
	tool, err := b.startServer(ctx, "tool", "")
	if err != nil {
		return nil, err
	}
	writServer, s, token, err := b.startWrit(ctx, formatConfig(tool.URL, 1), 1)
	if err == nil {
		s.call, s.countEffects = newMCPCaller(writServer.URL+"/mcp", token), tool.fetchEffectCounts
	}
	return s, err
}
