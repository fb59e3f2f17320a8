package owner

import (
	"context"
	"database/sql"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"writ/events/credential"
)

// An operation's row serves as its lock, the record of its consumed approval, and its outcome. An effect and a status lookup both
// begin by inserting the row, so the primary key orders them and blocks the second until the first commits.
const (
	createTableSQL = `CREATE TABLE IF NOT EXISTS writ_outcomes (
		operation TEXT PRIMARY KEY,
		state TEXT NOT NULL,
		tenant TEXT NOT NULL,
		subject TEXT NOT NULL,
		tool TEXT NOT NULL DEFAULT '',
		args_sha256 TEXT NOT NULL DEFAULT '',
		approval TEXT NOT NULL DEFAULT '',
		result TEXT NOT NULL DEFAULT '',
		created BIGINT NOT NULL)`
	insertRowSQL = `INSERT INTO writ_outcomes (operation, state, tenant, subject, created)
		VALUES ($1, $2, $3, $4, $5) ON CONFLICT (operation) DO NOTHING`
	updateOutcomeSQL = `UPDATE writ_outcomes SET state = $1, tool = $2, args_sha256 = $3, approval = $4, result = $5
		WHERE operation = $6 AND state = $7`
	selectStateSQL = `SELECT state FROM writ_outcomes WHERE operation = $1`
	selectRowSQL   = `SELECT state, tool, args_sha256, result FROM writ_outcomes WHERE operation = $1`
)

// stateRunning is the state of an effect's row inside its transaction. It is committed only if the tool executes COMMIT itself.
const stateRunning = "running"

var (
	errRolledBack     = errors.New("the database rolled the transaction back before the tool returned")
	errCommittedEarly = errors.New("the tool committed the owner kit's transaction itself, so the operation's outcome is unknown")
)

type outcomeRow struct{ state, tool, argumentsHash, result string }

// claimOperation inserts the operation's row with state and returns nil. If the row already exists, it returns that row.
func claimOperation(ctx context.Context, db Transaction, call credential.Claims, state string) (*outcomeRow, error) {
	insertResult, err := db.ExecContext(ctx, insertRowSQL, call.Operation, state, call.Tenant, call.Subject, time.Now().Unix())
	if err != nil {
		return nil, fmt.Errorf("claim operation %s in writ_outcomes: %w", call.Operation, err)
	}
	if n, err := insertResult.RowsAffected(); err != nil || n == 1 {
		return nil, err
	}
	r := new(outcomeRow)
	err = db.QueryRowContext(ctx, selectRowSQL, call.Operation).Scan(&r.state, &r.tool, &r.argumentsHash, &r.result)
	if r.state == stateRunning {
		return nil, errCommittedEarly
	}
	return r, err
}

// runRead runs a tool in a read-only transaction.
func (m *middleware) runRead(ctx context.Context, runTool func(Transaction) (mcp.Result, error)) (mcp.Result, error) {
	conn, err := m.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	if m.isSQLite {
		reset, err := setQueryOnly(ctx, conn)
		defer reset()
		if err != nil {
			return nil, err
		}
	}
	tx, err := conn.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
	if err != nil {
		return nil, err
	}
	defer func() { _ = tx.Rollback() }()
	return runTool(tx)
}

// runEffect runs a tool and stores its outcome in one transaction. If the operation already has a row, it returns the stored
// result instead. After an error, writ's status lookup finds either a committed outcome or no row.
func (m *middleware) runEffect(ctx context.Context, p *credential.Payload, runTool func(Transaction) (mcp.Result, error)) (mcp.Result, error) {
	tx, err := m.db.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	defer func() { _ = tx.Rollback() }()
	existing, err := claimOperation(ctx, tx, p.Claims, stateRunning)
	if err != nil {
		return nil, err
	}
	if existing != nil {
		return existing.replayResult(p)
	}
	if _, err := tx.ExecContext(ctx, "SAVEPOINT writ_effect"); err != nil {
		return nil, err
	}
	var toolTx Transaction = tx
	if m.isSQLite {
		toolTx = &sqliteTransaction{tx: tx, operationID: p.Operation}
	}
	response, err := runTool(toolTx)
	result, ok := response.(*mcp.CallToolResult)
	if err != nil || !ok || result == nil || result.NeedsInput() {
		return response, err
	}
	if err := commitOutcome(ctx, tx, p, result); err != nil {
		return nil, fmt.Errorf("store the outcome of operation %s: %w", p.Operation, err)
	}
	return result, nil
}

