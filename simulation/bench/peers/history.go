package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// measureHistory measures the cost of a long history, and the rate at which state is rebuilt from the log.
func (b *bench) measureHistory(ctx context.Context, ratios map[string]float64) error {
	const callerCount = 256
	startWithHistory := func(operationCount int) (*server, *system, error) {
		w, s, err := b.startWritWithBusClient(ctx, 1, formatConfig(inProcessURL, 1))
		if err == nil {
			_, err = s.measureLoad(ctx, callerCount, time.Hour, operationCount)
		}
		return w, s, err
	}
	largeServer, largeSystem, err := startWithHistory(b.historySize)
	if err != nil {
		return err
	}
	shortRow, longRow := b.addRow(fmt.Sprint("history ", b.historySize/10), callerCount), b.addRow(fmt.Sprint("history ", b.historySize), callerCount)
	for range b.roundCount {
		// A measurement extends the history, so the short history is recreated for each round.
		smallServer, smallSystem, err := startWithHistory(b.historySize / 10)
		if err == nil {
			err = errors.Join(b.measureRow(ctx, shortRow, smallSystem), smallServer.stop(), os.RemoveAll(smallServer.dir), b.measureRow(ctx, longRow, largeSystem))
		}
		if err != nil {
			return err
		}
	}
	setRatio(ratios, "rate_at_10x_history", b.computeMedian(longRow.name, metricRate), b.computeMedian(shortRow.name, metricRate))
	setRatio(ratios, "memory_at_10x_history", b.computeMedian(longRow.name, metricMemory), b.computeMedian(shortRow.name, metricMemory))

	// A server is ready only when its projection has applied the whole log. Deleting the archive removes the snapshots.
	if err := errors.Join(largeServer.stop(), os.RemoveAll(filepath.Join(largeServer.dir, "state", "policy-0")), os.RemoveAll(filepath.Join(largeServer.dir, "archive"))); err != nil {
		return err
	}
	start := time.Now()
	if _, err := b.startServer(ctx, "writ", largeServer.dir, largeServer.args...); err != nil {
		return err
	}
	rebuildRate := float64(largeSystem.sentCount.Load()) / time.Since(start).Seconds()
	fmt.Printf("rebuilt %d operations at %.0f a second\n", largeSystem.sentCount.Load(), rebuildRate)
	setRatio(ratios, "rebuild_vs_write", rebuildRate, b.computeMedian(longRow.name, metricRate))
	return nil
}
