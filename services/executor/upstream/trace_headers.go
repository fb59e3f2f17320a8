package upstream

import (
	"net/http"

	"writ/bus/tracing"
	"writ/events/mcpwire"
)

// maxTracestateBytes is the longest tracestate header that the W3C standard asks every server to accept.
const maxTracestateBytes = 512

// SetTraceHeaders copies the traceparent and tracestate in r.Meta to header. Baggage is not copied, because it is the caller's free
// text, which no rule has checked.
func (r *Request) SetTraceHeaders(header http.Header) {
	if r.Meta["traceparent"] == nil {
		return
	}
	c := tracing.Context{Traceparent: mcpwire.Unquote(r.Meta["traceparent"]), Tracestate: mcpwire.Unquote(r.Meta["tracestate"])}.Normalize()
	header.Set("Traceparent", c.Traceparent)
	if c.Tracestate != "" && len(c.Tracestate) <= maxTracestateBytes {
		header.Set("Tracestate", c.Tracestate)
	}
}
