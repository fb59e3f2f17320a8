package bulk

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"writ/events"
	"writ/events/api"
	"writ/events/mcpwire"
)

// Protocol is the protocol over which a call is sent to writ.
type Protocol string

// The protocols.
const (
	MCP  Protocol = "mcp"
	HTTP Protocol = "http"
	Bus  Protocol = "bus"
)

// Protocols lists all protocols.
var Protocols = []Protocol{MCP, HTTP, Bus}

// Call describes one call of ToolName. Call.Tool includes the upstream's prefix.
type Call struct {
	Protocol                 Protocol
	Tool, Key                string
	ArgumentSize, ResultSize int
}

// Outcome summarizes writ's response. A refusal without an operation has the state NotStarted.
type Outcome struct {
	State  events.State
	Reason events.Reason
	// Size is the length of the response in bytes. Excerpt is its first and last KiB.
	Size    int
	Excerpt string
}

// CheckResult returns an error unless call committed with its complete result or was refused as overloaded.
func (o Outcome) CheckResult(call Call) error {
	if o.State == events.Committed && o.Reason == "" && o.Size > call.ResultSize || o.State == events.NotStarted && o.Reason == events.Overloaded {
		return nil
	}
	return fmt.Errorf("call %+v: got %+v, expected a complete result or the reason overloaded", call, o)
}

// Client calls one writ with one token. It is safe for concurrent use.
type Client struct {
	url, token string
	httpClient *http.Client
	conn       *nats.Conn
	// publishMu guards publishBuffer, which all bus requests share.
	publishMu     sync.Mutex
	publishBuffer bytes.Buffer
}

// Connect returns a client of the writ that serves HTTP at url and its bus at busURL.
func Connect(url, busURL, token string) (*Client, error) {
	conn, err := nats.Connect(busURL, nats.Token(token), nats.Timeout(time.Minute), nats.MaxReconnects(-1), nats.ReconnectBufSize(-1))
	return &Client{url: url, token: token, conn: conn, httpClient: &http.Client{Transport: &http.Transport{}}}, err
}

// Close closes the client's connections.
func (c *Client) Close() {
	c.conn.Close()
	c.httpClient.CloseIdleConnections()
}

// encodeRequest returns the request body for call and its length.
func (call Call) encodeRequest() (io.Reader, int) {
	head, tail := fmt.Sprintf(`{"tool":%q,"key":%q,"args":`, call.Tool, call.Key), "}"
	if call.Protocol == MCP {
		head, tail = fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":%q,"_meta":{"writ/key":%q,%q:%q,%q:{}},"arguments":`,
			call.Tool, call.Key, mcpwire.MetaRevision, mcpwire.ModernRevision, mcpwire.MetaCapabilities), "}}"
	}
	return concatenateStrings(head, fmt.Sprintf(`{"id":%q,"size":%d,"text":"`, call.Key, call.ResultSize), getText()[:call.ArgumentSize], `"}`, tail)
}

// Do sends call, and returns when it has finished, is awaiting approval or is refused.
func (c *Client) Do(ctx context.Context, call Call) (Outcome, error) {
	if call.Protocol == Bus {
		return c.callOverBus(ctx, call)
	}
	response, err := c.Post(ctx, call)
	if err != nil {
		return Outcome{}, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusTooManyRequests {
		return Outcome{State: events.NotStarted, Reason: events.Overloaded}, nil
	}
	return readOutcome(response.Body)
}

// Post sends call over MCP or HTTP, and returns the response unread.
func (c *Client) Post(ctx context.Context, call Call) (*http.Response, error) {
	body, size := call.encodeRequest()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url+map[Protocol]string{MCP: "/mcp", HTTP: "/v1/intents"}[call.Protocol], body)
	if err != nil {
		return nil, err
	}
	request.ContentLength, request.Close = int64(size), true
	request.Header = http.Header{
		"Authorization": {"Bearer " + c.token}, "Content-Type": {"application/json"}, "Accept": {"application/json"},
		mcpwire.HeaderRevision: {mcpwire.ModernRevision}, mcpwire.HeaderMethod: {mcpwire.CallTool}, mcpwire.HeaderName: {call.Tool},
	}
	return c.httpClient.Do(request)
}

