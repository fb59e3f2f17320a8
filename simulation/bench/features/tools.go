package main

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// defaultConfig has a separate tool for each feature.
const defaultConfig = `
approvals: {hold: 1ms, ttl: 1h}
upstreams:
  shop:
    url: ${SHOP_URL}
    tenants: ["*"]
    instance: shared
    tools:
      get: {kind: read}
      fetch: {kind: read, untrusted: true}
      pay: {compensate: {tool: refund, args: {id: args.id}}}
      put: {object: {type: thing, id: args.id}}
      change: {object: {type: thing, id: args.id, lookup: {tool: get, args: {id: args.id}}, owner: object.owner}}
  narrow:
    url: ${SHOP_URL}
    prefix: narrow_
    tenants: ["*"]
    instance: shared
    concurrency: 4
rules:
  - {tools: [ask], then: approve}
  - {tools: [ruled], when: args.amount > 100, then: deny}
  - {then: allow}
`

const toolSchema = `{"type":"object","required":["id"],"properties":{"id":{"type":"string"},"amount":{"type":"number"},"want":{"type":"string"},
	"size":{"type":"integer"},"text":{"type":"string"},"rows":{"type":"array","items":{"type":"object","properties":{"sku":{"type":"string"}}}}}}`

var implementation = &mcp.Implementation{Name: "features", Version: "1"}

// startToolServer starts a server whose tools do nothing but return the requested padding.
func startToolServer() *httptest.Server {
	s := mcp.NewServer(implementation, nil)
	for _, name := range []string{"get", "fetch", "pay", "refund", "put", "change", "ask", "ruled"} {
		s.AddTool(&mcp.Tool{Name: name, InputSchema: jsontext.Value(toolSchema)}, func(_ context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			var args struct {
				ID          string `json:"id"`
				PaddingKind string `json:"want"`
				PaddingSize int    `json:"size"`
			}
			err := json.Unmarshal(r.Params.Arguments, &args)
			result := fmt.Appendf(nil, `{"id":%q,"owner":"dana"%s}`, args.ID, buildPadding(args.PaddingKind, args.PaddingSize))
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "done"}}, StructuredContent: jsontext.Value(result)}, err
		})
	}
	return serveMCP(s)
}

// serveMCP serves s in the SDK's fastest mode: stateless, with JSON responses.
func serveMCP(s *mcp.Server) *httptest.Server {
	options := &mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true, MaxRequestBodyBytes: 16 << 20}
	return httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return s }, options))
}

var paddingCache sync.Map

// buildPadding returns an additional JSON object member of about size bytes. For the kind "text" it is one string, and for "rows"
// an array of small objects.
func buildPadding(kind string, size int) string {
	if kind == "" {
		return ""
	}
	cacheKey := fmt.Sprint(kind, size)
	if cached, ok := paddingCache.Load(cacheKey); ok {
		return cached.(string)
	}
	words := strings.Fields(`the parcel was damaged and a customer asked for her money back, so we agreed to refund it by Friday.\n`)
	random := rand.New(rand.NewPCG(1, 2))
	var b strings.Builder
	for b.Len() < size {
		if word := words[random.IntN(len(words))]; kind == "text" {
			b.WriteString(word + " ")
		} else {
			fmt.Fprintf(&b, `{"sku":"%08x","name":"%s","price":%d.95,"count":%d,"in_stock":true},`, random.Uint32(), word, random.IntN(500), random.IntN(9))
		}
	}
	member := `,"text":"` + b.String() + `"`
	if kind == "rows" {
		member = `,"rows":[` + strings.TrimSuffix(b.String(), ",") + `]`
	}
	paddingCache.Store(cacheKey, member)
	return member
}

// buildArguments returns about 200 bytes of arguments that are unique for n.
func buildArguments(n int) []byte {
	return fmt.Appendf(nil, `{"id":"%d","amount":20.25%s}`, n, buildPadding("text", 160))
}
