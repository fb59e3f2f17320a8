package gateway

import (
	"go.opentelemetry.io/otel/trace"

	"writ/bus/tracing"
	"writ/events/mcpwire"
)

// startTrace reads the request's trace context from _meta or else from its headers, and starts its span. toolName may be empty.
func (c *call) startTrace(toolName string) {
	meta := c.req.meta
	if meta.Get("traceparent") == nil && meta.Get("baggage") == nil {
		c.trace = tracing.ParseHeaders(c.req.r.Header)
	} else {
		c.trace = tracing.Context{Traceparent: meta.GetString("traceparent"), Tracestate: meta.GetString("tracestate"), Baggage: meta.GetString("baggage")}.Normalize()
	}
	c.span, c.trace = c.Ingress.Tracer.StartSpan(c.trace, tracing.SpanOptions{Action: c.req.Method, Tool: toolName, Tenant: c.req.principal.Tenant, Kind: trace.SpanKindServer})
	c.span.SetAttribute("mcp.method.name", c.req.Method)
}

// buildTraceMeta returns the trace context as members of _meta.
func (c *call) buildTraceMeta() (meta mcpwire.Object) {
	for _, member := range [...][2]string{{"traceparent", c.trace.Traceparent}, {"tracestate", c.trace.Tracestate}, {"baggage", c.trace.Baggage}} {
		if member[1] != "" {
			meta = meta.With(member[0], mcpwire.Quote(member[1]))
		}
	}
	return meta
}
