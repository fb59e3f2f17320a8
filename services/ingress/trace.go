package ingress

import (
	"cmp"

	"go.opentelemetry.io/otel/trace"

	"writ/bus/tracing"
	"writ/events"
	"writ/services/decide"
)

// SetTraceContext sets the trace context of r.
func (r *Request) SetTraceContext(c tracing.Context) {
	r.Traceparent, r.Tracestate, r.Baggage = c.Traceparent, c.Tracestate, c.Baggage
}

// ApplyTraceHeaders takes the parts of the trace context that r's intent lacks from HTTP or NATS headers.
func (r *Request) ApplyTraceHeaders(headers map[string][]string) {
	c := tracing.ParseHeaders(headers)
	if r.Baggage = cmp.Or(r.Baggage, c.Baggage); r.Traceparent == "" {
		r.Traceparent, r.Tracestate = c.Traceparent, c.Tracestate
	}
}

// startSubmitSpan starts the span of r's submission. It returns a copy of r whose parent is that span, and a function that ends
// the span and calls done. r is unchanged, because a planner may submit it again.
func (s *Service) startSubmitSpan(principal *events.Principal, r *Request, done func(*OperationView, error)) (*Request, func(*OperationView, error)) {
	opts := tracing.SpanOptions{Action: "submit", Tenant: r.resolveTenant(principal), Kind: trace.SpanKindServer}
	if r.Options != nil && r.Options.PlanID != "" {
		opts.Kind = trace.SpanKindInternal
	}
	if tools := s.Policy.CachedCatalog(); r.Plan != nil {
		opts.Tool = events.PlanTool
	} else if tools != nil && decide.FindVisibleTool(tools.Catalog, principal, r.Tool, r.Upstream) != nil {
		opts.Tool = r.Tool
	}
	span, child := s.Tracer.StartSpan(tracing.Context{Traceparent: r.Traceparent, Tracestate: r.Tracestate, Baggage: r.Baggage}, opts)
	span.SetAttribute("writ.protocol", string(r.Protocol))
	traced := new(*r)
	traced.SetTraceContext(child)
	return traced, func(view *OperationView, err error) {
		if err != nil {
			refusal, _ := ConvertError(err)
			span.MarkFailed(refusal.Code)
		} else {
			span.RecordOperation(view.ID, view.State, view.Reason)
		}
		span.End()
		done(view, err)
	}
}
