package slow

import (
	"bufio"
	"context"
	"encoding/json/jsontext"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/sys/unix"

	"writ/events"
	"writ/events/api"
	"writ/simulation/testutil"
	"writ/simulation/testutil/harness"
	"writ/simulation/toolservers/ledger"
)

// memoryLimit is the RLIMIT_DATA of each server and command in these tests.
const memoryLimit = 2 << 30

// readDocumentedLimit returns the value in the row name of the limits table in docs/reference.md, in bytes, seconds or as a count.
func readDocumentedLimit(t *testing.T, name string) int {
	page, err := os.ReadFile(testutil.ResolvePath("docs", "reference.md"))
	row := regexp.MustCompile(`\| ` + regexp.QuoteMeta(name) + ` \| ([\d,]+) ?(\w*)`).FindStringSubmatch(string(page))
	if row == nil {
		t.Fatalf("the reference does not state the limit: %v", err)
	}
	n, _ := strconv.Atoi(strings.ReplaceAll(row[1], ",", "")) // The pattern has matched.
	return n * max(1, map[string]int{"KiB": 1 << 10, "MiB": 1 << 20, "m": 60, "h": 3600}[row[2]])
}

// limitFixture is a writ server under memoryLimit, with an agent token for the subject ann.
type limitFixture struct {
	*harness.Writ
	t          *testing.T
	agentToken string
}

func startLimitFixture(t *testing.T, upstream string) limitFixture {
	w := harness.Start(t, "upstreams: {bank: {"+upstream+`, tools: {get: {object: {id: args.id}}}}}
rules: [{tools: [find], when: 'args["n"] >= 0', then: allow}, {tools: [use], then: allow}]`)
	if err := unix.Prlimit(w.PID, unix.RLIMIT_DATA, &unix.Rlimit{Cur: memoryLimit, Max: memoryLimit}, nil); err != nil {
		t.Fatal(err)
	}
	return limitFixture{w, t, w.MintAgentToken("ann", "clerk")}
}

// Each try method returns "" if the request was accepted, and otherwise the refusal.

func (f limitFixture) tryRequest(token, method, path, body string) string {
	r, err := f.TrySendHTTP(token, method, path, body)
	if err != nil {
		return err.Error()
	}
	if r.Status == http.StatusOK && !strings.Contains(string(r.Body), `"state":"not_started"`) {
		return ""
	}
	return r.String()
}

func (f limitFixture) tryIntent(format string, args ...any) string {
	return f.tryRequest(f.agentToken, http.MethodPost, "/v1/intents?wait=1m", "{"+fmt.Sprintf(format, args...)+"}")
}

// tryFind calls the tool find, whose arguments are read by both a schema and a rule.
func (f limitFixture) tryFind(more string) string {
	return f.tryIntent(`"tool":"find","args":{"id":"a","n":0,"more":%s}`, more)
}

// tryPlan submits a plan that awaits approval if it is accepted, so that no step runs.
func (f limitFixture) tryPlan(steps int, settings string) string {
	list := formatList(steps, `{"name":"s%d","tool":"echo"}`)
	return f.tryRequest(f.agentToken, http.MethodPost, "/v1/intents", fmt.Sprintf(`{"key":%q,"plan":{"approve":true,%s"steps":[%s]}}`, fmt.Sprint(steps, settings), settings, list))
}

func (f limitFixture) tryConfigCheck(file string, flags ...string) string {
	args := append([]string{"-c", fmt.Sprintf(`ulimit -d %d; exec "$@"`, memoryLimit>>10), "sh", testutil.RequireWritBinary(f.t), "--data", f.DataDir, "config", "check", "--config", file}, flags...)
	out := harness.RunCommand(f.t, exec.Command("sh", args...))
	if out.ExitCode > 1 || out.ExitCode < 0 {
		f.t.Fatalf("%.500s", out)
	}
	return out.Stderr
}

// repeatUntilRefused calls try up to n times, and returns the first refusal.
func repeatUntilRefused(n int, try func(i int) string) (output string) {
	for i := 0; i < n && output == ""; i++ {
		output = try(i)
	}
	return output
}

func formatList(n int, format string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(items, ",")
}

