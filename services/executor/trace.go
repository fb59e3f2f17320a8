package executor

import (
	"cmp"

	"go.opentelemetry.io/otel/trace"

	"writ/bus/tracing"
	"writ/events"
	"writ/events/mcpwire"
)

// startRequestSpan starts the span of request, and makes it the parent of the tool's span. If tracing is off, it returns nil, and
// the parent is the caller's span.
func (r *jobRun) startRequestSpan(request *upstreamRequest) *tracing.Span {
	action := "execute_tool"
	if request.isInternal {
		action = "look_up"
	}
	span, child := r.Tracer.StartSpan(tracing.Context{Traceparent: r.call.Traceparent}, tracing.SpanOptions{
		Action: action, Tool: cmp.Or(request.Name, request.Method), Tenant: r.principal.Tenant, Kind: trace.SpanKindClient,
	})
	span.SetOperationID(r.job.OpID)
	span.SetAttribute("writ.upstream", r.server.name)
	if child.Traceparent != "" {
		request.setMeta("traceparent", mcpwire.Quote(child.Traceparent))
	}
	return span
}

// endRequestSpan ends span, which may be nil, with the outcome in report.
func endRequestSpan(span *tracing.Span, report *events.Report) {
	if report.Outcome != events.Succeeded {
		span.MarkFailed(cmp.Or(report.Reason, events.ToolError))
	}
	span.End()
}
