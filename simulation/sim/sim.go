// Package sim is a deterministic simulator. It runs the real policy.Core, decision core and projections with a seeded clock,
// network and disk, and checks writ's guarantees against a naive model. The ingress, executors, planners and the tool server are
// simulated. A run uses one goroutine and never reads the real clock, so a seed replays exactly.
package sim

import (
	"container/heap"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"writ/events"
	"writ/events/logentry"
	"writ/events/sealing"
)

// Options selects what a run reports. No option affects the simulated behavior.
type Options struct {
	// OnlyChecker, if set, disables all other checkers.
	OnlyChecker Checker
	// Trace, if set, receives one line for each record and fault.
	Trace io.Writer
	// Coverage, if set, counts the states, reasons, event kinds and faults that occur.
	Coverage map[string]int
	// OnAppend, if set, is called with each entry when it becomes durable.
	OnAppend func(*logentry.Entry)
}

// Violation is the error for a run in which a checker failed.
type Violation struct {
	Seed    uint64
	Checker Checker
	Detail  string
}

func (v *Violation) Error() string {
	return fmt.Sprintf("seed %d breaks %s: %s\nreplay it with: make sim SEED=%d", v.Seed, v.Checker, v.Detail, v.Seed)
}

// Run simulates one seed. If a checker fails, it returns a *Violation.
func Run(seed uint64, opts Options) (err error) {
	sim := newSimulation(seed, opts)
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case *Violation:
			err = cause
		default:
			err = &Violation{seed, Liveness, fmt.Sprintf("panic: %v\n%s", cause, debug.Stack())}
		}
		for _, cleanup := range sim.cleanups {
			err = errors.Join(err, cleanup())
		}
	}()
	sim.startServices()
	sim.runFor(time.Second)
	sim.runFor(sim.scheduleWorkload())
	sim.stopFaultsAndDrain()
	// Check all partitions at the same instant. Later, one of them may be in the middle of a reconciliation attempt that it
	// repeats indefinitely.
	for _, p := range sim.partitions {
		if description := p.describePendingWork(); description != "" {
			p.reportViolation(Liveness, "%s", description)
		}
	}
	for _, p := range sim.partitions {
		p.checkInbox()
		p.checkProjections(p.replayLog())
	}
	return nil
}

// epoch is the simulated time at which every run starts.
const epoch = events.Time(1_800_000_000_000_000)

// simulation is the state of one run.
type simulation struct {
	Options
	seed uint64
	rand *rand.Rand
	// elapsed is the virtual time that orders tasks. clockOffset is the sum of all clock jumps.
	elapsed, clockOffset time.Duration
	taskQueue            taskQueue
	sequence             int

	faults     faultRates
	workload   workload
	vault      *sealing.MemoryVault
	toolServer *toolServer
	partitions []*partition
	holders    []*holder
	cleanups   []func() error
}

func newSimulation(seed uint64, opts Options) *simulation {
	sim := &simulation{Options: opts, seed: seed, rand: rand.New(rand.NewPCG(seed, 0x77726974)), vault: sealing.NewMemoryVault(seed)}
	sim.toolServer = newToolServer(sim)
	return sim
}

// startServices starts the services, and enables fault injection once they have had time to register.
func (sim *simulation) startServices() {
	sim.workload = sim.drawWorkload()
	sim.partitions = append(sim.partitions, newPartition(sim, 0))
	if sim.drawBool(0.15) {
		sim.partitions = append(sim.partitions, newPartition(sim, 1))
	}
	sim.createRootHolders()
	sim.schedule(500*time.Millisecond, func() { sim.faults = sim.drawFaultRates() })
}

// stopFaultsAndDrain disables fault injection, and advances time until no work remains.
func (sim *simulation) stopFaultsAndDrain() {
	sim.tracef("faults stop")
	sim.faults, sim.toolServer.downUntil = faultRates{}, 0
	for _, p := range sim.partitions {
		p.resumeProcesses()
	}
	sim.runFor(4 * time.Second)
	for range 12 {
		if sim.isQuiescent() {
			return
		}
		sim.jumpClocks(11 * time.Minute)
		sim.runFor(5500 * time.Millisecond)
	}
}

func (sim *simulation) isQuiescent() bool {
	for _, p := range sim.partitions {
		if p.describePendingWork() != "" {
			return false
		}
	}
	return true
}

// jumpClocks advances every clock by d at once. All delayed requests reach the tool server first.
func (sim *simulation) jumpClocks(d time.Duration) {
	sim.tracef("all clocks jump by %s", d)
	sim.toolServer.deliverDelayedRequests()
	sim.clockOffset += d
}

func (sim *simulation) now() events.Time { return epoch.Add(sim.elapsed + sim.clockOffset) }

func (sim *simulation) newID(prefix string) string {
	sim.sequence++
	return fmt.Sprintf("%s%06d", prefix, sim.sequence)
}

func (sim *simulation) drawBool(probability float64) bool {
	return probability > 0 && sim.rand.Float64() < probability
}

func (sim *simulation) drawDuration(limit time.Duration) time.Duration {
	return time.Duration(sim.rand.Int64N(int64(limit)))
}

// pickRandom returns a random element of choices, or the zero value if choices is empty.
func pickRandom[T any](sim *simulation, choices ...T) (zero T) {
	if len(choices) == 0 {
		return zero
	}
	return choices[sim.rand.IntN(len(choices))]
}

func (sim *simulation) reportViolation(checker Checker, format string, args ...any) {
	if sim.OnlyChecker == "" || sim.OnlyChecker == checker {
		panic(&Violation{sim.seed, checker, fmt.Sprintf(format, args...)})
	}
}

func (sim *simulation) tracef(format string, args ...any) {
	if sim.Trace != nil {
		fmt.Fprintf(sim.Trace, "%9.3f %s\n", (sim.elapsed + sim.clockOffset).Seconds(), fmt.Sprintf(format, args...))
	}
}

func (sim *simulation) recordCoverage(class, name string) {
	if sim.Coverage != nil && name != "" {
		sim.Coverage[class+" "+name]++
	}
}

type task struct {
	dueAt    time.Duration
	sequence int
	run      func()
}

// taskQueue is a min-heap of scheduled tasks, ordered by due time and then by sequence.
type taskQueue []*task

func (q taskQueue) Len() int      { return len(q) }
func (q taskQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q taskQueue) Less(i, j int) bool {
	return q[i].dueAt < q[j].dueAt || q[i].dueAt == q[j].dueAt && q[i].sequence < q[j].sequence
}
func (q *taskQueue) Push(t any) { *q = append(*q, t.(*task)) }
func (q *taskQueue) Pop() any {
	t := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return t
}

func (sim *simulation) schedule(d time.Duration, run func()) {
	sim.sequence++
	heap.Push(&sim.taskQueue, &task{sim.elapsed + d, sim.sequence, run})
}

func (sim *simulation) runFor(d time.Duration) {
	end := sim.elapsed + d
	for len(sim.taskQueue) > 0 && sim.taskQueue[0].dueAt <= end {
		t := heap.Pop(&sim.taskQueue).(*task)
		sim.elapsed = t.dueAt
		t.run()
	}
	sim.elapsed = end
}