func formatError(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func makeFiller(n int) string { return strings.Repeat("x", n) }

// limitCases are the documented limits. Each is tested at the limit minus margin, which allows for the envelope, and at
// excessiveSize.
var limitCases = []struct {
	name                  string
	margin, excessiveSize int
	wantRefusal           string
	trySize               func(c limitFixture, n int) string
}{
	{"Arguments, or any JSON document", 26, 200 << 20, "longer than", func(c limitFixture, n int) string { return c.tryFind(`"` + makeFiller(n) + `"`) }},
	{"Nesting depth of a document", 1, 9000, "100", func(c limitFixture, n int) string { return c.tryFind(strings.Repeat("[", n) + strings.Repeat("]", n)) }},
	{"Values in a document that a schema or rule reads", 5, 8_000_000, "values", func(c limitFixture, n int) string { return c.tryFind("[" + strings.Repeat("0,", n) + "0]") }},
	{"A number that a schema or rule reads", 2, 10_000_000, "digits", func(c limitFixture, n int) string { return c.tryFind("0." + strings.Repeat("7", n)) }},
	{"A key, tool name, run, turn or correlation ID", 0, 10 << 20, "256", func(c limitFixture, n int) string { return c.tryIntent(`"tool":"echo","key":%q`, makeFiller(n)) }},
	{"`_meta` and trace context", 20, 10 << 20, "16 KiB", func(c limitFixture, n int) string {
		return c.tryIntent(`"tool":"echo","baggage":"k=%s"`, makeFiller(n))
	}},
	{"An MCP request", 300, 200 << 20, "413", func(c limitFixture, n int) string {
		a, err := c.TryCallTool(c.agentToken, "echo", strings.Repeat(" ", n)+"{}")
		if err != nil || a.State == events.Committed {
			return formatError(err)
		}
		return a.String()
	}},
	{"Duration of a lease", 0, 1 << 40, "at most 1h", func(c limitFixture, n int) string {
		return c.tryIntent(`"tool":"get","args":{"id":"a"},"lease":"%ds"`, n)
	}},
	{"Steps of a plan", 0, 400_000, "4096", func(c limitFixture, n int) string { return c.tryPlan(n, "") }},
	{"Concurrent steps of a plan", 0, 1 << 40, "1 to 64", func(c limitFixture, n int) string { return c.tryPlan(1, fmt.Sprintf(`"parallel":%d,`, n)) }},
	{"A plan's deadline", 0, 1 << 40, "168h", func(c limitFixture, n int) string { return c.tryPlan(1, fmt.Sprintf(`"deadline":"%ds",`, n)) }},
	{"A token", 600, 25_000, "the maximum is 16384", func(c limitFixture, n int) string {
		args := []string{"token", "--subject", "ann", "--actor", "a"}
		for i := range n / 100 {
			args = append(args, fmt.Sprintf("--scope=%072d", i)) // With its punctuation, and in base64, it takes 100 bytes.
		}
		out := c.Run(args...)
		if out.ExitCode != 0 {
			return out.Stderr
		}
		_, err := c.ConnectBus(strings.TrimSpace(out.Stdout)).Tools(testutil.NewTimeoutContext(c.t))
		return formatError(err)
	}},
	{"Depth of delegation", 0, 1000, "depth", func(c limitFixture, n int) string {
		token := c.agentToken
		return repeatUntilRefused(n, func(i int) string {
			out := c.RunAs(token, "delegate", "--actor", fmt.Sprint("a", i))
			token = strings.TrimSpace(out.Stdout)
			return out.Stderr
		})
	}},
	{"Tools or objects of one grant or standing approval", 0, 500_000, "1000", func(c limitFixture, n int) string {
		_, err := c.ConnectBus(c.agentToken).Delegate(testutil.NewTimeoutContext(c.t), events.Delegation{Actor: "a", Objects: strings.Split(formatList(n, "order:%d"), ",")})
		return formatError(err)
	}},
	{"Standing approvals of one user", 0, 100_000, "standing", func(c limitFixture, n int) string {
		person := c.MintUserToken(fmt.Sprint("p", n))
		return repeatUntilRefused(n, func(int) string {
			return c.tryRequest(person, http.MethodPost, "/v1/standings", `{"for":"1h","tools":["pay"]}`)
		})
	}},
	{"A justification, an approver's message or a note", 0, 10 << 20, "bytes", func(c limitFixture, n int) string {
		id := c.CallTool(c.agentToken, "pay", fmt.Sprintf(`{"id":"%d"}`, n)).ID
		return c.tryRequest(c.MintUserToken("ann"), http.MethodPost, "/v1/operations/"+id+"/approve", `{"note":"`+makeFiller(n)+`"}`)
	}},
	{"`wait` of an HTTP request", 0, 1 << 40, "at most 5m", func(c limitFixture, n int) string {
		return c.tryRequest(c.agentToken, http.MethodPost, fmt.Sprintf("/v1/intents?wait=%ds", n), `{"tool":"echo"}`)
	}},
	{"A page of audit records", 0, 1 << 40, "1000", func(c limitFixture, n int) string {
		return c.tryRequest(c.MintUserToken("nobody"), http.MethodGet, fmt.Sprint("/v1/audit/records?limit=", n), "")
	}},
	{"Open MCP streams of one subject", 0, 10_000, "too many", limitFixture.tryOpenStreams},
	{"A configuration, plan or policy test file", 0, 200 << 20, "larger than", func(c limitFixture, n int) string {
		const rule = "- {name: none-at-all, then: deny}\n"
		text := "rules:\n" + strings.Repeat(rule, n/len(rule)-1)
		return c.tryConfigCheck(c.WriteFile("large.yaml", text+"#"+makeFiller(n-len(text)-1)), "--offline")
	}},
	{"Keys of one indented YAML map", 0, 300_000, "keys", func(c limitFixture, n int) string {
		return c.tryConfigCheck(c.WriteFile("wide.yaml", strings.ReplaceAll(formatList(n, "x-%d: 1"), ",", "\n")), "--offline")
	}},
	{"An expression", 13, 3 << 20, "bytes", func(c limitFixture, n int) string {
		return c.tryConfigCheck(c.WriteFile("long.yaml", `rules: [{then: deny, when: 'subject == "`+makeFiller(n)+`"'}]`))
	}},
	{"Tools of one upstream", 0, 40_000, "more than 10000 tools", func(c limitFixture, n int) string {
		tools := mcp.NewServer(&mcp.Implementation{Name: "many"}, nil)
		for i := range n {
			tools.AddTool(&mcp.Tool{Name: fmt.Sprint("t", i), InputSchema: jsontext.Value(`{"type":"object"}`)}, nil)
		}
		server := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools }, &mcp.StreamableHTTPOptions{Stateless: true}))
		defer server.Close()
		return c.tryConfigCheck(c.WriteFile("many.yaml", fmt.Sprintf("upstreams: {many: {url: %q}}", server.URL)))
	}},
}

