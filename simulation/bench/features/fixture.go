package main

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"writ/bus/client"
	"writ/events"
	"writ/services/identity"
	"writ/simulation/testutil"
	"writ/simulation/testutil/cluster"
	"writ/simulation/testutil/process"
)

// fixture is the writ server and tool server of one scenario.
type fixture struct {
	*cluster.Cluster
	scenarioName string
	report       *report
	rowPattern   *regexp.Regexp
	rowDuration  time.Duration

	ctx   context.Context
	abort context.CancelCauseFunc
	// node is the writ node that callers connect to, at url. toolURL is the tool server's address.
	node         *cluster.Process
	url, toolURL string
	// bridgePIDs are the running writ connect processes. exitedCPUTime is the total CPU time of the processes that have exited.
	bridgePIDs    []int
	exitedCPUTime atomic.Int64
	closers       []func()
}

// runScenario runs scenario until it returns or a check fails, and then removes all its processes and files.
func (f *fixture) runScenario(ctx context.Context, scenario func(*fixture)) error {
	dir, err := os.MkdirTemp("", "writ-features-")
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	f.ctx, f.abort = context.WithCancelCause(ctx)
	defer f.abort(nil)
	if f.Cluster, err = cluster.New(f.ctx, dir, ""); err == nil {
		f.runConcurrently(1, func() { scenario(f) })
		err = context.Cause(f.ctx)
		for _, closer := range f.closers {
			closer()
		}
		f.Close()
	}
	return errors.Join(err, os.RemoveAll(dir))
}

// requireNoError aborts the scenario and exits the calling goroutine if err is not nil.
func (f *fixture) requireNoError(err error) {
	if err != nil {
		f.abort(err)
		runtime.Goexit()
	}
}

func (f *fixture) require(ok bool, format string, args ...any) {
	if !ok {
		f.requireNoError(fmt.Errorf("%.600s", fmt.Sprintf(format, args...)))
	}
}

func (f *fixture) runConcurrently(goroutineCount int, fn func()) {
	var goroutines sync.WaitGroup
	for range goroutineCount {
		goroutines.Go(fn)
	}
	goroutines.Wait()
}

// writeConfig writes config with ${SHOP_URL} replaced by the URL of toolServer, which is closed when the scenario ends.
func (f *fixture) writeConfig(toolServer *httptest.Server, config string) {
	f.toolURL, f.closers = toolServer.URL, append(f.closers, toolServer.CloseClientConnections, func() { go toolServer.Close() })
	f.requireNoError(os.WriteFile(f.ConfigPath, []byte(strings.ReplaceAll(config, "${SHOP_URL}", toolServer.URL)), 0o600))
}

// startDefault starts writ with defaultConfig and the default tool server.
func (f *fixture) startDefault() {
	f.writeConfig(startToolServer(), defaultConfig)
	f.addNode()
	f.startNode()
}

func (f *fixture) addNode() {
	var err error
	f.node, err = f.AddNode(fmt.Sprint("writ", len(f.Nodes)))
	f.requireNoError(err)
	f.url = "http://" + f.node.Address
}

func (f *fixture) startNode() { f.requireNoError(cluster.StartAll(f.ctx, f.node)) }

func (f *fixture) stopNode() {
	f.exitedCPUTime.Add(int64(process.ReadCPUTime(f.node.PID())))
	f.requireNoError(f.node.Stop(f.ctx))
}

func (f *fixture) mintToken(p events.Principal) string {
	token, err := identity.NewIssuer(f.Keyring).Mint(p, time.Hour)
	f.requireNoError(err)
	return token
}

func (f *fixture) mintAgentToken(subject string, scopes ...string) string {
	return f.mintToken(events.Principal{Tenant: events.DefaultTenant, Subject: subject, Actor: "agent", Scopes: scopes})
}

func (f *fixture) mintUserToken(subject string, roles ...string) string {
	return f.mintToken(events.Principal{Tenant: events.DefaultTenant, Subject: subject, IsUser: true, Roles: roles})
}

func (f *fixture) connectBus(token string) *client.Client {
	c, err := f.Connect(f.ctx, token)
	f.requireNoError(err)
	f.closers = append(f.closers, c.Close)
	return c
}

// newCommand returns an unstarted writ command. With an empty token it runs as the operator.
func (f *fixture) newCommand(token string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(f.ctx, f.node.Program, args...)
	cmd.Dir, cmd.Env = f.Dir, testutil.BuildWritEnv(f.node.Dir)
	if token != "" {
		cmd.Env = append(cmd.Env, "WRIT_TOKEN="+token)
	}
	return cmd
}

// runCommand runs cmd and adds its CPU time to exitedCPUTime.
func (f *fixture) runCommand(cmd *exec.Cmd) (stdout []byte, err error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	if stdout, err = cmd.Output(); err != nil {
		err = fmt.Errorf("%v: %w: %s%.300s", cmd.Args, err, &stderr, stdout)
	}
	if state := cmd.ProcessState; state != nil {
		f.exitedCPUTime.Add(int64(state.UserTime() + state.SystemTime()))
	}
	return stdout, err
}

// runWrit runs writ with the space-separated arguments in commandLine, and aborts the scenario if it fails.
func (f *fixture) runWrit(token, commandLine string) []byte {
	stdout, err := f.runCommand(f.newCommand(token, strings.Fields(commandLine)...))
	f.requireNoError(err)
	return stdout
}
