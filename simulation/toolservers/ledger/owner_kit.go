package ledger

import (
	"context"
	"encoding/json/jsontext"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/services/owner"
)

// NewOwnerKitServer returns a server whose only tool, pay, is guarded by the owner kit. A payment is a row in the table payments,
// and CountCommitted does not include it. Faults are injected before or after the owner kit's transaction.
func (l *Ledger) NewOwnerKitServer(ctx context.Context, options owner.Options) (*mcp.Server, error) {
	if _, err := options.DB.ExecContext(ctx, `CREATE TABLE payments (id TEXT)`); err != nil {
		return nil, err
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "ledger", Version: "1"}, nil)
	server.AddTool(&mcp.Tool{Name: "pay", InputSchema: jsontext.Value(paySchema)}, func(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		id := parseCall(request).ID
		_, err := owner.Tx(ctx).ExecContext(ctx, `INSERT INTO payments VALUES ($1)`, id)
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: id}}}, err
	})
	err := owner.Guard(ctx, server, options)
	server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
			call, ok := request.(*mcp.CallToolRequest)
			if !ok || call.Params.Name != "pay" {
				return next(ctx, method, request)
			}
			return l.receiveCall(call, func(Call) (*mcp.CallToolResult, error) {
				// A call whose sender has disconnected must still reach the owner kit: only the kit may reject it.
				result, err := next(context.WithoutCancel(ctx), method, request)
				toolResult, _ := result.(*mcp.CallToolResult)
				return toolResult, err
			})
		}
	})
	return server, err
}
