package main

import (
	"context"
	"path/filepath"
	"slices"
	"time"

	"writ/events"
	"writ/simulation/testutil"
	"writ/simulation/testutil/process"
	"writ/simulation/testutil/traffic"
)

// costReport is the resource cost of one effect on a saturated cluster.
type costReport struct {
	EffectRate float64 `json:"effects_a_second"`
	// CPUMicrosByProcess is the CPU time per effect of each process. BytesPerEffect is the growth of one replica's store.
	CPUMicrosByProcess map[string]int64 `json:"cpu_microseconds"`
	BytesPerEffect     int64            `json:"bytes"`
}

// measureCost runs each service in a separate process, on three NATS servers, with a tool that has no delay.
func measureCost(ctx context.Context, duration time.Duration) (*costReport, error) {
	report := &costReport{CPUMicrosByProcess: map[string]int64{}}
	setup := saturationSetup{concurrency: 2048, callerCount: 1024, services: []string{"planner", "policy", "policy", "executor", "audit"}}
	return report, setup.runMeasurement(ctx, func(fixture *traffic.Fixture, load *traffic.Load) error {
		events.Sleep(ctx, duration/4)
		streamsDir := filepath.Join(fixture.NATSServers[0].Dir, "jetstream", "WRIT", "streams")
		processes, initialCPUTimes := slices.Concat(fixture.Nodes, fixture.NATSServers), map[string]time.Duration{}
		for _, p := range processes {
			initialCPUTimes[p.Name] = process.ReadCPUTime(p.PID())
		}
		initialCount, initialSize, start := load.CountResponses(), testutil.MeasureDirectorySize(streamsDir), time.Now()
		events.Sleep(ctx, duration)
		effectCount := int64(max(load.CountResponses()-initialCount, 1))
		report.EffectRate, report.BytesPerEffect = float64(effectCount)/time.Since(start).Seconds(), (testutil.MeasureDirectorySize(streamsDir)-initialSize)/effectCount
		for _, p := range processes {
			report.CPUMicrosByProcess[p.Name] = (process.ReadCPUTime(p.PID()) - initialCPUTimes[p.Name]).Microseconds() / effectCount
		}
		return ctx.Err()
	})
}
