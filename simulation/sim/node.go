package sim

import (
	"encoding/binary"
	"errors"
	"log/slog"
	"maps"
	"os"
	"time"

	"writ/events"
	"writ/events/codec"
	"writ/events/logentry"
	"writ/projections"
	"writ/projections/pebblestore"
	"writ/services/policy"
	"writ/simulation/testutil"
)

const (
	// tickInterval is longer than the policy service's. This makes a seed cheaper to run, and deadlines fire later.
	tickInterval = 5 * policy.TickInterval
	// One in pebbleSeedInterval seeds stores its projections in real Pebble.
	pebbleSeedInterval = 500
)

// node is an instance of the policy service: the real Core inside a simulated event loop.
type node struct {
	*process
	disk disk
	// core is nil on a standby.
	core  *policy.Core
	state *projections.State
	// appliedHead is the last entry that is both durable and applied to state. lastSentSeq is the last sequence that the node
	// tried to append.
	appliedHead              logentry.Head
	lastSentSeq              uint64
	isListening, isAppending bool
}

func newNode(p *partition, name string) *node {
	n := &node{process: p.newProcess(name), disk: &memoryDisk{MemoryStore: projections.MemoryStore{}}}
	if p.seed%pebbleSeedInterval == 0 {
		d := &pebbleDisk{dir: testutil.Must(os.MkdirTemp("", "writ-sim"))}
		n.disk, p.cleanups = d.open(), append(p.cleanups, d.remove)
		p.recordCoverage("store", "pebble")
	}
	return n
}

// catchUp loads the projection, and applies the rest of the log.
func (n *node) catchUp() {
	n.state = testutil.Must(projections.Open(n.disk))
	n.appliedHead = n.state.Head()
	err := n.readEntries(n.entries, n.appliedHead, func(e *logentry.Entry) error {
		n.appliedHead = e.Head
		if err := n.state.ApplyEntry(e); err != nil || e.Head.Seq%16 != 0 {
			return err
		}
		return n.state.Save(n.appliedHead)
	})
	if err = errors.Join(err, n.state.Save(n.appliedHead)); err != nil {
		n.reportViolation(StateMatchesLog, "%s failed to apply the log: %v", n.name, err)
	}
}

func (n *node) campaign() {
	n.tracef("%s campaigns", n.name)
	n.catchUp()
	n.core = policy.NewCore(n.state, n.appliedHead.Seq, n.vault, func(ref events.Ref) (*events.Record, error) {
		if n.drawBool(n.faults.readFailure) {
			n.recordCoverage("fault", "unreadable record")
			return nil, errReadTimeout
		}
		return n.readRecord(ref)
	})
	n.core.OnError = func(err error) {
		if !errors.Is(err, errReadTimeout) {
			n.reportViolation(Liveness, "%s failed to decide: %v", n.name, err)
		}
	}
	n.core.HandleCommand(n.readClock(), &events.Command{System: &events.System{LeaderID: n.name}}, policy.Address{})
	n.runPeriodically(tickInterval, func() {
		n.core.Tick(n.readClock())
		n.appendNextBatch()
	})
	n.appendNextBatch()
}

var errReadTimeout = errors.New("log read timed out")

// stepDown ends the node's leadership and discards all decisions that are not yet durable.
func (n *node) stepDown() {
	n.incarnation++
	n.core, n.state, n.lastSentSeq, n.isListening, n.isAppending = nil, nil, 0, false, false
}

func (n *node) handleCommand(body []byte, replyAddress policy.Address, senderSeq uint64) {
	if senderSeq > n.lastSentSeq {
		n.stepDown()
		return
	}
	n.core.HandleCommand(n.readClock(), testutil.Must(codec.Decode[events.Command](body)), replyAddress)
	n.appendNextBatch()
}

// appendNextBatch appends the next batch unless an append is in flight.
func (n *node) appendNextBatch() {
	if n.isAppending {
		return
	}
	batch := n.core.TakeBatch(n.readClock())
	if batch == nil {
		return
	}
	if len(batch.Frames) == 0 {
		n.completeBatch(batch)
		return
	}
	var commitID logentry.CommitID
	binary.BigEndian.PutUint64(commitID[:], n.rand.Uint64())
	raw, head, err := logentry.Encode(macKey, n.index, n.appliedHead, commitID, batch.Frames)
	n.isAppending, n.lastSentSeq = true, testutil.Must(head, err).Seq
	n.attemptAppend(batch, raw, head)
}

// attemptAppend sends an entry, and resends the same bytes until the log has some entry at that sequence.
func (n *node) attemptAppend(batch *policy.Batch, raw []byte, head logentry.Head) {
	latency := n.drawLatency()
	if !n.drawBool(n.faults.appendFailure) {
		n.schedule(latency, func() { n.appendEntry(head.Seq, raw) }) // The entry is stored even if its writer has crashed.
	}
	ackDelay := latency + n.drawDuration(n.workload.maxFsyncDelay)
	if n.drawBool(n.faults.appendFailure) {
		n.recordCoverage("fault", "ambiguous append")
		ackDelay = n.drawDuration(time.Second)
	}
	n.runAfter(ackDelay, func() {
		switch {
		case n.drawBool(n.faults.appendFailure / 8):
			n.recordCoverage("fault", "failed append")
			n.stepDown()
		case n.head.Seq < head.Seq:
			n.attemptAppend(batch, raw, head)
		case string(n.entries[head.Seq-1]) != string(raw):
			n.stepDown()
		default:
			n.appliedHead, n.isAppending, n.isListening = head, false, true
			n.completeBatch(batch)
		}
	})
}

func (n *node) completeBatch(batch *policy.Batch) {
	for _, r := range batch.Replies {
		n.sendReply(r, n.appliedHead.Seq)
	}
	if head := n.appliedHead; batch.Snapshot != nil {
		n.runAfter(n.drawLatency(), func() {
			testutil.Must(0, batch.Snapshot.Write(head))
			n.core.MarkSaved()
		})
	}
	n.appendNextBatch()
}

// disk is a projection store that can simulate data loss.
type disk interface {
	projections.Store
	// crash simulates a crash. If loseWrites is true, the writes since the previous crash may be lost.
	crash(loseWrites bool)
	wipe()
}

type memoryDisk struct {
	projections.MemoryStore
	flushed projections.MemoryStore
}

func (d *memoryDisk) crash(loseWrites bool) {
	if loseWrites {
		clear(d.MemoryStore)
		maps.Copy(d.MemoryStore, d.flushed)
	}
	d.flushed = maps.Clone(d.MemoryStore)
}

func (d *memoryDisk) wipe() { d.MemoryStore, d.flushed = projections.MemoryStore{}, nil }

type pebbleDisk struct {
	*pebblestore.Store
	dir string
}

func (d *pebbleDisk) open() *pebbleDisk {
	d.Store = testutil.Must(pebblestore.Open(d.dir, slog.New(slog.DiscardHandler)))
	return d
}

func (d *pebbleDisk) remove() error { return errors.Join(d.Close(), os.RemoveAll(d.dir)) }

func (d *pebbleDisk) crash(bool) { testutil.Must(d, d.Close()).open() }

func (d *pebbleDisk) wipe() { testutil.Must(d, d.remove()).open() }
