package sim

import (
	"time"

	"writ/bus/transport"
	"writ/events"
	"writ/events/codec"
	"writ/services/policy"
	"writ/simulation/testutil"
)

// process is a simulated process. It has its own clock, and can be paused or killed.
type process struct {
	*partition
	name string
	// incarnation is incremented at each restart. Tasks scheduled in an earlier incarnation never run.
	incarnation int
	pausedUntil time.Duration
	clockSkew   time.Duration
	// lastSeenSeq is the newest log sequence that the process has seen. A leader that is behind it steps down.
	lastSeenSeq uint64
}

func (p *process) readClock() events.Time { return p.now().Add(p.clockSkew) }

func (p *process) isSuspended() bool { return p.elapsed < p.pausedUntil }

// runAfter runs f after d, or when a pause ends if that is later. If the process restarts first, f never runs.
func (p *process) runAfter(d time.Duration, f func()) {
	incarnation := p.incarnation
	p.schedule(d, func() {
		switch {
		case p.incarnation != incarnation:
		case p.isSuspended():
			p.runAfter(min(p.pausedUntil-p.elapsed, time.Second), f)
		default:
			f()
		}
	})
}

func (p *process) runPeriodically(interval time.Duration, f func()) {
	var tick func()
	tick = func() {
		p.runAfter(interval, tick)
		f()
	}
	p.runAfter(p.drawDuration(interval), tick)
}

// drawLatency returns a random delay for one message, so messages can be reordered.
func (sim *simulation) drawLatency() time.Duration {
	if sim.drawBool(sim.faults.messageDelay) {
		sim.recordCoverage("fault", "late message")
		return sim.drawDuration(4 * time.Second)
	}
	return 100*time.Microsecond + sim.drawDuration(3*time.Millisecond)
}

// receiveMessage delivers a message to p by calling deliver once, twice or never.
func (p *process) receiveMessage(deliver func()) {
	if p.drawBool(p.faults.messageLoss) {
		p.recordCoverage("fault", "lost message")
		return
	}
	p.runAfter(p.drawLatency(), deliver)
	if p.drawBool(p.faults.messageDuplication) {
		p.recordCoverage("fault", "duplicated message")
		p.runAfter(p.drawDuration(6*time.Second), deliver)
	}
}

// pendingCommand is a command that is resent until it gets a response.
type pendingCommand struct {
	sender      *process
	incarnation int
	cmd         *events.Command
	body        []byte
	onResponse  func(*events.Response)
	hasResponse bool
}

// sendCommand sends cmd to the current leader. If onResponse is not nil, it is called with the first response.
func (p *process) sendCommand(cmd *events.Command, onResponse func(*events.Response)) {
	command := &pendingCommand{sender: p, incarnation: p.incarnation, cmd: cmd, body: codec.Encode(cmd), onResponse: onResponse}
	replyAddress := policy.Address{Inbox: p.name, RequestID: uint64(len(p.sentCommands))}
	p.sentCommands = append(p.sentCommands, command)
	var send func()
	send = func() {
		if command.hasResponse {
			return
		}
		for _, n := range p.nodes {
			if lastSeenSeq := p.lastSeenSeq; n.isListening {
				n.receiveMessage(func() { n.handleCommand(command.body, replyAddress, lastSeenSeq) })
			}
		}
		p.runAfter(transport.LongPollTimeout+time.Second, send)
	}
	send()
}

// sendReply delivers r from a leader whose log ends at seq.
func (p *partition) sendReply(r policy.Reply, seq uint64) {
	command, response := p.sentCommands[r.Address.RequestID], testutil.Must(codec.Decode[events.Response](r.Body))
	p.checkResponse(command.cmd, response, r.Body)
	if command.hasResponse || command.incarnation != command.sender.incarnation {
		return
	}
	command.sender.receiveMessage(func() {
		if command.hasResponse {
			return
		}
		command.hasResponse, command.sender.lastSeenSeq = true, max(command.sender.lastSeenSeq, seq)
		if response.ConfirmDelivery && p.drawBool(0.7) { // Otherwise the caller has disconnected.
			p.opsByID[response.Op.ID].wasOutcomeReceived = true
			command.sender.sendCommand(&events.Command{DeliveredOpID: response.Op.ID}, nil)
		}
		if command.onResponse != nil {
			command.onResponse(response)
		}
	})
}
