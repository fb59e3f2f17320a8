// Package retail is an MCP server for the retail domain of τ²-bench, whose records, tool definitions and tasks it loads from a
// directory. It neither authenticates callers nor requests confirmation, so only writ prevents one customer from accessing
// another's orders.
package retail

import (
	"slices"
	"strconv"
)

// Records holds the orders and users by ID.
type Records struct {
	Orders map[string]Order `json:"orders"`
	Users  map[string]User  `json:"users"`
}

// Order is a purchase and the changes that were requested for it.
type Order struct {
	ID           string  `json:"order_id"`
	UserID       string  `json:"user_id"`
	Address      Address `json:"address"`
	Items        []Item  `json:"items"`
	Status       string  `json:"status"`
	Fulfillments []struct {
		TrackingIDs []string `json:"tracking_id"`
		ItemIDs     []string `json:"item_ids"`
	} `json:"fulfillments"`
	PaymentHistory []Transaction `json:"payment_history"`

	CancelReason       string   `json:"cancel_reason,omitzero"`
	ExchangeItemIDs    []string `json:"exchange_items,omitzero"`
	ExchangeNewItemIDs []string `json:"exchange_new_items,omitzero"`
	ExchangeMethodID   string   `json:"exchange_payment_method_id,omitzero"`
	ExchangeDifference *float64 `json:"exchange_price_difference,omitzero"`
	ReturnItemIDs      []string `json:"return_items,omitzero"`
	ReturnMethodID     string   `json:"return_payment_method_id,omitzero"`
}

// Address is a shipping address.
type Address struct {
	Line1   string `json:"address1"`
	Line2   string `json:"address2"`
	City    string `json:"city"`
	Country string `json:"country"`
	State   string `json:"state"`
	Zip     string `json:"zip"`
}

// Item is a line of an order.
type Item struct {
	Name      string            `json:"name"`
	ProductID string            `json:"product_id"`
	ID        string            `json:"item_id"`
	Price     float64           `json:"price"`
	Options   map[string]string `json:"options"`
}

// Transaction is a payment or a refund.
type Transaction struct {
	Type            string  `json:"transaction_type"`
	Amount          float64 `json:"amount"`
	PaymentMethodID string  `json:"payment_method_id"`
}

// User is a customer.
type User struct {
	ID   string `json:"user_id"`
	Name struct {
		First string `json:"first_name"`
		Last  string `json:"last_name"`
	} `json:"name"`
	Address        Address                  `json:"address"`
	Email          string                   `json:"email"`
	PaymentMethods map[string]PaymentMethod `json:"payment_methods"`
	OrderIDs       []string                 `json:"orders"`
}

// PaymentMethod is one of a user's payment methods. Balance is nil except for a gift card.
type PaymentMethod struct {
	Source   string   `json:"source"`
	ID       string   `json:"id"`
	Brand    string   `json:"brand,omitzero"`
	LastFour string   `json:"last_four,omitzero"`
	Balance  *float64 `json:"balance,omitzero"`
}

func (m PaymentMethod) canCover(amount float64) bool { return m.Balance == nil || *m.Balance >= amount }

type product struct {
	Name     string             `json:"name"`
	ID       string             `json:"product_id"`
	Variants map[string]variant `json:"variants"`
}

type variant struct {
	ID        string            `json:"item_id"`
	Options   map[string]string `json:"options"`
	Available bool              `json:"available"`
	Price     float64           `json:"price"`
}

// findItemIndex returns the index of the first item with the given id, or -1.
func (o *Order) findItemIndex(id string) int {
	return slices.IndexFunc(o.Items, func(item Item) bool { return item.ID == id })
}

// roundToCents rounds the exact binary value of x to two decimals. Scaling by 100 would round differently.
func roundToCents(x float64) float64 {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'f', 2, 64), 64) // FormatFloat's output always parses.
	return rounded
}