// tryOpenStreams opens n streams for a new subject, and keeps them open until the test ends.
func (f limitFixture) tryOpenStreams(n int) string {
	client := &http.Client{Transport: harness.BearerTransport(f.MintAgentToken(fmt.Sprint("s", n), "host"))}
	const body = `{"jsonrpc":"2.0","id":1,"method":"subscriptions/listen","params":{"notifications":{"toolsListChanged":true},` +
		`"_meta":{"io.modelcontextprotocol/protocolVersion":"` + harness.MCP2026 + `","io.modelcontextprotocol/clientCapabilities":{}}}}`
	return repeatUntilRefused(n, func(int) string {
		r, err := http.NewRequestWithContext(f.t.Context(), http.MethodPost, f.URL+"/mcp", strings.NewReader(body))
		if err != nil {
			return err.Error()
		}
		r.Header = http.Header{
			"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
			"Mcp-Protocol-Version": {harness.MCP2026}, "Mcp-Method": {"subscriptions/listen"},
		}
		stream, err := client.Do(r)
		if err != nil {
			return err.Error()
		}
		context.AfterFunc(f.t.Context(), func() { _ = stream.Body.Close() })
		first, _ := bufio.NewReader(stream.Body).ReadString('}') // A refusal may end without a closing brace.
		if strings.Contains(first, "acknowledged") {
			return ""
		}
		return first
	})
}

func TestDocumentedLimitsAreEnforced(t *testing.T) {
	fixture := startLimitFixture(t, "url: "+strconv.Quote(ledger.Start(t).URL))
	for _, limit := range limitCases {
		t.Run(limit.name, func(t *testing.T) {
			c := limitFixture{fixture.WithTest(t), t, fixture.agentToken}
			if output := limit.trySize(c, readDocumentedLimit(t, limit.name)-limit.margin); output != "" {
				t.Errorf("just below: %.500s", output)
			}
			if output := limit.trySize(c, limit.excessiveSize); !strings.Contains(output, limit.wantRefusal) || len(output) > 2000 {
				t.Errorf("far above, want a short refusal with %q: %.500s", limit.wantRefusal, output)
			}
			if output := c.tryFind("0"); output != "" {
				t.Errorf("afterwards: %.500s", output)
			}
		})
	}
}

func TestUpstreamProcessLimitIsEnforced(t *testing.T) {
	c := startLimitFixture(t, "command: "+ledger.NewStdio(t, testutil.MustBuildProgram(t, "simulation/cmd/ledger")).Command)
	maxProcesses, served := readDocumentedLimit(t, "Processes of one upstream, on one executor"), 0
	for i := range maxProcesses + 2 {
		// A process that has run an effect is not evicted for a new subject.
		ctx, cancel := context.WithTimeout(t.Context(), testutil.WaitTimeout+time.Minute)
		op, err := c.ConnectBus(c.MintAgentToken(fmt.Sprint("s", i), "a")).Do(ctx, api.Intent{Tool: "use", Args: []byte(`{"id":"a"}`), Key: "k"})
		if cancel(); err != nil || op.State != events.Committed && op.State != events.NotStarted {
			t.Fatalf("got %+v, %v", op, err)
		} else if op.State == events.Committed {
			served++
		}
	}
	if served != maxProcesses {
		t.Errorf("%d subjects got a process", served)
	}
}
