// Package tracing propagates W3C trace context, and exports writ's spans over OTLP. A span has the tenant, the tool and the
// operation's ID, state and reason, and never a payload, a credential or a subject's name.
package tracing

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"writ/events"
)

// shutdownTimeout limits the export of the buffered spans at shutdown.
const shutdownTimeout = 3 * time.Second

// Tracer creates and exports spans. A nil Tracer means that tracing is off, and creates none.
type Tracer struct {
	provider *sdktrace.TracerProvider
	tracer   trace.Tracer
}

// NewFromEnvironment returns a Tracer, or nil unless the OTEL_ environment variables enable traces.
func NewFromEnvironment(ctx context.Context) (*Tracer, error) {
	exporterName := os.Getenv("OTEL_TRACES_EXPORTER")
	isEnabled := exporterName != "" || os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT")+os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") != ""
	if !isEnabled || exporterName == "none" || strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") {
		return nil, nil
	}
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return nil, fmt.Errorf("create the OTLP trace exporter: %w", err)
	}
	// For a malformed variable, resource.New returns an error and a resource with the other attributes.
	serviceResource, _ := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "writ")), resource.WithFromEnv())
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(serviceResource))
	return &Tracer{provider, provider.Tracer("writ")}, nil
}

// Shutdown exports the buffered spans. Spans that end later are dropped.
func (t *Tracer) Shutdown() error {
	if t == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
	defer cancel()
	return t.provider.Shutdown(ctx)
}

// SpanOptions describes a span. Its name is Action, followed by Tool if that is not empty.
type SpanOptions struct {
	Action string
	// Tool must be a name from the catalog, because an unknown name is the caller's text.
	Tool   string
	Tenant string
	// Kind is the span's kind. The default is internal.
	Kind trace.SpanKind
	// StartedAt is the span's start time. The default is now.
	StartedAt time.Time
}

// Span is one of writ's spans. The methods of a nil Span do nothing.
type Span struct{ span trace.Span }

// StartSpan starts a child of parent, or a new trace if parent has no valid Traceparent. It returns the span, and the context that
// makes it the parent of later spans. If t is nil, it returns nil and parent.
func (t *Tracer) StartSpan(parent Context, opts SpanOptions) (*Span, Context) {
	if t == nil {
		return nil, parent
	}
	attributes := []attribute.KeyValue{attribute.String("writ.tenant", opts.Tenant)}
	if opts.Tool != "" {
		attributes = append(attributes, attribute.String("gen_ai.tool.name", opts.Tool))
	}
	ctx, span := t.tracer.Start(parent.extract(), strings.TrimSpace(opts.Action+" "+opts.Tool),
		trace.WithSpanKind(opts.Kind), trace.WithTimestamp(opts.StartedAt), trace.WithAttributes(attributes...))
	child := formatContext(ctx)
	child.Baggage = parent.Baggage
	return &Span{span}, child
}

// SetAttribute sets the attribute key. value must not come from a payload.
func (s *Span) SetAttribute(key, value string) {
	if s != nil {
		s.span.SetAttributes(attribute.String(key, value))
	}
}

// SetOperationID sets the ID of the operation that the span belongs to.
func (s *Span) SetOperationID(opID string) { s.SetAttribute("writ.operation.id", opID) }

// RecordOperation sets the operation's ID, state and reason. The span fails if the operation has ended without a known effect.
func (s *Span) RecordOperation(opID string, state events.State, reason events.Reason) {
	s.SetOperationID(opID)
	s.SetAttribute("writ.operation.state", string(state))
	s.SetAttribute("writ.operation.reason", string(reason))
	if !state.IsRunning() && !state.HasTakenEffect() {
		s.MarkFailed(reason)
	}
}

// MarkFailed sets the span's status to an error.
func (s *Span) MarkFailed(reason events.Reason) {
	if s != nil {
		s.span.SetStatus(codes.Error, string(reason))
	}
}

// End ends the span now.
func (s *Span) End() { s.EndAt(time.Time{}) }

// EndAt ends the span at endedAt, or now if that is zero.
func (s *Span) EndAt(endedAt time.Time) {
	if s != nil {
		s.span.End(trace.WithTimestamp(endedAt))
	}
}
