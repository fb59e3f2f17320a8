package main

import (
	"context"
	"slices"
	"time"

	"writ/events"
	"writ/simulation/testutil/traffic"
)

// The tool's delay and each executor's concurrency limit in the scale and overload modes.
const (
	toolDelay       = 50 * time.Millisecond
	toolConcurrency = 16
)

// scaleReport holds rates in effects per second.
type scaleReport struct {
	OneExecutorRate  float64 `json:"one_executor"`
	FourExecutorRate float64 `json:"four_executors"`
	Ratio            float64 `json:"ratio"`
}

// measureScale saturates one executor and then four executors, on three NATS servers.
func measureScale(ctx context.Context, duration time.Duration) (*scaleReport, error) {
	report := new(scaleReport)
	setup := saturationSetup{toolDelay: toolDelay, concurrency: toolConcurrency, callerCount: 16 * toolConcurrency, services: []string{"planner,policy", "executor"}}
	return report, setup.runMeasurement(ctx, func(fixture *traffic.Fixture, _ *traffic.Load) error {
		report.OneExecutorRate = measureEffectRate(ctx, fixture, duration)
		if err := fixture.StartNodes(ctx, slices.Repeat([]string{"executor"}, 3)...); err != nil {
			return err
		}
		report.FourExecutorRate = measureEffectRate(ctx, fixture, duration)
		report.Ratio = report.FourExecutorRate / report.OneExecutorRate
		return ctx.Err()
	})
}

// measureEffectRate waits a quarter of duration for the load to stabilize, and then returns the tool's payments per second.
func measureEffectRate(ctx context.Context, fixture *traffic.Fixture, duration time.Duration) float64 {
	events.Sleep(ctx, duration/4)
	initialCount, start := len(fixture.Payments.CopyCounts()), time.Now()
	events.Sleep(ctx, duration)
	return float64(len(fixture.Payments.CopyCounts())-initialCount) / time.Since(start).Seconds()
}
