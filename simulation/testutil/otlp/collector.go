// Package otlp receives OpenTelemetry spans in tests.
package otlp

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.opentelemetry.io/otel/trace"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"writ/simulation/testutil"
)

// Collector is an OTLP receiver.
type Collector struct {
	// URL is the value for OTEL_EXPORTER_OTLP_ENDPOINT.
	URL string

	mu    sync.Mutex
	spans []*tracepb.Span
}

// StartCollector starts a Collector that runs until the test ends.
func StartCollector(t testing.TB) *Collector {
	c := new(Collector)
	server := httptest.NewServer(http.HandlerFunc(c.receiveSpans))
	t.Cleanup(server.Close)
	c.URL = server.URL
	return c
}

// BuildEnv returns the environment variables that make a process export its spans to c without delay.
func (c *Collector) BuildEnv() []string {
	return []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + c.URL, "OTEL_BSP_SCHEDULE_DELAY=20"}
}

func (c *Collector) receiveSpans(w http.ResponseWriter, r *http.Request) {
	var data tracepb.TracesData // It has the wire format of an export request.
	if body, err := io.ReadAll(r.Body); err != nil || proto.Unmarshal(body, &data) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range data.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			c.spans = append(c.spans, scope.Spans...)
		}
	}
}

// ListSpans returns the spans received so far.
func (c *Collector) ListSpans() []*tracepb.Span {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.spans)
}

// formatChildren returns each child of the span parentID in the trace traceID with its descendants, sorted by name.
func formatChildren(spans []*tracepb.Span, traceID, parentID []byte) (children []string) {
	for _, span := range spans {
		if slices.Equal(span.TraceId, traceID) && slices.Equal(span.ParentSpanId, parentID) {
			descendants := strings.Join(formatChildren(spans, traceID, span.SpanId), ", ")
			children = append(children, strings.TrimSuffix(span.Name+"("+descendants+")", "()"))
		}
	}
	slices.Sort(children)
	return children
}

// WaitForTree waits until a child of root and its descendants are want, such as "a(b, c)". Other children are ignored, because a
// client resends a request whose response is slow.
func (c *Collector) WaitForTree(t testing.TB, root trace.SpanContext, want string) {
	t.Helper()
	traceID, spanID, got := root.TraceID(), root.SpanID(), []string(nil)
	ctx, cancel := context.WithTimeout(context.Background(), testutil.WaitTimeout)
	defer cancel()
	if !testutil.PollUntil(ctx, func() bool {
		got = formatChildren(c.ListSpans(), traceID[:], spanID[:])
		return slices.Contains(got, want)
	}) {
		t.Fatalf("got the trace %q, want %q", got, want)
	}
}
