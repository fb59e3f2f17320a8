package e2e

import (
	"context"
	"fmt"
	"net/http"
	"testing"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/propagation"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"writ/bus/client"
	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
)

const (
	privateArgs = `{"id":"confidential"}`
	// approvedPaymentTree is the descendants of the span of a payment's request.
	approvedPaymentTree = "(await_approval pay, execute_tool pay(tool))"
)

func setTraceContext(intent api.Intent, carrier propagation.MapCarrier) api.Intent {
	intent.Traceparent, intent.Tracestate, intent.Baggage = carrier["traceparent"], carrier["tracestate"], carrier["baggage"]
	return intent
}

// submitWithHeaders submits a payment over HTTP with carrier in its headers, and returns the operation's ID.
func (f *tracingFixture) submitWithHeaders(carrier propagation.MapCarrier) string {
	response := f.SendHTTP(f.token, http.MethodPost, "/v1/intents", formatIntentJSON("pay", privateArgs),
		"traceparent", carrier["traceparent"], "tracestate", carrier["tracestate"], "baggage", carrier["baggage"])
	return harness.DecodeJSON[api.Operation](f.t, response.Body).ID
}

// approveAndCheckContext approves the payment id, and requires its tool to receive the agent's tracestate and baggage.
func (f *tracingFixture) approveAndCheckContext(id, body string) {
	f.t.Helper()
	approved := harness.DecodeJSON[api.Operation](f.t, f.SendHTTP(f.userToken, http.MethodPost, "/v1/operations/"+id+"/approve", body).Body)
	assertContains(f.t, f.waitForSettled("committed", approved.ID).Result, "vendor=1 team=support")
}

func TestOneTraceOnEveryProtocol(t *testing.T) {
	f := startTracingFixture(t, true)
	rawBus := f.connectRawBus(f.token)
	for _, test := range []struct {
		requestSpan string
		submit      func(propagation.MapCarrier) string
	}{
		{"submit pay", f.submitWithHeaders},
		{"submit pay", func(carrier propagation.MapCarrier) string {
			return f.call("awaiting_approval", setTraceContext(newIntent("pay", privateArgs, "bus"), carrier)).ID
		}},
		{"submit pay", func(carrier propagation.MapCarrier) string {
			request := nats.NewMsg("writ.v1." + rawBus.callerID + ".call")
			request.Data = []byte(formatIntentJSON("pay", privateArgs))
			for name, value := range carrier {
				request.Header.Set(name, value)
			}
			return harness.DecodeJSON[api.Operation](t, testutil.Must(rawBus.RequestMsgWithContext(f.ctx, request)).Data).ID
		}},
		{"tools/call pay", func(carrier propagation.MapCarrier) string {
			meta := fmt.Sprintf(`"writ/key":"mcp","traceparent":%q,"tracestate":%q,"baggage":%q`, carrier["traceparent"], carrier["tracestate"], carrier["baggage"])
			return f.callMCP("awaiting_approval", "pay", privateArgs, meta, `"writ/justification":"confidential"`).ID
		}},
	} {
		root, carrier := f.startAgentSpan()
		f.approveAndCheckContext(test.submit(carrier), `{"message":"confidential"}`)
		f.waitForTree(root, test.requestSpan+approvedPaymentTree)
	}

	root, carrier := f.startAgentSpan()
	f.approveAndCheckContext(f.submitWithHeaders(carrier), `{"args":{"id":"confidential edit"}}`)
	f.waitForTree(root, "submit pay(await_approval pay, submit pay(execute_tool pay(tool)))")

	root, carrier = f.startAgentSpan()
	plan := f.assertState("started")(f.agent.Submit(f.ctx, setTraceContext(f.newPlanIntent("plan", formatPaymentSteps("a")), carrier)))
	f.approveAndCheckContext(f.waitForSteps(plan.ID, "a=awaiting_approval").Steps[0].Operation, "{}")
	f.waitForTree(root, "submit writ_plan(submit pay"+approvedPaymentTree+")")

	root, carrier = f.startAgentSpan()
	f.call("not_started unknown_tool", setTraceContext(newIntent("confidential", "{}", "unknown"), carrier))
	f.waitForTree(root, "submit")
	assertOmits(t, fmt.Sprint(f.collector.ListSpans()), "confidential", `"ann"`, f.token)
}

func TestTraceReachesWorker(t *testing.T) {
	f := startTracingFixture(t, true)
	refund := client.NewTool("refund", "", func(_ context.Context, job *api.WorkerJob, _ refundInput) (string, error) {
		f.recordToolSpan(propagation.MapCarrier{"traceparent": job.Traceparent})
		return job.Tracestate + " " + job.Baggage, nil
	})
	_, err := f.ConnectBus(f.MustRun("token", "--workload", "billing", "--actor", "billing")).StartWorker(f.ctx, client.WorkerOptions{Upstream: "app"}, refund)
	testutil.RequireNoError(t, err)
	root, carrier := f.startAgentSpan()
	f.approveAndCheckContext(f.call("awaiting_approval", setTraceContext(newRefundIntent("a"), carrier)).ID, "{}")
	f.waitForTree(root, "submit refund(await_approval refund, execute_tool refund(tool))")
}

func TestTraceContinuesAfterRestart(t *testing.T) {
	f := startTracingFixture(t, true)
	approvedRoot, approvedCarrier := f.startAgentSpan()
	deniedRoot, deniedCarrier := f.startAgentSpan()
	approvedID, deniedID := f.submitWithHeaders(approvedCarrier), f.submitWithHeaders(deniedCarrier)
	f.Stop()
	restartedAt := uint64(events.Now().Time().UnixNano())
	f.Start()
	f.approveAndCheckContext(approvedID, "{}")
	f.sendAction("deny", deniedID, "{}")
	f.waitForTree(approvedRoot, "submit pay"+approvedPaymentTree)
	f.waitForTree(deniedRoot, "submit pay(await_approval pay)")
	for _, span := range f.collector.ListSpans() {
		isDenied := [16]byte(span.TraceId) == deniedRoot.TraceID()
		if span.Name == "await_approval pay" && (span.StartTimeUnixNano > restartedAt || span.EndTimeUnixNano < restartedAt ||
			isDenied != (span.Status.GetCode() == tracepb.Status_STATUS_CODE_ERROR)) {
			t.Errorf("got %v, want a span that includes the restart at %d, and fails only for the denial", span, restartedAt)
		}
	}
}

func TestTraceContextPassesThroughWhenTracingIsOff(t *testing.T) {
	f := startTracingFixture(t, false)
	root, carrier := f.startAgentSpan()
	f.approveAndCheckContext(f.submitWithHeaders(carrier), "{}")
	f.waitForTree(root, "tool")

	intent := setTraceContext(newIntent("pay", privateArgs, "k"), carrier)
	intent.Tracestate = "vendor=1\r\nAuthorization: other"
	id := f.call("awaiting_approval", intent).ID
	f.sendAction("approve", id, "{}")
	assertContains(t, f.waitForSettled("committed", id).Result, `"text":" team=support"`)
}
