// Package owner is middleware that enforces writ's decisions inside a tool server. The server must use the MCP Go SDK and store
// its data in PostgreSQL or SQLite.
//
// After [Guard], a tool runs only with a credential from writ for exactly the arguments received. It runs inside a transaction,
// [Tx], that also consumes the operation's approval and stores its outcome. An operation therefore changes the database at most
// once, and writ can always determine whether it did.
package owner

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/events/credential"
	"writ/services/keyset"
)

// Options configures [Guard].
type Options struct {
	// DB is the server's PostgreSQL or SQLite database.
	DB *sql.DB
	// Writ is writ's base URL, such as https://writ.example.com. The verification keys are fetched from it.
	Writ string
	// Audience is this server's url in writ's configuration, or writ:upstream:NAME for an upstream with a command.
	Audience string
}

type middleware struct {
	db       *sql.DB
	keys     *keyset.Set
	audience string
	isSQLite bool
}

// Guard installs the middleware on server. It applies to every tool, including tools added later. Guard creates the table
// writ_outcomes and adds the tool writ_outcome.
func Guard(ctx context.Context, server *mcp.Server, opts Options) error {
	if opts.DB == nil {
		return errors.New("owner: Options.DB is required")
	}
	if opts.Audience == "" {
		return errors.New("owner: Options.Audience is required")
	}
	if err := keyset.CheckURL(opts.Writ); err != nil {
		return fmt.Errorf("owner: Options.Writ: %w", err)
	}
	if _, err := opts.DB.ExecContext(ctx, createTableSQL); err != nil {
		return fmt.Errorf("owner: create writ_outcomes: %w", err)
	}
	isSQLite, err := detectSQLite(ctx, opts.DB)
	if err != nil {
		return err
	}
	jwksURL := strings.TrimSuffix(opts.Writ, "/") + credential.KeysPath
	m := &middleware{opts.DB, keyset.New(func(context.Context) (string, error) { return jwksURL, nil }), opts.Audience, isSQLite}
	server.AddTool(outcomeTool, m.handleOutcomeLookup)
	server.AddReceivingMiddleware(m.wrapHandler)
	return nil
}

// Transaction is the subset of *sql.Tx that a tool may use. Only the middleware commits or rolls back.
type Transaction interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

type (
	callKey struct{}
	txKey   struct{}
)

// Tx returns the transaction of the tool call that ctx belongs to, or nil outside a tool call. The tool's changes are committed
// only if writ authorized the call as an effect and the tool succeeds.
func Tx(ctx context.Context) Transaction {
	tx, _ := ctx.Value(txKey{}).(Transaction)
	return tx
}

// Call returns the verified claims of the request that ctx belongs to.
func Call(ctx context.Context) credential.Claims {
	call, _ := ctx.Value(callKey{}).(credential.Claims)
	return call
}

func (m *middleware) wrapHandler(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		switch method {
		case "tools/call", "resources/read", "prompts/get", "completion/complete":
		default:
			return next(ctx, method, req)
		}
		p, err := m.verifyCredential(ctx, method, req)
		if err != nil {
			return nil, newRefusalError(err.Error())
		}
		ctx = context.WithValue(ctx, callKey{}, p.Claims)
		runTool := func(tx Transaction) (mcp.Result, error) {
			return next(context.WithValue(ctx, txKey{}, tx), method, req)
		}
		switch {
		case method != "tools/call" || p.Tool == credential.OutcomeTool:
			return next(ctx, method, req)
		case p.Read:
			return m.runRead(ctx, runTool)
		}
		return m.runEffect(ctx, p, runTool)
	}
}

// newRefusalError returns an error with the JSON-RPC code that writ interprets as "the tool did not run".
func newRefusalError(cause string) error {
	return &jsonrpc.Error{Code: jsonrpc.CodeInvalidRequest, Message: "refused by the owner kit: " + cause}
}
