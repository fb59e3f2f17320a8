package tracing

import (
	"context"
	"strings"

	"go.opentelemetry.io/otel/propagation"
)

// Context is a W3C trace context in its text form. Any field may be empty.
type Context struct{ Traceparent, Tracestate, Baggage string }

var propagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})

// ParseHeaders returns the normalized trace context in HTTP or NATS headers. It ignores the case of names, which NATS preserves.
func ParseHeaders(headers map[string][]string) Context {
	var c Context
	for name, values := range headers {
		switch {
		case strings.EqualFold(name, "traceparent"):
			c.Traceparent = strings.Join(values, ",")
		case strings.EqualFold(name, "tracestate"):
			c.Tracestate = strings.Join(values, ",")
		case strings.EqualFold(name, "baggage"):
			c.Baggage = strings.Join(values, ",")
		}
	}
	return c.Normalize()
}

// Normalize returns c in canonical form. It drops a malformed value, as the standard requires.
func (c Context) Normalize() Context {
	if c == (Context{}) {
		return c
	}
	return formatContext(c.extract())
}

func (c Context) extract() context.Context {
	return propagator.Extract(context.Background(), propagation.MapCarrier{
		"traceparent": strings.Trim(c.Traceparent, " \t"), "tracestate": c.Tracestate, "baggage": c.Baggage,
	})
}

func formatContext(ctx context.Context) Context {
	carrier := propagation.MapCarrier{}
	propagator.Inject(ctx, carrier)
	return Context{carrier["traceparent"], carrier["tracestate"], carrier["baggage"]}
}
