package upstream

import (
	"bufio"
	"context"
	"sync/atomic"

	"writ/events/mcpwire"
)

// stdioLink is the link to a child process over its stdin and stdout.
type stdioLink struct {
	multiplexer
	child    *childProcess
	queue    chan outgoingMessage
	readDone chan struct{} // closed once every line that the child wrote has been handled
	// isStdinClosed is set after a failed write: the child has exited or is being stopped.
	isStdinClosed atomic.Bool
}

type outgoingMessage struct {
	message mcpwire.Message
	x       *exchange // if set, the request of x is sent instead of message
}

func (o outgoingMessage) encodeMessage() []byte {
	if o.x != nil {
		return o.x.encodeRequest()
	}
	return o.message.Append(nil)
}

func newStdioLink(c *childProcess, handleMessage func(mcpwire.Message, *exchange), spooler frameSpooler) *stdioLink {
	return &stdioLink{child: c, handleMessage: handleMessage, spooler: spooler, queue: make(chan outgoingMessage, 1024), readDone: make(chan struct{})}
}

func (l *stdioLink) roundTrip(ctx context.Context, x *exchange) Response {
	return x.loadResponse(l.waitForResponse(ctx, x))
}

func (l *stdioLink) waitForResponse(ctx context.Context, x *exchange) Response {
	l.addPending(x)
	defer l.removePending(x.id)

	queue := l.queue
	for {
		select {
		case queue <- outgoingMessage{x: x}:
			queue = nil
		case r := <-x.responses:
			return r
		case <-l.readDone:
			return l.cancelExchange(x, "the server's process exited")
		case <-ctx.Done():
			return l.cancelExchange(x, DescribeContextError(ctx))
		}
	}
}

func (l *stdioLink) cancelExchange(x *exchange, reason string) Response {
	if x.isClaimed.CompareAndSwap(false, true) {
		return Response{Outcome: NotSent, Detail: reason}
	}
	l.removePending(x.id) // After this no spool is delivered, so none is left open.
	select {
	case r := <-x.responses:
		return r
	default:
	}
	if m, ok := x.buildCancellation(); ok {
		l.postMessage(x.ctx, m)
	}
	return Response{Detail: reason}
}

func (l *stdioLink) postMessage(_ context.Context, m mcpwire.Message) {
	select {
	case l.queue <- outgoingMessage{message: m}:
	default: // the child has stopped reading
	}
}

// writeLoop runs on its own goroutine, so that a child that stops reading blocks no caller.
func (l *stdioLink) writeLoop() {
	for {
		select {
		case <-l.readDone:
			return
		case out := <-l.queue:
			if out.x != nil && !out.x.isClaimed.CompareAndSwap(false, true) {
				continue
			}
			n, err := l.child.stdin.Write(append(out.encodeMessage(), '\n'))
			if err == nil {
				continue
			}
			if l.isStdinClosed.Store(true); n == 0 && out.x != nil && l.removePending(out.x.id) != nil {
				out.x.responses <- Response{Outcome: NotSent, Detail: "the server's process exited"}
			}
			l.child.stopProcess()
			return
		}
	}
}

func (l *stdioLink) readLoop() {
	defer close(l.readDone)
	reader := l.newReader(bufio.NewReaderSize(l.child.stdout, 64<<10))
	defer l.spooler.discardSpool()
	for {
		frame, err := reader.ReadLine()
		if err != nil {
			_ = l.child.stdout.Close()
			l.child.stopProcess()
			return
		}
		_, _ = l.child.outputTail.Write(l.routeFrame(frame, true)) // a banner or other non-protocol output
	}
}

func (l *stdioLink) setRevision(string) {}

func (l *stdioLink) checkHealth() error {
	if l.isStdinClosed.Load() {
		l.child.stopProcess() // the output tail is complete only after the process exits
	}
	select {
	case <-l.child.exited:
		return l.child.buildExitError()
	default:
		return nil
	}
}

func (l *stdioLink) close() { l.child.stopProcess() }
