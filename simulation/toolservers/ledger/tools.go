package ledger

import (
	"context"
	"crypto/rand"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/simulation/toolservers/fault"
)

// ShapeSchema is the input schema of the tool shape. It uses features that gateways often alter: $ref, oneOf and an integer above
// 2^53.
const ShapeSchema = `{"type":"object","required":["id","target"],"additionalProperties":false,` +
	`"properties":{"id":{"type":"string"},"target":{"oneOf":[{"$ref":"#/$defs/account"},{"$ref":"#/$defs/email"}]}},` +
	`"$defs":{"account":{"type":"integer","minimum":1,"maximum":9007199254740993},"email":{"type":"string","pattern":"@"}}}`

const (
	idSchema  = `{"type":"object","required":["id"],"properties":{"id":{"type":"string"}}}`
	paySchema = `{"type":"object","required":["id"],"properties":{"id":{"type":"string"},"to":{"type":"string"},"amount":{"type":"number"},"memo":{"type":"string"},"request":{"type":"string"}},"additionalProperties":false}`
	putSchema = `{"type":"object","required":["id","value"],"properties":{"id":{"type":"string"},"value":{}}}`
)

type toolDefinition struct {
	name, description, schema string
	annotations               mcp.ToolAnnotations
	// formatResult returns the structured result as JSON. It runs after an effect has been written to the journal.
	formatResult func(*Ledger, Call) string
}

var readOnlyAnnotations = mcp.ToolAnnotations{ReadOnlyHint: true}

var toolDefinitions = []toolDefinition{
	{"pay", "Makes a payment, every time that it is called.", paySchema, mcp.ToolAnnotations{}, (*Ledger).formatReceipt},
	{"refund", "Takes back the payment id.", paySchema, mcp.ToolAnnotations{}, (*Ledger).formatReceipt},
	{"find", "Says whether the payment id was made, and whether it was refunded.", idSchema, readOnlyAnnotations, (*Ledger).formatPaymentStatus},
	{"put", "Sets the record id to a value.", putSchema, mcp.ToolAnnotations{}, (*Ledger).formatRecord},
	{"set", "The same as put, but declared idempotent.", putSchema, mcp.ToolAnnotations{IdempotentHint: true}, (*Ledger).formatReceipt},
	{"get", "Returns the record id as put left it. Its owner is the part of id before a slash.", idSchema, readOnlyAnnotations, (*Ledger).formatRecord},
	{"open", "Returns the id of a new session.", `{"type":"object"}`, mcp.ToolAnnotations{}, (*Ledger).formatNewSession},
	{"use", "Acts in the session id.", idSchema, mcp.ToolAnnotations{}, (*Ledger).formatReceipt},
	{"close", "Ends the session id.", idSchema, mcp.ToolAnnotations{}, (*Ledger).formatReceipt},
	{"shape", "An effect with an awkward schema.", ShapeSchema, mcp.ToolAnnotations{}, (*Ledger).formatReceipt},
	{"echo", "Returns its arguments.", `{"type":"object"}`, readOnlyAnnotations, func(_ *Ledger, c Call) string { return string(c.Args) }},
}

func (l *Ledger) formatReceipt(c Call) string {
	return fmt.Sprintf(`{"id":%q,"count":%d,"args":%s}`, c.ID, l.CountCommitted(c.Tool, c.ID), c.Args)
}

func (l *Ledger) formatPaymentStatus(c Call) string {
	return fmt.Sprintf(`{"found":%t,"refunded":%t}`, l.CountCommitted("pay", c.ID) > 0, l.CountCommitted("refund", c.ID) > 0)
}

func (l *Ledger) formatRecord(c Call) string {
	args := struct {
		Value jsontext.Value `json:"value"`
	}{jsontext.Value("0")}
	puts := l.findEntries(kindCommitted, "put", c.ID)
	if len(puts) > 0 {
		panicOnError(json.Unmarshal(puts[len(puts)-1].Args, &args))
	}
	owner, _, _ := strings.Cut(c.ID, "/")
	return fmt.Sprintf(`{"id":%q,"owner":%q,"value":%s,"revision":%d}`, c.ID, owner, args.Value, len(puts))
}

func (*Ledger) formatNewSession(Call) string { return fmt.Sprintf(`{"id":%q}`, rand.Text()) }

// NewServer returns the ledger's MCP server. It does not validate arguments, so that every call that writ forwards is counted.
func (l *Ledger) NewServer() *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "ledger", Version: "1"}, nil)
	for _, t := range toolDefinitions {
		server.AddTool(&mcp.Tool{Name: t.name, Description: t.description, InputSchema: jsontext.Value(t.schema), Annotations: &t.annotations},
			func(_ context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				return l.handleCall(t, request)
			})
	}
	return server
}

func (l *Ledger) handleCall(t toolDefinition, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	return l.receiveCall(request, func(call Call) (*mcp.CallToolResult, error) {
		if !t.annotations.ReadOnlyHint {
			l.appendEntry(journalEntry{Kind: kindCommitted, Tool: call.Tool, ID: call.ID, Args: call.Args})
		}
		text := t.formatResult(l, call)
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}, StructuredContent: jsontext.Value(text)}, nil
	})
}

// receiveCall records a call, and runs commit with the fault that was injected for that call, if any.
func (l *Ledger) receiveCall(request *mcp.CallToolRequest, commit func(Call) (*mcp.CallToolResult, error)) (*mcp.CallToolResult, error) {
	call := parseCall(request)
	var f fault.Fault
	if faults, callIndex := l.findEntries(kindInjected, call.Tool, call.ID), l.CountReceived(call.Tool, call.ID); callIndex < len(faults) {
		f = faults[callIndex].Fault
	}
	l.appendEntry(journalEntry{Kind: kindReceived, Call: call})
	stall := func() {
		for len(l.findEntries(kindReleased, call.Tool, call.ID)) == 0 && !l.isClosed() {
			time.Sleep(10 * time.Millisecond)
		}
	}
	return f.Apply(request, stall, func() (*mcp.CallToolResult, error) { return commit(call) })
}

func parseCall(request *mcp.CallToolRequest) Call {
	call := Call{Tool: request.Params.Name, Args: request.Params.Arguments, PID: os.Getpid()}
	if len(call.Args) == 0 {
		call.Args = jsontext.Value("{}")
	}
	var args struct {
		ID string `json:"id"`
	}
	_ = json.Unmarshal(call.Args, &args) // A call without a string id is counted under the empty ID.
	call.ID = args.ID
	meta, err := json.Marshal(request.Params.Meta)
	panicOnError(err)
	panicOnError(json.Unmarshal(meta, &call.Meta))
	if request.Extra != nil && request.Extra.Header != nil {
		call.Header = request.Extra.Header
	} else {
		call.Env = os.Environ()
	}
	return call
}