// callOverBus sends call, and waits by key once the call is recorded. Like a runtime, it retries after a timeout or no_answer.
func (c *Client) callOverBus(ctx context.Context, call Call) (Outcome, error) {
	for verb := api.VerbCall; ctx.Err() == nil; {
		body, _ := call.encodeRequest()
		if verb == api.VerbWait {
			body, _ = concatenateStrings(fmt.Sprintf(`{"key":%q}`, call.Key))
		}
		outcome, err := c.sendBusRequest(ctx, verb, body)
		switch {
		case err != nil || outcome.Reason == events.NoAnswer && outcome.State == events.NotStarted:
			events.Sleep(ctx, 500*time.Millisecond)
		case outcome.State == events.Started || outcome.State == events.Pending:
			verb = api.VerbWait
		default:
			return outcome, nil
		}
	}
	return Outcome{}, ctx.Err()
}

func (c *Client) sendBusRequest(ctx context.Context, verb string, body io.Reader) (Outcome, error) {
	callerID := api.CallerID(c.token)
	inbox, err := c.conn.SubscribeSync(api.InboxSubjectPrefix + callerID + "." + rand.Text())
	if err != nil {
		return Outcome{}, err
	}
	defer func() { _ = inbox.Unsubscribe() }()
	c.publishMu.Lock()
	c.publishBuffer.Reset()
	_, err = c.publishBuffer.ReadFrom(body)
	err = errors.Join(err, c.conn.PublishRequest(api.RequestSubjectPrefix+callerID+"."+verb, inbox.Subject, c.publishBuffer.Bytes()))
	if c.publishMu.Unlock(); err != nil {
		return Outcome{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, api.LongPollTimeout+5*time.Second)
	defer cancel()
	response, err := inbox.NextMsgWithContext(ctx)
	if err != nil {
		return Outcome{}, err
	}
	return readOutcome(bytes.NewReader(response.Data))
}

var outcomePattern = regexp.MustCompile(`(?:"state":"(\w+)",)?"reason":"(\w*)"`)

// readOutcome parses a response from its first and last KiB, which contain the state, and discards the rest.
func readOutcome(response io.Reader) (Outcome, error) {
	const excerptSize = 1 << 10
	var head, tail []byte
	size := 0
	for buffer := make([]byte, 32<<10); ; {
		n, err := response.Read(buffer)
		headCount := min(n, excerptSize-len(head))
		head, tail, size = append(head, buffer[:headCount]...), append(tail, buffer[headCount:n]...), size+n
		if tail = append(tail[:0], tail[max(0, len(tail)-excerptSize):]...); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return Outcome{}, err
		}
	}
	outcome := Outcome{Size: size, Excerpt: string(head) + string(tail)}
	if match := outcomePattern.FindStringSubmatch(outcome.Excerpt); match != nil {
		if outcome.State, outcome.Reason = events.State(match[1]), events.Reason(match[2]); outcome.State == "" {
			outcome.State = events.NotStarted
		}
	}
	return outcome, nil
}

// DoAll sends calls concurrently and returns the number that committed. The error lists those that fail Outcome.CheckResult.
func (c *Client) DoAll(ctx context.Context, calls []Call) (committedCount int, err error) {
	outcomes, errs := make([]Outcome, len(calls)), make([]error, len(calls))
	var callers sync.WaitGroup
	for i, call := range calls {
		callers.Go(func() {
			if outcomes[i], errs[i] = c.Do(ctx, call); errs[i] == nil {
				errs[i] = outcomes[i].CheckResult(call)
			}
		})
	}
	callers.Wait()
	for _, outcome := range outcomes {
		if outcome.State == events.Committed {
			committedCount++
		}
	}
	return committedCount, errors.Join(errs...)
}

// FormatConfig returns a writ configuration with this server as an HTTP upstream at url and as a stdio upstream started by
// command, a YAML list. The tools are http_transfer, stdio_transfer, and held_transfer, which requires approval.
func FormatConfig(url, command, timeout string) string {
	return fmt.Sprintf(`upstreams:
  http: {url: %[1]q, prefix: http_, tenants: ["*"], instance: shared, tools: {transfer: {timeout: %[3]s}}}
  stdio: {command: %[2]s, prefix: stdio_, tenants: ["*"], instance: shared, tools: {transfer: {timeout: %[3]s}}}
  held: {url: %[1]q, prefix: held_, tenants: ["*"], instance: shared}
rules: [{tools: [held_transfer], then: approve}, {then: allow}]
`, url, command, timeout)
}

// MakeCalls returns count calls that cycle through all protocols and both upstreams. Their keys start with keyPrefix.
func MakeCalls(keyPrefix string, count, argumentSize, resultSize int) []Call {
	calls := make([]Call, count)
	for i := range calls {
		calls[i] = Call{Protocols[i%3], []string{"http_", "stdio_"}[i%2] + ToolName, fmt.Sprint(keyPrefix, "-", i), argumentSize, resultSize}
	}
	return calls
}
