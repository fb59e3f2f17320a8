package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"writ/simulation/testutil/process"
)

// row is one benchmark, printed as one row of the report.
type row struct {
	name string
	// inputSize is the size of each request, to which the cost may be proportional. stateSize is the size of the surrounding
	// state, on which the cost should not depend.
	inputSize, stateSize int
	// callerCount is the number of concurrent callers, by default one. runCount, if set, is the exact number of runs.
	callerCount, runCount int
	// isPrerequisite is true if later rows depend on this one, so that it runs even if it is not selected.
	isPrerequisite bool
	// maxLatency, if set, is the target for the median wall time.
	maxLatency time.Duration
	// run does the work through writ. runDirect, if set, does the same work without writ. n is unique for each run.
	run, runDirect func(n int)
}

func (r row) String() string {
	if size := r.inputSize + r.stateSize; size > 0 {
		return fmt.Sprint(r.name, " ", size)
	}
	return r.name
}

// cost is the median wall time and the mean CPU time of a row's runs.
type cost struct{ wallTime, cpuTime time.Duration }

var lastRunNumber atomic.Int64

func (f *fixture) measureRow(r row) {
	if !f.rowPattern.MatchString(r.String()) {
		if r.isPrerequisite {
			f.repeatRow(r, r.run, f.sumCPUTime)
		}
		return
	}
	m := measurement{scenarioName: f.scenarioName, row: r, viaWrit: f.repeatRow(r, r.run, f.sumCPUTime)}
	if r.runDirect != nil {
		m.direct = f.repeatRow(r, r.runDirect, func() time.Duration { return process.ReadCPUTime(os.Getpid()) })
	}
	f.report.addMeasurement(m)
}

// repeatRow calls fn r.runCount times. If that is zero, it calls fn once to warm up, and then at least three times.
func (f *fixture) repeatRow(r row, fn func(int), readCPUTime func() time.Duration) cost {
	if r.runCount == 0 {
		fn(int(lastRunNumber.Add(1)))
	}
	var (
		mu           sync.Mutex
		wallTimes    []time.Duration
		startedCount atomic.Int64
	)
	initialCPUTime, start := readCPUTime(), time.Now()
	f.runConcurrently(cmp.Or(r.callerCount, 1), func() {
		for f.ctx.Err() == nil && (startedCount.Add(1) <= int64(cmp.Or(r.runCount, 3)) || r.runCount == 0 && time.Since(start) < f.rowDuration) {
			runStart := time.Now()
			fn(int(lastRunNumber.Add(1)))
			mu.Lock()
			wallTimes = append(wallTimes, time.Since(runStart))
			mu.Unlock()
		}
	})
	f.requireNoError(context.Cause(f.ctx))
	slices.Sort(wallTimes)
	return cost{wallTimes[len(wallTimes)/2], (readCPUTime() - initialCPUTime) / time.Duration(len(wallTimes))}
}

// measureIdle reports the server's memory and CPU usage after it has been idle for idleDelay. If hasTarget is true, it flags
// excessive usage.
func (f *fixture) measureIdle(name string, idleDelay time.Duration, hasTarget bool) {
	if !f.rowPattern.MatchString(name) {
		return
	}
	time.Sleep(idleDelay)
	initialCPUTime, start := f.sumCPUTime(), time.Now()
	time.Sleep(3 * time.Second)
	cpuPercent, megabytes := 100*float64(f.sumCPUTime()-initialCPUTime)/float64(time.Since(start)), process.ReadResidentMemory(f.node.PID())>>20
	f.report.addNote(fmt.Sprintf("%s/%s: %d MB, %.2f%% of a core", f.scenarioName, name, megabytes, cpuPercent), hasTarget && (megabytes >= 80 || cpuPercent >= 1))
}

// sumCPUTime returns the total CPU time of all of writ's processes so far.
func (f *fixture) sumCPUTime() time.Duration {
	total := time.Duration(f.exitedCPUTime.Load())
	for _, p := range slices.Concat(f.Nodes, f.NATSServers) {
		if p.IsRunning() {
			total += process.ReadCPUTime(p.PID())
		}
	}
	for _, pid := range f.bridgePIDs {
		total += process.ReadCPUTime(pid)
	}
	return total
}
