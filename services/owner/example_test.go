package owner_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/services/owner"
)

type cancelOrderArgs struct {
	OrderID int64 `json:"order_id"`
}

// cancelOrder is an ordinary tool handler. It writes through owner.Tx, and
// restricts the update to the subject that owner.Call reports.
func cancelOrder(ctx context.Context, _ *mcp.CallToolRequest, args cancelOrderArgs) (*mcp.CallToolResult, any, error) {
	var status string
	err := owner.Tx(ctx).QueryRowContext(ctx,
		`UPDATE orders SET status = 'cancelled' WHERE id = $1 AND customer = $2 RETURNING status`,
		args.OrderID, owner.Call(ctx).Subject).Scan(&status)
	return nil, map[string]string{"status": status}, err
}

// This example guards a server, and then calls one of its tools without going through writ.
func ExampleGuard() {
	ctx := context.Background()
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		log.Fatal(err)
	}
	db.SetMaxOpenConns(1) // each connection to :memory: opens a separate database

	server := mcp.NewServer(&mcp.Implementation{Name: "shop"}, nil)
	err = owner.Guard(ctx, server, owner.Options{DB: db, Writ: "http://127.0.0.1:7420", Audience: "writ:upstream:shop"})
	if err != nil {
		log.Fatal(err)
	}
	mcp.AddTool(server, &mcp.Tool{Name: "cancel_order"}, cancelOrder)

	clientTransport, serverTransport := mcp.NewInMemoryTransports()
	if _, err := server.Connect(ctx, serverTransport, nil); err != nil {
		log.Fatal(err)
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "direct"}, nil).Connect(ctx, clientTransport, nil)
	if err != nil {
		log.Fatal(err)
	}
	_, err = session.CallTool(ctx, &mcp.CallToolParams{Name: "cancel_order", Arguments: cancelOrderArgs{OrderID: 17}})
	fmt.Println(err)
	_, _ = session.Close(), db.Close()
	// Output: calling "tools/call": refused by the owner kit: the call has no credential from writ; set owner_kit: true on this upstream
}
