package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// system is a system under test.
type system struct {
	// call executes one effect and checks its response.
	call func(ctx context.Context, key string, args []byte) error
	// countEffects returns the effects that were actually executed.
	countEffects func(context.Context) (effectCounts, error)
	// waitForBackgroundWork, if set, waits for work that the system does after responding. That time is included in the
	// measurement.
	waitForBackgroundWork func(context.Context) error
	// listPIDs returns the server's processes. measureDiskUsage, if set, returns its size on disk in bytes.
	listPIDs         func() []int
	measureDiskUsage func(context.Context) (int64, error)
	// startProfiles, if set, starts to profile the server, and returns a function that waits for the profiles.
	startProfiles func(path string, duration time.Duration) func()

	sentCount atomic.Int64
}

// buildArguments returns about 200 bytes of arguments. The first member is the effect's number n.
func buildArguments(n int64, key string) []byte {
	args := strconv.AppendInt(append(make([]byte, 0, 224), `{"n":`...), n, 10)
	args = append(append(append(args, `,"reference":"`...), key...), `","amount":`...)
	args = strconv.AppendInt(args, 1+n%50, 10)
	return append(args, `.25,"currency":"EUR","account":"acct_4f1c9e27b8d3","note":"Refund for a damaged parcel, as agreed with the customer by mail."}`...)
}

// measureLoad runs callerCount closed-loop callers for duration or, if maxCalls is not zero, until the system has received
// maxCalls calls in total. It checks that each effect ran exactly once.
func (s *system) measureLoad(ctx context.Context, callerCount int, duration time.Duration, maxCalls int) (m measurement, err error) {
	latencies := make([][]time.Duration, callerCount)
	group, groupCtx := errgroup.WithContext(ctx)
	cpuTime, start := readMachineCPUTime(), time.Now()
	for i := range callerCount {
		group.Go(func() error {
			for callStart := time.Now(); callStart.Sub(start) < duration && (maxCalls == 0 || s.sentCount.Load() < int64(maxCalls)); {
				key := rand.Text()
				if err := s.call(groupCtx, key, buildArguments(s.sentCount.Add(1), key)); err != nil {
					return err
				}
				now := time.Now()
				latencies[i], callStart = append(latencies[i], now.Sub(callStart)), now
			}
			return nil
		})
	}
	if err = group.Wait(); err == nil && s.waitForBackgroundWork != nil {
		err = s.waitForBackgroundWork(ctx)
	}
	if err != nil {
		return m, err
	}
	elapsed, cpuTime := time.Since(start), readMachineCPUTime()-cpuTime

	sortedLatencies := slices.Sorted(slices.Values(slices.Concat(latencies...)))
	n := float64(len(sortedLatencies))
	m[metricRate], m[metricCPU] = n/elapsed.Seconds(), float64(cpuTime.Microseconds())/n
	m[metricP50], m[metricP99] = sortedLatencies[len(sortedLatencies)/2].Seconds()*1000, sortedLatencies[len(sortedLatencies)*99/100].Seconds()*1000
	m[metricMemory] = float64(sumResidentMemory(s.listPIDs())) / (1 << 20)
	if s.measureDiskUsage != nil {
		size, err := s.measureDiskUsage(ctx)
		if err != nil {
			return m, err
		}
		m[metricDiskUsage] = float64(size) / float64(s.sentCount.Load())
	}
	got, err := s.countEffects(ctx)
	if want := (effectCounts{DistinctCount: s.sentCount.Load()}); err == nil && got != want {
		err = fmt.Errorf("sent %d effects, but %d distinct ones ran, with %d duplicates", want.DistinctCount, got.DistinctCount, got.DuplicateCount)
	}
	return m, err
}
