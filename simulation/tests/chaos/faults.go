package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"writ/events"
	"writ/simulation/testutil/cluster"
	"writ/simulation/testutil/traffic"
)

// fault is a failure that is injected into one process. After repair, every process that is not running is restarted.
type fault struct {
	name       string
	pickTarget func(*faultRun, context.Context) (*cluster.Process, error)
	inject     func(*faultRun, context.Context, *cluster.Process) (repair func() error, err error)
}

var allFaults = []fault{
	{"kill the policy leader", (*faultRun).pickPolicyLeader, (*faultRun).killProcess},
	{"kill a stream's leader", (*faultRun).pickStreamLeader, (*faultRun).killProcess},
	{"pause the policy leader", (*faultRun).pickPolicyLeader, (*faultRun).pauseProcess},
	{"cut off a stream's leader", (*faultRun).pickStreamLeader, (*faultRun).isolateServer},
	{"kill an executor", newNodePicker("executor"), (*faultRun).killProcess},
	{"fill a NATS server's disk", (*faultRun).pickStreamLeader, (*faultRun).fillDisk},
	{"delete the leader's Pebble", (*faultRun).pickPolicyLeader, (*faultRun).deletePebble},
	{"corrupt a replica's log file", (*faultRun).pickStreamLeader, (*faultRun).corruptLogFile},
	{"pause a stream's leader", (*faultRun).pickStreamLeader, (*faultRun).pauseProcess},
	{"pause an executor", newNodePicker("executor"), (*faultRun).pauseProcess},
	{"kill a planner", newNodePicker("planner"), (*faultRun).killProcess},
	{"cut off any NATS server", (*faultRun).pickAnyServer, (*faultRun).isolateServer},
	{"fill the policy leader's disk", (*faultRun).pickPolicyLeader, (*faultRun).fillDisk},
	{"stop any node gracefully", newNodePicker(""), (*faultRun).stopProcess},
}

// faultRun is a cluster under load, and the random source that selects its faults.
type faultRun struct {
	*traffic.Load
	random *rand.Rand
}

func (run *faultRun) getConsoleNode() *cluster.Process { return run.Nodes[0] }

func (run *faultRun) pickPolicyLeader(ctx context.Context) (*cluster.Process, error) {
	return run.WaitForLeader(ctx, run.getConsoleNode(), run.random.IntN(partitionCount))
}

func (run *faultRun) pickStreamLeader(ctx context.Context) (*cluster.Process, error) {
	serverIndex, err := run.WaitForStreamLeader(ctx, run.random.IntN(partitionCount))
	return run.NATSServers[serverIndex], err
}

func (run *faultRun) pickAnyServer(context.Context) (*cluster.Process, error) {
	return run.NATSServers[run.random.IntN(len(run.NATSServers))], nil
}

func newNodePicker(service string) func(*faultRun, context.Context) (*cluster.Process, error) {
	return func(run *faultRun, _ context.Context) (*cluster.Process, error) {
		candidates := slices.DeleteFunc(slices.Clone(run.Nodes), func(p *cluster.Process) bool { return !strings.HasPrefix(p.Name, service) })
		return candidates[run.random.IntN(len(candidates))], nil
	}
}

func skipRepair() error { return nil }

func (*faultRun) killProcess(_ context.Context, p *cluster.Process) (func() error, error) {
	p.Kill()
	return skipRepair, nil
}

func (*faultRun) stopProcess(ctx context.Context, p *cluster.Process) (func() error, error) {
	return skipRepair, p.Stop(ctx)
}

func (*faultRun) pauseProcess(_ context.Context, p *cluster.Process) (func() error, error) {
	p.Pause()
	return func() error { p.Resume(); return nil }, nil
}

func (run *faultRun) isolateServer(_ context.Context, p *cluster.Process) (func() error, error) {
	serverIndex := slices.Index(run.NATSServers, p)
	run.SetLinkState(serverIndex, cluster.LinkStalled)
	return func() error { run.SetLinkState(serverIndex, cluster.LinkOpen); return nil }, nil
}

func (*faultRun) fillDisk(_ context.Context, p *cluster.Process) (func() error, error) {
	return func() error { p.Kill(); return nil }, p.FailFileWrites()
}

func (*faultRun) deletePebble(_ context.Context, p *cluster.Process) (func() error, error) {
	p.Kill()
	return skipRepair, os.RemoveAll(filepath.Join(p.Dir, "state"))
}

// corruptLogFile overwrites part of a log's block file while its server is down. The server then runs with that file for
// corruptServingDuration. Finally it is repaired as the manual describes: its store is deleted, so that it replicates from its
// peers.
func (run *faultRun) corruptLogFile(ctx context.Context, p *cluster.Process) (func() error, error) {
	p.Kill()
	blocks, _ := filepath.Glob(filepath.Join(p.Dir, "jetstream", "*", "streams", "WRIT_LOG_*", "msgs", "*.blk"))
	if len(blocks) == 0 {
		return nil, fmt.Errorf("%s has no log file: no WRIT_LOG_* stream under %s has a .blk file", p.Name, p.Dir)
	}
	path := blocks[run.random.IntN(len(blocks))]
	data, err := os.ReadFile(path)
	if len(data) > 0 {
		copy(data[run.random.IntN(len(data)):], "corrupt corrupt data")
	}
	return func() error {
		if err := p.Start(); err != nil {
			return err
		}
		events.Sleep(ctx, corruptServingDuration)
		p.Kill()
		return os.RemoveAll(p.Dir)
	}, errors.Join(err, os.WriteFile(path, data, 0o600))
}
