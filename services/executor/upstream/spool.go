package upstream

import (
	"context"

	"writ/bus/inflight"
	"writ/events/mcpwire"
)

// ResultLoader reserves memory for the large responses to one request.
type ResultLoader interface {
	// LoadResult waits for memory, and returns the content of spool.
	LoadResult(spool *inflight.Spool) ([]byte, error)
	// ReleaseResult releases the memory of the last response before the request's next exchange.
	ReleaseResult()
}

func (r *Request) releaseResult() {
	if r.Loader != nil {
		r.Loader.ReleaseResult()
	}
}

// frameSpooler creates a spool for each large frame of one mcpwire.Reader. A nil frameSpooler spools nothing.
type frameSpooler struct {
	budget  *inflight.Budget
	ctx     context.Context
	owner   inflight.Owner
	maxSize func() int
	current *inflight.Spool
}

func (s *frameSpooler) attachReader(reader *mcpwire.Reader) {
	if s.budget != nil {
		reader.Overflow, reader.OverflowSize, s.maxSize = s, inflight.MaxUnreservedBytes, reader.Limit
	}
}

func (s *frameSpooler) Write(b []byte) (int, error) {
	if s.current == nil {
		s.current = s.budget.NewResultSpool(s.ctx, s.owner, s.maxSize())
	}
	return s.current.Write(b)
}

// discardSpool drops the spooled part of the current frame.
func (s *frameSpooler) discardSpool() {
	if s != nil {
		s.current.Close()
		s.current = nil
	}
}

// detachSpool returns frame, the frame just read, together with its spool.
func (s *frameSpooler) detachSpool(frame mcpwire.Frame) spooledFrame {
	spooled := spooledFrame{Frame: frame}
	if frame.Overflowed {
		spooled.spool, s.current = s.current, nil
	}
	s.discardSpool()
	return spooled
}

// spooledFrame is a frame and, if it overflowed, the spool that holds its text.
type spooledFrame struct {
	mcpwire.Frame
	spool *inflight.Spool
}

// loadFrame returns the whole frame and closes its spool. recipient is the exchange that the frame responds to, or nil. On error
// it returns the frame's outline with TooLarge set, which still determines the outcome.
func (f spooledFrame) loadFrame(recipient *exchange) (mcpwire.Frame, error) {
	if f.spool == nil {
		return f.Frame, nil
	}
	defer f.spool.Close()
	read := (*inflight.Spool).ReadAll
	if recipient != nil && recipient.request.Loader != nil {
		read = recipient.request.Loader.LoadResult
	}
	text, err := read(f.spool)
	if err != nil {
		return mcpwire.Frame{Text: f.Text, TooLarge: true}, err
	}
	return mcpwire.Frame{Text: text}, nil
}

const spoolErrorDetail = "the executor could not read the result back from its spool"

// describeLoadError corrects the detail of a response that is too large only because its frame could not be loaded.
func describeLoadError(r Response, err error) Response {
	if err != nil && r.Outcome == TooLarge {
		r.Detail = spoolErrorDetail
	}
	return r
}
