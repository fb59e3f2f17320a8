package e2e

import (
	"context"
	"fmt"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/testutil/otlp"
	"writ/simulation/toolservers/fault"
)

// tracingFixture is a writ server between an agent and a tool server that use the OpenTelemetry SDK.
type tracingFixture struct {
	*bankFixture
	collector *otlp.Collector
	tracer    trace.Tracer
}

var tracePropagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})

// startTracingFixture starts a tracingFixture whose effects need approval. writ exports spans only if isEnabled is set.
func startTracingFixture(t *testing.T, isEnabled bool) *tracingFixture {
	t.Parallel()
	f := &tracingFixture{collector: otlp.StartCollector(t)}
	exporter := testutil.Must(otlptracehttp.New(t.Context(), otlptracehttp.WithEndpointURL(f.collector.URL+"/v1/traces")))
	f.tracer = sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter)).Tracer("test")

	tools := mcp.NewServer(&mcp.Implementation{Name: "traced", Version: "1"}, nil)
	tools.AddTool(&mcp.Tool{Name: "pay", InputSchema: map[string]any{"type": "object"}}, f.servePayment)
	toolServer := fault.NewServer(tools)
	toolServer.Start()
	t.Cleanup(toolServer.Close)

	w := harness.New(t, fmt.Sprintf("upstreams: {bank: {url: %q}, app: {worker: {workload: billing}}}\napprovals: {hold: 1ms}", toolServer.URL))
	if isEnabled {
		w.Env = append(w.Env, f.collector.BuildEnv()...)
	}
	w.Start()
	f.bankFixture = &bankFixture{Writ: w, t: t, ctx: testutil.NewTimeoutContext(t), token: w.MintAgentToken("ann", "clerk"), userToken: w.MintUserToken("ann")}
	f.agent = w.ConnectBus(f.token)
	return f
}

// servePayment makes the span "tool" below the context in the HTTP headers, and returns the tracestate header and the baggage.
func (f *tracingFixture) servePayment(_ context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	header := call.Extra.Header
	if call.Params.Meta["traceparent"] != header.Get("Traceparent") {
		return nil, fmt.Errorf("traceparent is %v in _meta, and %q in the header", call.Params.Meta["traceparent"], header.Get("Traceparent"))
	}
	f.recordToolSpan(propagation.HeaderCarrier(header))
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: fmt.Sprint(header.Get("Tracestate"), " ", call.Params.Meta["baggage"])}}}, nil
}

func (f *tracingFixture) recordToolSpan(carrier propagation.TextMapCarrier) {
	_, span := f.tracer.Start(tracePropagator.Extract(context.Background(), carrier), "tool")
	span.End()
}

// startAgentSpan returns a new root span, and its context with a tracestate and baggage.
func (f *tracingFixture) startAgentSpan() (trace.SpanContext, propagation.MapCarrier) {
	ctx, span := f.tracer.Start(context.Background(), "agent")
	defer span.End()
	carrier := propagation.MapCarrier{"tracestate": "vendor=1", "baggage": "team=support"}
	tracePropagator.Inject(ctx, carrier)
	return span.SpanContext(), carrier
}

func (f *tracingFixture) waitForTree(root trace.SpanContext, want string) {
	f.t.Helper()
	f.collector.WaitForTree(f.t, root, want)
}
