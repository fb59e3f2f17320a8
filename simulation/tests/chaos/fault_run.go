package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"writ/events"
	"writ/simulation/testutil/cluster"
	"writ/simulation/testutil/traffic"
)

const (
	partitionCount = 2
	tenantCount    = 4
	// corruptServingDuration is how long a replica runs with a corrupt file.
	corruptServingDuration = 3 * time.Second
)

// faultRunOptions configures a fault run, which lasts until it has reached both faultCount and minOperations.
type faultRunOptions struct {
	seed                                   uint64
	faultCount, minOperations, maxInFlight int
	maxRate                                float64
	// faultKinds are the faults to cycle through.
	faultKinds []fault
}

// faultRunReport summarizes a fault run that passed verification.
type faultRunReport struct {
	Seed            uint64  `json:"seed"`
	FaultCount      int     `json:"faults"`
	Seconds         float64 `json:"seconds"`
	traffic.Summary `json:",inline"`
	// RecoverySeconds holds, by fault name and in ascending order, the seconds until every tenant had a new payment committed.
	RecoverySeconds map[string][]float64 `json:"resumed_seconds"`
}

func runFaults(ctx context.Context, opts faultRunOptions) (report *faultRunReport, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	fixture, err := traffic.NewFixture(ctx, 0, 512)
	if err != nil {
		return nil, err
	}
	defer fixture.Close(&err)
	run := &faultRun{random: rand.New(rand.NewPCG(opts.seed, 0))}
	if run.Load, err = startClusterAndLoad(ctx, fixture); err != nil {
		return nil, err
	}
	start := time.Now()
	loadCtx, stopLoad := context.WithCancel(ctx)
	var callers sync.WaitGroup
	callers.Go(func() { run.RunPayments(loadCtx, opts.maxInFlight, rate.Limit(opts.maxRate)) })
	callers.Go(func() { run.RunRevocations(loadCtx) })
	report = &faultRunReport{Seed: opts.seed, RecoverySeconds: map[string][]float64{}}
	err = run.injectFaults(ctx, opts, report)
	for err == nil && run.CountResponses() < opts.minOperations && events.Sleep(ctx, time.Second) {
		_, err = run.WaitForRecovery(ctx)
	}
	stopLoad()
	callers.Wait()
	if err != nil {
		return nil, err
	}
	report.Seconds = time.Since(start).Round(time.Second).Seconds()
	report.Summary, err = run.Verify(ctx, run.getConsoleNode())
	return report, err
}

func startClusterAndLoad(ctx context.Context, fixture *traffic.Fixture) (*traffic.Load, error) {
	if err := fixture.StartNATS(ctx, nil); err != nil {
		return nil, err
	}
	if err := fixture.StartNodes(ctx, "planner,console,audit", "planner", "policy", "policy", "executor", "executor"); err != nil {
		return nil, err
	}
	if _, err := fixture.RunCommand(ctx, fixture.Nodes[0].Dir, "cluster", "partitions", strconv.Itoa(partitionCount)); err != nil {
		return nil, err
	}
	return traffic.NewLoad(ctx, fixture, tenantCount)
}

// injectFaults cycles through opts.faultKinds, in a new random order for each round.
func (run *faultRun) injectFaults(ctx context.Context, opts faultRunOptions, report *faultRunReport) error {
	for round := []fault(nil); report.FaultCount < opts.faultCount; report.FaultCount++ {
		if len(round) == 0 {
			round = slices.Clone(opts.faultKinds)
			run.random.Shuffle(len(round), func(i, j int) { round[i], round[j] = round[j], round[i] })
		}
		f := round[0]
		round = round[1:]
		target, recoveryTime, err := run.injectFault(ctx, f)
		if err != nil {
			return fmt.Errorf("fault %d, %s: %w", report.FaultCount+1, f.name, err)
		}
		log.Printf("%3d %-30s %-9s resumed in %5.2fs; %d operations", report.FaultCount+1, f.name, target.Name, recoveryTime.Seconds(), run.CountResponses())
		report.RecoverySeconds[f.name] = append(report.RecoverySeconds[f.name], recoveryTime.Round(10*time.Millisecond).Seconds())
		slices.Sort(report.RecoverySeconds[f.name])
	}
	return nil
}

// injectFault injects f, waits until service recovers while the fault persists, and then repairs it.
func (run *faultRun) injectFault(ctx context.Context, f fault) (target *cluster.Process, recoveryTime time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*traffic.Timeout)
	defer cancel()
	if target, err = f.pickTarget(run, ctx); err != nil {
		return nil, 0, err
	}
	repair, err := f.inject(run, ctx, target)
	if err != nil {
		return nil, 0, err
	}
	if recoveryTime, err = run.WaitForRecovery(ctx); err != nil {
		return nil, 0, err
	}
	// Some faults persist until writ has timed out the target's work.
	if run.random.IntN(4) == 0 {
		events.Sleep(ctx, 6*time.Second-recoveryTime)
	}
	processes := slices.Concat(run.NATSServers, run.Nodes)
	if i := slices.IndexFunc(processes, func(p *cluster.Process) bool { return p != target && !p.IsRunning() }); i >= 0 {
		return nil, 0, errors.Join(fmt.Errorf("process %s has exited, but is not the fault's target", processes[i].Name), processes[i].WaitUntilReady(ctx))
	}
	if err := repair(); err != nil {
		return nil, 0, err
	}
	if err := cluster.StartAll(ctx, processes...); err != nil {
		return nil, 0, err
	}
	_, err = run.WaitForRecovery(ctx)
	return target, recoveryTime, err
}
