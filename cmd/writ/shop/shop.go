// Package shop is a small order service with MCP tools, used by `writ demo` and by tests.
//
// It starts with five orders. Orders 1, 2 and 3 belong to alice, and order 3 has shipped; orders 4 and 5 belong to bob. Order N
// was paid by payment pN. Refunds are not idempotent, so a duplicate call increases the effect count.
package shop

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/services/owner"
)

// ToolsConfig is the `tools` section of the shop's upstream in writ.yaml. It restricts each order to its customer.
const ToolsConfig = `
    tools:
      get_order:
        object: &order
          type: order
          id: args.order_id
          lookup: {tool: get_order, args: {order_id: args.order_id}}
          owner: object.user_id
      list_orders:
        object: {type: user, id: args.user_id, owner: args.user_id}
      cancel_order:
        scope: orders:cancel
        object:
          <<: *order
          require: object.status == "pending"
`

// Order is one purchase.
type Order struct {
	ID        string `json:"order_id"`
	UserID    string `json:"user_id"`
	Item      string `json:"item"`
	PaymentID string `json:"payment_id"`
	Status    string `json:"status"`
}

var initialOrders = []Order{
	{"1", "alice", "desk lamp", "p1", "pending"},
	{"2", "alice", "office chair", "p2", "pending"},
	{"3", "alice", "notebook", "p3", "shipped"},
	{"4", "bob", "kettle", "p4", "pending"},
	{"5", "bob", "teapot", "p5", "pending"},
}

// store holds the shop's data. Each mutation increments the effect count.
type store interface {
	listOrders(ctx context.Context) ([]Order, error)
	// cancelOrder cancels the order if it is pending, and reports whether it was.
	cancelOrder(ctx context.Context, orderID string) (bool, error)
	addRefund(ctx context.Context, paymentID string, cents int64) error
	sumRefunds(ctx context.Context, paymentID string) (cents int64, err error)
	countEffects(ctx context.Context) (int, error)
}

// Shop serves MCP over Streamable HTTP, at any path.
type Shop struct {
	http.Handler
	// Server serves the same tools over any other transport.
	Server *mcp.Server
	store  store
}

func newShop(data store) *Shop {
	s := &Shop{Server: mcp.NewServer(&mcp.Implementation{Name: "shop", Version: "1.0.0"}, nil), store: data}
	readOnly := &mcp.ToolAnnotations{ReadOnlyHint: true}
	mcp.AddTool(s.Server, &mcp.Tool{Name: "get_order", Description: "Get one order.", Annotations: readOnly}, s.getOrder)
	mcp.AddTool(s.Server, &mcp.Tool{Name: "list_orders", Description: "List a customer's orders.", Annotations: readOnly}, s.listOrders)
	mcp.AddTool(s.Server, &mcp.Tool{Name: "find_refund", Description: "Say how much of a payment has been refunded.", Annotations: readOnly}, s.findRefund)
	mcp.AddTool(s.Server, &mcp.Tool{Name: "cancel_order", Description: "Cancel an order that has not shipped."}, s.cancelOrder)
	mcp.AddTool(s.Server, &mcp.Tool{Name: "refund", Description: "Pay money back to a customer."}, s.refundPayment)
	s.Handler = mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return s.Server }, &mcp.StreamableHTTPOptions{Stateless: true, JSONResponse: true})
	return s
}

// CountEffects returns the number of cancellations and refunds made so far.
func (s *Shop) CountEffects(ctx context.Context) (int, error) { return s.store.countEffects(ctx) }

type (
	orderArgs struct {
		OrderID string `json:"order_id"`
	}
	userArgs struct {
		UserID string `json:"user_id"`
	}
	paymentArgs struct {
		PaymentID string `json:"payment_id"`
	}
	refundArgs struct {
		PaymentID string  `json:"payment_id"`
		Amount    float64 `json:"amount" jsonschema:"in dollars and cents"`
	}
	orderList struct {
		Orders []Order `json:"orders"`
	}
	refundStatus struct {
		Found  bool    `json:"found"`
		Amount float64 `json:"amount"`
	}
)

// findOrders returns the orders that satisfy match and belong to the calling subject. Without the owner kit there is no subject,
// and all matching orders are returned.
func (s *Shop) findOrders(ctx context.Context, match func(Order) bool) ([]Order, error) {
	all, err := s.store.listOrders(ctx)
	found, subject := []Order{}, owner.Call(ctx).Subject
	for _, o := range all {
		if match(o) && (subject == "" || subject == o.UserID) {
			found = append(found, o)
		}
	}
	return found, err
}

func (s *Shop) findOrder(ctx context.Context, match func(Order) bool) (Order, error) {
	found, err := s.findOrders(ctx, match)
	if err != nil {
		return Order{}, err
	}
	if len(found) == 0 {
		return Order{}, errors.New("no such order: no order has the requested order ID or payment ID") // The ID is omitted: it is a call's argument.
	}
	return found[0], nil
}

func (s *Shop) getOrder(ctx context.Context, _ *mcp.CallToolRequest, args orderArgs) (*mcp.CallToolResult, Order, error) {
	order, err := s.findOrder(ctx, func(o Order) bool { return o.ID == args.OrderID })
	return nil, order, err
}

func (s *Shop) listOrders(ctx context.Context, _ *mcp.CallToolRequest, args userArgs) (*mcp.CallToolResult, orderList, error) {
	orders, err := s.findOrders(ctx, func(o Order) bool { return o.UserID == args.UserID })
	return nil, orderList{orders}, err
}

func (s *Shop) cancelOrder(ctx context.Context, req *mcp.CallToolRequest, args orderArgs) (*mcp.CallToolResult, Order, error) {
	_, order, err := s.getOrder(ctx, req, args)
	if err != nil {
		return nil, order, err
	}
	pending, err := s.store.cancelOrder(ctx, order.ID)
	if err == nil && !pending {
		err = fmt.Errorf("order %s is not pending", order.ID)
	}
	order.Status = "cancelled"
	return nil, order, err
}

func (s *Shop) refundPayment(ctx context.Context, _ *mcp.CallToolRequest, args refundArgs) (*mcp.CallToolResult, refundArgs, error) {
	if _, err := s.findOrder(ctx, func(o Order) bool { return o.PaymentID == args.PaymentID }); err != nil {
		return nil, args, err
	}
	cents := math.Round(args.Amount * 100)
	if cents < 1 || cents > 1e9 || cents/100 != args.Amount {
		// The amount is omitted: it is a call's argument.
		return nil, args, errors.New("the amount must be whole cents, from 0.01 to 10000000")
	}
	return nil, args, s.store.addRefund(ctx, args.PaymentID, int64(cents))
}

func (s *Shop) findRefund(ctx context.Context, _ *mcp.CallToolRequest, args paymentArgs) (*mcp.CallToolResult, refundStatus, error) {
	if _, err := s.findOrder(ctx, func(o Order) bool { return o.PaymentID == args.PaymentID }); err != nil {
		return nil, refundStatus{}, err
	}
	cents, err := s.store.sumRefunds(ctx, args.PaymentID)
	return nil, refundStatus{cents > 0, float64(cents) / 100}, err
}
