package sim

import (
	"fmt"
	"strings"
	"time"

	"writ/events"
	"writ/events/codec"
	"writ/events/logentry"
	"writ/services/decide/catalog"
	"writ/simulation/testutil"
)

var macKey = []byte("the simulator's key, of no value")

// partition is one log, the services that use it, and the model of its expected state.
type partition struct {
	*simulation
	*model
	index int
	// entries is the durable log, and records holds its decoded records.
	entries [][]byte
	records [][]*events.Record
	head    logentry.Head
	// forksBySeq holds valid entries that lost an append race.
	forksBySeq map[uint64][]byte

	nodes        []*node
	workers      []*worker
	ingress      *process
	sentCommands []*pendingCommand
	// ingressCatalog is nil until the ingress loads the catalog, and again when it finds the catalog stale.
	ingressCatalog *catalog.Catalog
}

func newPartition(sim *simulation, index int) *partition {
	p := &partition{simulation: sim, model: newModel(), index: index, forksBySeq: map[uint64][]byte{}}
	p.ingress = p.newProcess("ingress")
	p.nodes = []*node{newNode(p, "policy-a"), newNode(p, "policy-b")}
	p.nodes[0].campaign()
	sim.schedule(50*time.Millisecond, func() {
		p.sendConfiguration(configuration{variant: pickRandom(sim, variantDefault, variantDefault, variantDefault, variantStrict)})
		p.workers = []*worker{newWorker(p, "executor-a"), newWorker(p, "executor-b"), newWorker(p, "planner-a"), newWorker(p, "planner-b")}
	})
	if sim.hasQuotas() { // The first configuration has none, because it may precede the switch to format 2.
		sim.schedule(500*time.Millisecond, func() { p.sendConfiguration(p.configuration) })
	}
	p.ingress.runPeriodically(time.Second, p.electLeader)
	return p
}

func (p *partition) newProcess(name string) *process { return &process{partition: p, name: name} }

// electLeader makes a standby campaign if there is no running leader.
func (p *partition) electLeader() {
	var standbys []*node
	for _, n := range p.nodes {
		if n.isSuspended() {
			continue
		}
		if n.core != nil {
			return
		}
		standbys = append(standbys, n)
	}
	if n := pickRandom(p.simulation, standbys...); n != nil {
		n.campaign()
	}
}

// resumeProcesses ends all pauses and drains.
func (p *partition) resumeProcesses() {
	for _, n := range p.nodes {
		n.pausedUntil = 0
	}
	for _, worker := range p.workers {
		worker.pausedUntil, worker.isDraining = 0, false
	}
}

// appendEntry is the conditional append: it stores raw as entry seq only if the log ends at seq-1.
func (p *partition) appendEntry(seq uint64, raw []byte) {
	if seq != p.head.Seq+1 {
		if string(p.entries[seq-1]) != string(raw) {
			p.forksBySeq[seq] = raw
			p.recordCoverage("fault", "append conflict")
		}
		return
	}
	entry := testutil.Must(logentry.Open(macKey, raw))
	if entry.PrevHash != p.head.Hash {
		p.reportViolation(TamperDetection, "a leader appended entry %d, whose previous hash does not match the log's head", seq)
	}
	p.checkNoSecret("an entry", raw)
	if p.OnAppend != nil {
		p.OnAppend(entry)
	}
	p.entries, p.head, p.records = append(p.entries, raw), entry.Head, append(p.records, nil)
	for i, frame := range entry.Frames {
		ref, record := events.NewRef(seq, i), testutil.Must(codec.Decode[events.Record](frame.Data))
		p.records[seq-1] = append(p.records[seq-1], record)
		if p.Trace != nil {
			p.tracef("%d:%s %s", p.index, ref, p.formatRecord(record))
		}
		p.observeRecord(ref, record)
		for _, worker := range p.workers {
			worker.acceptWork(ref, frame.WorkerIDs, record)
		}
	}
}

// readEntries calls apply for each entry of log after head, verifying each as the services do.
func (p *partition) readEntries(log [][]byte, head logentry.Head, apply func(*logentry.Entry) error) error {
	for _, raw := range log[head.Seq:] {
		entry, err := logentry.Open(macKey, raw)
		if err != nil {
			return err
		}
		if err := entry.CheckFollows(p.index, head); err != nil {
			return err
		}
		if err := apply(entry); err != nil {
			return err
		}
		head = entry.Head
	}
	return nil
}

func (p *partition) readRecord(ref events.Ref) (*events.Record, error) {
	if seq := ref.Seq(); seq == 0 || seq > p.head.Seq {
		return nil, fmt.Errorf("record %s is not in the log: the sequence number is %d, expected 1 to %d", ref, seq, p.head.Seq)
	}
	if recordCount := len(p.records[ref.Seq()-1]); ref.Index() >= recordCount {
		return nil, fmt.Errorf("record %s is not in the log: the index is %d, and the entry has %d records", ref, ref.Index(), recordCount)
	}
	return p.records[ref.Seq()-1][ref.Index()], nil
}

// formatRecord returns the trace line for r.
func (p *partition) formatRecord(r *events.Record) string {
	c := &r.Command
	fields := []string{fmt.Sprintf("at %.3f", r.Time.Sub(epoch).Seconds()), c.ID}
	if c.Principal != nil {
		fields = append(fields, fmt.Sprintf("%s/%s/%s(%s)", c.Principal.Tenant, c.Principal.Subject, c.Principal.Actor, c.Principal.GrantID))
	}
	switch {
	case c.Call != nil:
		fields = append(fields, p.requestsByID[c.ID].String())
	case c.Action != nil:
		fields = append(fields, string(c.Action.Verb), c.Action.Target)
	case c.Report != nil:
		fields = append(fields, fmt.Sprintf("report %s outcome %d", c.Report.WorkID, c.Report.Outcome))
	}
	for _, e := range r.Events {
		fields = append(fields, "|", string(e.Kind), e.OpID, string(e.State), string(e.Reason), e.KindSpecificID, e.Queue)
		if e.Work != nil {
			fields = append(fields, fmt.Sprintf("job %d to %s", e.Work.Job, e.Work.WorkerID))
		}
	}
	return strings.Join(strings.Fields(strings.Join(fields, " ")), " ")
}