// commitOutcome stores result and commits tx. If result is an error, it first rolls back the tool's changes.
func commitOutcome(ctx context.Context, tx *sql.Tx, p *credential.Payload, result *mcp.CallToolResult) error {
	state := credential.Committed
	if result.IsError {
		state = credential.Failed
		if _, err := tx.ExecContext(ctx, "ROLLBACK TO SAVEPOINT writ_effect"); err != nil {
			return err
		}
	}
	resultJSON, err := result.MarshalJSON()
	if err != nil {
		return err
	}
	updateResult, err := tx.ExecContext(ctx, updateOutcomeSQL, state, p.Tool, p.ArgumentsHash, p.Approval, string(resultJSON), p.Operation, stateRunning)
	if err != nil {
		return err
	}
	if rowCount, err := updateResult.RowsAffected(); err != nil || rowCount != 1 {
		return errors.Join(errRolledBack, err)
	}
	return tx.Commit()
}

// replayResult returns the stored result, if the row belongs to the call that p describes.
func (r *outcomeRow) replayResult(p *credential.Payload) (mcp.Result, error) {
	if r.state == credential.Absent {
		return nil, newRefusalError(fmt.Sprintf("a status lookup reported operation %s as absent, so the operation can no longer run", p.Operation))
	}
	// These errors omit the stored tool and arguments hash, because the row may belong to another subject.
	if r.tool != p.Tool {
		return nil, newRefusalError(fmt.Sprintf("operation ID %s was used for another call, with a tool other than %q", p.Operation, p.Tool))
	}
	if r.argumentsHash != p.ArgumentsHash {
		return nil, newRefusalError(fmt.Sprintf("operation ID %s was used for another call of tool %q, with different arguments", p.Operation, p.Tool))
	}
	result := new(mcp.CallToolResult)
	return result, result.UnmarshalJSON([]byte(r.result))
}

var outcomeTool = &mcp.Tool{
	Name:        credential.OutcomeTool,
	Description: "For writ only: returns the outcome of an operation. An operation that is reported as absent can no longer run.",
	InputSchema: jsontext.Value(`{"type":"object","properties":{"operation":{"type":"string"}},"required":["operation"]}`),
}

// handleOutcomeLookup implements outcomeTool. If the operation has no row, it inserts one with state absent, which prevents a late
// delivery from running.
func (m *middleware) handleOutcomeLookup(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	var args struct {
		Operation string `json:"operation"`
	}
	call := Call(ctx)
	if json.Unmarshal(req.Params.Arguments, &args) != nil { // The decoding error could quote the arguments.
		return nil, newRefusalError("the arguments must be a JSON object whose operation member is a string")
	}
	if args.Operation != call.Operation { // The error omits args.Operation, because errors never quote arguments.
		return nil, newRefusalError(fmt.Sprintf("the credential is for another operation: it authorizes %s, which differs from the operation argument", call.Operation))
	}
	existing, err := claimOperation(ctx, m.db, call, credential.Absent)
	if err != nil {
		return nil, err
	}
	outcome := credential.Outcome{State: credential.Absent}
	if existing != nil && existing.result != "" {
		outcome = credential.Outcome{State: existing.state, Result: jsontext.Value(existing.result)}
	}
	raw, err := json.Marshal(outcome)
	return &mcp.CallToolResult{StructuredContent: jsontext.Value(raw), Content: []mcp.Content{&mcp.TextContent{Text: outcome.State}}}, err
}
