package sim

import (
	"bytes"
	"slices"
	"time"

	"writ/events/logentry"
	"writ/simulation/testutil"
)

// faultRates holds the probability of each kind of fault. Each seed enables only some kinds, so that no fault always masks
// another.
type faultRates struct {
	messageLoss, messageDelay, messageDuplication float64
	appendFailure, readFailure                    float64
	// toolFailure applies to each call to the tool server, and processFault to each workload step.
	toolFailure, processFault float64
}

func (sim *simulation) drawFaultRates() faultRates {
	drawRate := func(maxRate float64) float64 { return pickRandom(sim, 0, maxRate*sim.rand.Float64()) }
	return faultRates{
		messageLoss: drawRate(0.1), messageDelay: drawRate(0.05), messageDuplication: drawRate(0.3), appendFailure: drawRate(0.1), readFailure: drawRate(0.2),
		toolFailure: pickRandom(sim, 0.05, 0.3, 0.6), processFault: pickRandom(sim, 0, 0.1, 0.25),
	}
}

// processFaults are the faults that can be injected into a process or the log.
var processFaults = []struct {
	name   string
	inject func(*partition, *node, *worker)
}{
	{"crash", func(p *partition, n *node, _ *worker) { n.stepDown(); n.disk.crash(p.drawBool(0.5)) }},
	{"deleted projection", func(_ *partition, n *node, _ *worker) { n.stepDown(); n.disk.wipe() }},
	{"paused leader", func(p *partition, n *node, _ *worker) { n.pausedUntil = p.elapsed + p.drawDuration(5*time.Second) }},
	{"second leader", func(_ *partition, n *node, _ *worker) {
		if n.core == nil && !n.isSuspended() {
			n.campaign()
		}
	}},
	{"leader's clock", func(p *partition, n *node, _ *worker) { n.clockSkew = p.drawDuration(30*time.Second) - 15*time.Second }},
	{"worker's clock", func(p *partition, _ *node, worker *worker) {
		worker.clockSkew = p.drawDuration(12*time.Second) - 6*time.Second
	}},
	{"killed worker", func(_ *partition, _ *node, worker *worker) { worker.restart() }},
	{"paused worker", func(p *partition, _ *node, worker *worker) {
		worker.pausedUntil = p.elapsed + p.drawDuration(16*time.Second)
	}},
	{"draining worker", func(_ *partition, _ *node, worker *worker) { worker.isDraining = !worker.isDraining }},
	{"sleep", func(p *partition, _ *node, _ *worker) {
		p.jumpClocks(pickRandom(p.simulation, 20*time.Second, 3*time.Minute))
	}},
	{"clocks ahead and back", func(p *partition, _ *node, _ *worker) { p.jumpAndCorrectClocks() }},
	{"tampering", func(p *partition, _ *node, _ *worker) { p.checkTamperDetection() }},
}

func (p *partition) injectProcessFault() {
	fault, n, worker := pickRandom(p.simulation, processFaults...), pickRandom(p.simulation, p.nodes...), pickRandom(p.simulation, p.workers...)
	p.tracef("fault: %s (%s or %s)", fault.name, n.name, worker.name)
	p.recordCoverage("fault", fault.name)
	fault.inject(p, n, worker)
}

// checkTamperDetection gives a reader an altered copy of the log, and checks that the reader stops with an error.
func (p *partition) checkTamperDetection() {
	if len(p.entries) < 3 {
		return
	}
	log := slices.Clone(p.entries)
	i := p.rand.IntN(len(log) - 1)
	alteration := pickRandom(p.simulation, "flipped", "removed", "swapped", "forged", "moved", "forked", "forked")
	// A reader may apply the entries before the altered one. A forked entry is valid in itself, so it is detected at the next
	// entry.
	validCount := uint64(i)
	entry := testutil.Must(logentry.Open(macKey, log[i]))
	previousHead := logentry.Head{Seq: entry.Head.Seq - 1, Hash: entry.PrevHash}
	encodeEntry := func(key []byte, partition int) []byte {
		raw, _, err := logentry.Encode(key, partition, previousHead, logentry.CommitID{}, entry.Frames)
		return testutil.Must(raw, err)
	}
	switch alteration {
	case "flipped":
		log[i] = bytes.Clone(log[i])
		log[i][p.rand.IntN(len(log[i]))] ^= 1 << p.rand.IntN(8)
	case "removed":
		log = slices.Delete(log, i, i+1)
	case "swapped":
		log[i], log[i+1] = log[i+1], log[i]
	case "forged":
		log[i] = encodeEntry([]byte("an incorrect key"), p.index)
	case "moved":
		log[i] = encodeEntry(macKey, p.index+1)
	case "forked":
		if log[i] = p.forksBySeq[entry.Head.Seq]; log[i] == nil {
			log[i] = encodeEntry(macKey, p.index)
		}
		validCount++
	}
	appliedCount := uint64(0)
	if err := p.readEntries(log, logentry.Head{}, func(*logentry.Entry) error { appliedCount++; return nil }); err == nil || appliedCount > validCount {
		p.reportViolation(TamperDetection, "entry %d was %s, but a reader applied %d entries and returned error %v", i+1, alteration, appliedCount, err)
	}
}
