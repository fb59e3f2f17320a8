package mcpwire

import (
	"slices"
	"strconv"
)

// The MCP revisions that writ prefers. ModernRevision has no handshake and no session.
const (
	ModernRevision = "2026-07-28"
	LegacyRevision = "2025-11-25"
)

// Revisions lists all supported MCP revisions, newest first.
var Revisions = []string{ModernRevision, LegacyRevision, "2025-06-18", "2025-03-26", "2024-11-05"}

// IsLegacy reports whether revision is a supported revision that requires the initialize handshake.
func IsLegacy(revision string) bool { return slices.Contains(Revisions[1:], revision) }

// The MCP methods that several packages use.
const (
	CallTool     = "tools/call"
	GetPrompt    = "prompts/get"
	ReadResource = "resources/read"
	Subscribe    = "resources/subscribe"
	Unsubscribe  = "resources/unsubscribe"
	Listen       = "subscriptions/listen"
	Discover     = "server/discover"
	Initialize   = "initialize"
	SetLevel     = "logging/setLevel"

	Initialized      = "notifications/initialized"
	Cancelled        = "notifications/cancelled"
	Progress         = "notifications/progress"
	Log              = "notifications/message"
	Acknowledged     = "notifications/subscriptions/acknowledged"
	ToolsChanged     = "notifications/tools/list_changed"
	PromptsChanged   = "notifications/prompts/list_changed"
	ResourcesChanged = "notifications/resources/list_changed"
	ResourceUpdated  = "notifications/resources/updated"
)

// Keys of _meta that the protocol defines.
const (
	MetaPrefix       = "io.modelcontextprotocol/"
	MetaRevision     = MetaPrefix + "protocolVersion"
	MetaClient       = MetaPrefix + "clientInfo"
	MetaServer       = MetaPrefix + "serverInfo"
	MetaCapabilities = MetaPrefix + "clientCapabilities"
	MetaLogLevel     = MetaPrefix + "logLevel"
	MetaSubscription = MetaPrefix + "subscriptionId"
	MetaProgress     = "progressToken"
)

// Error codes of JSON-RPC and of MCP.
const (
	CodeParse             = -32700
	CodeInvalidRequest    = -32600
	CodeNoMethod          = -32601
	CodeInvalidParams     = -32602
	CodeInternal          = -32603
	CodeLegacyNoResource  = -32002
	CodeHeaderMismatch    = -32020
	CodeMissingCapability = -32021
	CodeRevision          = -32022
	CodeURLRequired       = -32042
)

// Message is a JSON-RPC request, notification or response. Absent parts are nil.
type Message struct {
	ID     []byte
	Method string
	Params []byte
	Result []byte
	Error  []byte
}

// ToMessage interprets o as a JSON-RPC message. A null id, result or error is treated as absent.
func (o Object) ToMessage() Message {
	getNonNull := func(name string) []byte {
		if v := o.Get(name); string(v) != "null" {
			return v
		}
		return nil
	}
	return Message{ID: getNonNull("id"), Method: o.GetString("method"), Params: getNonNull("params"), Result: getNonNull("result"), Error: getNonNull("error")}
}

// IsResponse reports whether m is a response.
func (m Message) IsResponse() bool { return m.Method == "" && (m.Result != nil || m.Error != nil) }

// Append appends m's text to dst, on one line.
func (m Message) Append(dst []byte) []byte {
	start := len(dst)
	dst = slices.Grow(dst, 56+len(m.ID)+len(m.Method)+len(m.Params)+len(m.Result)+len(m.Error))
	dst = append(dst, `{"jsonrpc":"2.0"`...)
	if m.ID != nil {
		dst = append(append(dst, `,"id":`...), m.ID...)
	}
	switch {
	case m.Method != "":
		dst = AppendQuote(append(dst, `,"method":`...), m.Method)
		if m.Params != nil {
			dst = append(append(dst, `,"params":`...), m.Params...)
		}
	case m.Error != nil:
		dst = append(append(dst, `,"error":`...), m.Error...)
	default:
		dst = append(append(dst, `,"result":`...), m.Result...)
	}
	ReplaceLineBreaks(dst[start:])
	return append(dst, '}')
}

// AppendWithObject appends m's text to dst, on one line, with value as its params or, if m has no method, as its result. It copies
// the members of value once, whereas Append with value.Encode() would copy them twice.
func (m Message) AppendWithObject(dst []byte, value Object) []byte {
	start := len(dst)
	dst = slices.Grow(dst, 56+len(m.ID)+len(m.Method)+value.estimateSize())
	m.Params, m.Result, m.Error = []byte{}, nil, nil
	dst = m.Append(dst)
	dst = value.Append(dst[:len(dst)-1])
	ReplaceLineBreaks(dst[start:])
	return append(dst, '}')
}

// EncodeError returns a JSON-RPC error object. data may be nil.
func EncodeError(code int, message string, data []byte) []byte {
	o := Object{{"code", strconv.AppendInt(nil, int64(code), 10)}, {"message", Quote(message)}}
	if data != nil {
		o = append(o, Member{"data", data})
	}
	return o.Encode()
}

// ParseErrorCode returns the code of a JSON-RPC error object, or 0.
func ParseErrorCode(rpcError []byte) int {
	code, _ := strconv.Atoi(string(Split(rpcError).Get("code")))
	return code
}

// FindMissingCapability returns the capability that a client needs to handle a server's request with method and params, as a
// capabilities object. It returns nil if capabilities already includes it.
func FindMissingCapability(capabilities Object, method string, params []byte) Object {
	buildCapability := func(name, value string) Object { return Object{{name, []byte(value)}} }
	switch method {
	case "roots/list":
		if capabilities.GetObject("roots") == nil {
			return buildCapability("roots", `{}`)
		}
	case "sampling/createMessage":
		if capabilities.GetObject("sampling") == nil {
			return buildCapability("sampling", `{}`)
		}
	case "elicitation/create":
		modes := capabilities.GetObject("elicitation")
		if Split(params).GetString("mode") == "url" {
			if modes.Get("url") == nil {
				return buildCapability("elicitation", `{"url":{}}`)
			}
		} else if modes == nil || modes.Get("form") == nil && modes.Get("url") != nil {
			return buildCapability("elicitation", `{"form":{}}`)
		}
	default:
		return buildCapability("experimental", string(Object{{method, []byte(`{}`)}}.Encode()))
	}
	return nil
}
