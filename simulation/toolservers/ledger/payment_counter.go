package ledger

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// PaymentCounter serves the ledger's pay and find tools over HTTP, for runs with millions of calls. It stores only a count per ID,
// in memory, and handles tools/call without the SDK.
type PaymentCounter struct {
	delay      time.Duration
	sdkHandler http.Handler

	mu                     sync.Mutex
	countsByID             map[string]int
	inFlight, peakInFlight int
}

// NewPaymentCounter returns a PaymentCounter in which each payment takes delay.
func NewPaymentCounter(delay time.Duration) *PaymentCounter {
	server := mcp.NewServer(&mcp.Implementation{Name: "tally", Version: "1"}, nil)
	for _, tool := range toolDefinitions {
		if tool.name == "pay" || tool.name == "find" {
			server.AddTool(&mcp.Tool{Name: tool.name, Description: tool.description, InputSchema: jsontext.Value(tool.schema), Annotations: &tool.annotations},
				func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
					panic("unreachable: ServeHTTP handles every tools/call request")
				})
		}
	}
	sdkHandler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{Stateless: true})
	return &PaymentCounter{delay: delay, sdkHandler: sdkHandler, countsByID: map[string]int{}}
}

func (c *PaymentCounter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // A truncated body fails to parse below.
	var call struct {
		ID     jsontext.Value `json:"id"`
		Method string         `json:"method"`
		Params struct {
			Name string `json:"name"`
			Args struct {
				ID string `json:"id"`
			} `json:"arguments"`
		} `json:"params"`
	}
	if json.Unmarshal(body, &call) != nil || call.Method != "tools/call" {
		r.Body = io.NopCloser(bytes.NewReader(body))
		c.sdkHandler.ServeHTTP(w, r)
		return
	}
	id := call.Params.Args.ID
	if call.Params.Name == "pay" {
		c.recordPayment(id)
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"result":{"resultType":"complete","content":[],"structuredContent":{"found":%t}}}`, call.ID, c.CountPayments(id) > 0)
}

func (c *PaymentCounter) recordPayment(id string) {
	c.mu.Lock()
	c.countsByID[id]++
	c.inFlight++
	c.peakInFlight = max(c.peakInFlight, c.inFlight)
	c.mu.Unlock()
	time.Sleep(c.delay)
	c.mu.Lock()
	c.inFlight--
	c.mu.Unlock()
}

// CountPayments returns the number of payments made for id.
func (c *PaymentCounter) CountPayments(id string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.countsByID[id]
}

// CopyCounts returns the number of payments for each ID that has any.
func (c *PaymentCounter) CopyCounts() map[string]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.countsByID)
}

// PeakInFlight returns the highest number of concurrent payments so far.
func (c *PaymentCounter) PeakInFlight() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.peakInFlight
}
