package main

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"writ/simulation/testutil/traffic"
)

// saturationSetup describes a cluster on three NATS servers, with one process per element of services, under closed-loop load.
type saturationSetup struct {
	toolDelay                time.Duration
	concurrency, callerCount int
	services                 []string
}

// runMeasurement starts the cluster and its load, calls measure, and then stops both.
func (s saturationSetup) runMeasurement(ctx context.Context, measure func(*traffic.Fixture, *traffic.Load) error) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	fixture, err := traffic.NewFixture(ctx, s.toolDelay, s.concurrency)
	if err != nil {
		return err
	}
	defer fixture.Close(&err)
	fixture.DisableLinks = true
	if err := fixture.StartNATS(ctx, nil); err != nil {
		return err
	}
	if err := fixture.StartNodes(ctx, s.services...); err != nil {
		return err
	}
	load, err := traffic.NewLoad(ctx, fixture, 1)
	if err != nil {
		return err
	}
	var callers sync.WaitGroup
	defer callers.Wait()
	defer cancel()
	callers.Go(func() { load.RunPayments(ctx, s.callerCount, rate.Inf) })
	return measure(fixture, load)
}
