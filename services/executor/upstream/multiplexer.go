package upstream

import (
	"bufio"
	"math"
	"strconv"
	"strings"
	"sync"

	"writ/events/mcpwire"
)

// multiplexer routes the messages of one stream to the exchanges that share it. The stream is a child's stdout, or a legacy HTTP
// session's GET.
type multiplexer struct {
	// handleMessage receives each request and notification, with the exchange that it belongs to or nil.
	handleMessage func(mcpwire.Message, *exchange)
	// spooler is used only by the goroutine that reads the stream.
	spooler frameSpooler

	mu             sync.Mutex
	pendingByID    map[int64]*exchange
	maxResultBytes int // the largest result size that any exchange has allowed
}

// minStreamMessageBytes is the size limit of a message on a stream whose exchanges allow less.
const minStreamMessageBytes = 1 << 20

func (mx *multiplexer) addPending(x *exchange) {
	x.responses = make(chan Response, 1)
	mx.mu.Lock()
	defer mx.mu.Unlock()
	if mx.pendingByID == nil {
		mx.pendingByID = map[int64]*exchange{}
	}
	mx.pendingByID[x.id] = x
	mx.maxResultBytes = max(mx.maxResultBytes, x.maxResultBytes())
}

func (mx *multiplexer) removePending(id int64) *exchange {
	mx.mu.Lock()
	defer mx.mu.Unlock()
	x := mx.pendingByID[id]
	delete(mx.pendingByID, id)
	return x
}

// newReader returns a reader of the stream that spools large messages. The caller must call mx.spooler.discardSpool after the last
// read.
func (mx *multiplexer) newReader(input *bufio.Reader) *mcpwire.Reader {
	reader := &mcpwire.Reader{Input: input, Limit: func() int {
		mx.mu.Lock()
		defer mx.mu.Unlock()
		return max(mx.maxResultBytes, minStreamMessageBytes) + maxEnvelopeBytes
	}}
	mx.spooler.attachReader(reader)
	return reader
}

// routeFrame passes frame, the frame just read, to its exchange or to handleMessage. If frame is not a JSON-RPC message, it returns
// its text. Log messages belong to a call only if attributesLogs is set.
func (mx *multiplexer) routeFrame(frame mcpwire.Frame, attributesLogs bool) (otherText []byte) {
	spooled := mx.spooler.detachSpool(frame)
	if frame.Overflowed && mx.deliverSpooled(spooled) {
		return nil
	}
	frame, _ = spooled.loadFrame(nil) // On error, frame.TooLarge is set.
	switch m := mcpwire.Split(frame.Text).ToMessage(); {
	case m.IsResponse():
		if x := mx.removePending(parseRequestID(m.ID)); x != nil {
			x.responses <- x.classifyMessage(m, frame.TooLarge)
		}
	case m.Method == "":
		return frame.Text
	case frame.TooLarge:
	case m.Method == mcpwire.Log && !attributesLogs:
		mx.handleMessage(m, nil)
	default:
		mx.handleMessage(m, mx.findExchange(m))
	}
	return nil
}

// loadResponse returns r, the response that a multiplexer delivered to x, with its spooled frame loaded.
func (x *exchange) loadResponse(r Response) Response {
	if r.spooledResponse == nil {
		return r
	}
	frame, err := r.spooledResponse.loadFrame(x)
	if m := mcpwire.Split(frame.Text).ToMessage(); m.IsResponse() {
		return describeLoadError(x.classifyMessage(m, frame.TooLarge), err)
	}
	return Response{Detail: "the server's response is not valid JSON"}
}

// parseRequestID parses a request ID that writ assigned, which a server may echo as 3, 3.0 or "3". It returns 0, which is never
// assigned, for any other id.
func parseRequestID(id []byte) int64 {
	n, err := strconv.ParseFloat(strings.Trim(string(id), `"`), 64)
	if err != nil || n != math.Trunc(n) || n < 0 || n > 1<<53 {
		return 0
	}
	return int64(n)
}

// deliverSpooled passes a spooled response to its exchange, and reports whether one was waiting. The exchange waits for memory on
// its own goroutine, so later responses are not delayed.
func (mx *multiplexer) deliverSpooled(frame spooledFrame) bool {
	m := mcpwire.Split(frame.Text).ToMessage()
	mx.mu.Lock()
	defer mx.mu.Unlock()
	x := mx.pendingByID[parseRequestID(m.ID)]
	if x == nil || !m.IsResponse() || !x.isClaimed.Load() {
		return false
	}
	delete(mx.pendingByID, x.id)
	x.responses <- Response{spooledResponse: &frame}
	return true
}

// findExchange returns the exchange that m belongs to, or nil. Log messages and input requests identify no request.
// They are attributed to the newest call, or to none while calls of different scopes are in flight.
func (mx *multiplexer) findExchange(m mcpwire.Message) *exchange {
	params := mcpwire.Split(m.Params)
	mx.mu.Lock()
	defer mx.mu.Unlock()
	switch {
	case m.Method == mcpwire.Progress:
		return mx.pendingByID[parseRequestID(params.Get(mcpwire.MetaProgress))]
	case m.Method == mcpwire.Acknowledged:
		return mx.pendingByID[parseRequestID(params.GetObject("_meta").Get(mcpwire.MetaSubscription))]
	case m.ID == nil && m.Method != mcpwire.Log:
		return nil
	}
	var newest *exchange
	hasMixedScopes := false
	for _, x := range mx.pendingByID {
		if x.request.Method == "" { // an internal request
			continue
		}
		x.hasActivity.Store(true)
		hasMixedScopes = hasMixedScopes || newest != nil && newest.request.Scope != x.request.Scope
		if newest == nil || x.id > newest.id {
			newest = x
		}
	}
	if hasMixedScopes {
		return nil
	}
	return newest
}
