package retail

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/simulation/toolservers/fault"
)

// Shop is the retail service. Records are replaced, never modified in place, so copies of the maps may share them.
type Shop struct {
	// SelectFault, if set before the first call, returns the fault to inject into each call. Stall faults do not block.
	SelectFault func(tool string, isWrite bool) fault.Fault

	tools    []toolDefinition
	products map[string]product
	initial  Records

	mu         sync.Mutex
	current    Records
	writeCount int
}

type toolDefinition struct {
	Name        string         `json:"name"`
	Description string         `json:"description"`
	Schema      jsontext.Value `json:"inputSchema"`
	IsWrite     bool           `json:"writes"`
}

// arguments is the union of all tools' arguments.
type arguments struct {
	Address         `json:",inline"`
	OrderID         string   `json:"order_id"`
	UserID          string   `json:"user_id"`
	ProductID       string   `json:"product_id"`
	ItemID          string   `json:"item_id"`
	ItemIDs         []string `json:"item_ids"`
	NewItemIDs      []string `json:"new_item_ids"`
	PaymentMethodID string   `json:"payment_method_id"`
	Reason          string   `json:"reason"`
	Email           string   `json:"email"`
	FirstName       string   `json:"first_name"`
	LastName        string   `json:"last_name"`
	Expression      string   `json:"expression"`
}

type toolHandler func(*Shop, arguments) (string, error)

var handlersByTool = map[string]toolHandler{
	"calculate":                evaluateExpression,
	"find_user_id_by_email":    (*Shop).findUserByEmail,
	"find_user_id_by_name_zip": (*Shop).findUserByName,
	"get_item_details":         (*Shop).getItemDetails,
	"get_order_details":        func(s *Shop, a arguments) (string, error) { return encodeRecord(s.current.Orders, "order", a.OrderID) },
	"get_product_details":      func(s *Shop, a arguments) (string, error) { return encodeRecord(s.products, "product", a.ProductID) },
	"get_user_details":         func(s *Shop, a arguments) (string, error) { return encodeRecord(s.current.Users, "customer", a.UserID) },
	"list_all_product_types":   (*Shop).listProductTypes,
	"transfer_to_human_agents": func(*Shop, arguments) (string, error) { return "Transfer successful", nil },

	"cancel_pending_order":           newOrderHandler((*orderUpdate).cancelOrder, statusPending),
	"modify_pending_order_address":   newOrderHandler((*orderUpdate).changeAddress, statusPending, statusModified),
	"modify_pending_order_payment":   newOrderHandler((*orderUpdate).changePaymentMethod, statusPending, statusModified),
	"modify_pending_order_items":     newOrderHandler((*orderUpdate).replaceItems, statusPending),
	"exchange_delivered_order_items": newOrderHandler((*orderUpdate).requestExchange, statusDelivered),
	"return_delivered_order_items":   newOrderHandler((*orderUpdate).requestReturn, statusDelivered),
	"modify_user_address":            (*Shop).changeUserAddress,
}

// Load returns a shop initialized from db.json and tools.json in dir. It never writes to dir.
func Load(dir string) (*Shop, error) {
	var s Shop
	var db struct {
		Records  `json:",inline"`
		Products map[string]product `json:"products"`
	}
	if err := readJSON(filepath.Join(dir, "db.json"), &db); err != nil {
		return nil, err
	}
	if err := readJSON(filepath.Join(dir, "tools.json"), &s.tools); err != nil {
		return nil, err
	}
	for _, tool := range s.tools {
		if handlersByTool[tool.Name] == nil {
			return nil, fmt.Errorf("tools.json defines tool %s, which has no handler", tool.Name)
		}
	}
	s.products, s.initial, s.current = db.Products, db.Records, Records{maps.Clone(db.Orders), maps.Clone(db.Users)}
	return &s, nil
}

func readJSON[T any](path string, v *T) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, v)
}

// NewServer returns the shop's MCP server. Reads differ from writes only in their readOnlyHint annotation.
func (s *Shop) NewServer() *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "retail", Version: "1"}, nil)
	for _, tool := range s.tools {
		server.AddTool(
			&mcp.Tool{Name: tool.Name, Description: tool.Description, InputSchema: tool.Schema, Annotations: &mcp.ToolAnnotations{ReadOnlyHint: !tool.IsWrite}},
			func(_ context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				var f fault.Fault
				if s.SelectFault != nil {
					f = s.SelectFault(tool.Name, tool.IsWrite)
				}
				return f.Apply(request, func() {}, func() (*mcp.CallToolResult, error) {
					text, err := s.callTool(tool, request.Params.Arguments)
					if err != nil {
						text = err.Error()
					}
					return &mcp.CallToolResult{IsError: err != nil, Content: []mcp.Content{&mcp.TextContent{Text: text}}}, nil
				})
			})
	}
	return server
}

func (s *Shop) callTool(tool toolDefinition, rawArgs []byte) (string, error) {
	var a arguments
	if err := json.Unmarshal(rawArgs, &a); err != nil {
		return "", err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if tool.IsWrite {
		s.writeCount++
	}
	return handlersByTool[tool.Name](s, a)
}

// WriteCount returns the number of calls of write tools that the shop has executed or rejected.
func (s *Shop) WriteCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.writeCount
}

// IsWrite reports whether tool modifies records.
func (s *Shop) IsWrite(tool string) bool {
	return slices.ContainsFunc(s.tools, func(d toolDefinition) bool { return d.Name == tool && d.IsWrite })
}
