package node

import (
	"context"
	"runtime"
	"runtime/debug"
	gometrics "runtime/metrics"
	"time"

	"writ/bus/inflight"
	"writ/events"
)

const (
	// ballastBytes is allocated but never written, so it counts as live heap without using physical memory. Without it, a node's
	// heap is so small that the collector would run twenty times a second under load.
	ballastBytes = 24 << 20
	// A node is busy if it allocates busyAllocationBytes within one memoryPollInterval. It releases memory after idleReleaseDelay
	// without being busy.
	memoryPollInterval  = 5 * time.Second
	busyAllocationBytes = 4 << 20
	idleReleaseDelay    = time.Minute
	// minMemoryLimit is the lowest soft memory limit. With it, a node whose in-flight budget is full stays within 1 GiB.
	minMemoryLimit = 768 << 20
)

// manageMemory holds the ballast, and returns memory to the OS when the node becomes idle. By default, Go would retain twice the
// live heap.
func (n *Node) manageMemory(ctx context.Context) error {
	ballast := make([]byte, ballastBytes)
	defer runtime.KeepAlive(ballast)
	adjustMemoryLimit()
	allocated := []gometrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	for previousBytes, idleTime := uint64(0), time.Duration(0); events.Sleep(ctx, memoryPollInterval); previousBytes = allocated[0].Value.Uint64() {
		adjustMemoryLimit()
		gometrics.Read(allocated)
		if idleTime += memoryPollInterval; allocated[0].Value.Uint64()-previousBytes >= busyAllocationBytes {
			idleTime = 0
		} else if idleTime == idleReleaseDelay {
			n.Vault.ClearCache()
			n.Logs.ClearCache()
			runtime.GC() // A sync.Pool is emptied only by the second collection.
			debug.FreeOSMemory()
		}
	}
	return nil
}

// adjustMemoryLimit sets the soft memory limit, unless GOMEMLIMIT is set, so that garbage cannot double the in-flight budget. The
// limit grows with the live memory beyond that budget, so a node with a large state does not collect continuously.
func adjustMemoryLimit() {
	if inflight.HasMemoryLimit() {
		return
	}
	samples := []gometrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	gometrics.Read(samples)
	liveBytes := int64(samples[0].Value.Uint64() + samples[1].Value.Uint64())
	debug.SetMemoryLimit(max(minMemoryLimit, 2*liveBytes-inflight.DefaultBytes))
}
