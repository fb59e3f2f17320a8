package owner

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync"
)

// detectSQLite reports whether db is SQLite. It returns an error if db is neither SQLite nor PostgreSQL.
func detectSQLite(ctx context.Context, db *sql.DB) (bool, error) {
	var version string
	errPostgres := db.QueryRowContext(ctx, "SELECT current_setting('server_version')").Scan(&version)
	if errPostgres == nil {
		return false, nil
	}
	if err := db.QueryRowContext(ctx, "SELECT sqlite_version()").Scan(&version); err != nil {
		return false, fmt.Errorf("owner: Options.DB is neither PostgreSQL nor SQLite: both version queries failed: %w", errors.Join(errPostgres, err))
	}
	return true, nil
}

// setQueryOnly makes conn reject writes until reset is called. SQLite drivers accept TxOptions.ReadOnly but do not enforce it.
func setQueryOnly(ctx context.Context, conn *sql.Conn) (reset func(), err error) {
	reset = func() {
		if _, err := conn.ExecContext(context.WithoutCancel(ctx), "PRAGMA query_only = OFF"); err != nil {
			_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // removes conn from the pool
		}
	}
	_, err = conn.ExecContext(ctx, "PRAGMA query_only = ON")
	return reset, err
}

// sqliteTransaction is an effect's Transaction on SQLite. After some errors, such as ON CONFLICT ROLLBACK or a full disk, SQLite
// rolls back automatically and would autocommit each later statement. With this wrapper, those statements fail with sql.ErrTxDone.
type sqliteTransaction struct {
	tx          *sql.Tx
	operationID string
	// mu prevents other statements from running between lockAndCheck and the statement that it guards.
	mu sync.Mutex
}

// lockAndCheck locks t.mu, and rolls back t.tx if the operation's uncommitted row no longer exists.
func (t *sqliteTransaction) lockAndCheck(ctx context.Context) (unlock func()) {
	t.mu.Lock()
	var state string
	err := t.tx.QueryRowContext(context.WithoutCancel(ctx), selectStateSQL, t.operationID).Scan(&state)
	if err != nil || state != stateRunning {
		_ = t.tx.Rollback() // fails if SQLite already rolled back, but still marks t.tx as done
	}
	return t.mu.Unlock
}

func (t *sqliteTransaction) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	defer t.lockAndCheck(ctx)()
	return t.tx.ExecContext(ctx, query, args...)
}

func (t *sqliteTransaction) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	defer t.lockAndCheck(ctx)()
	return t.tx.QueryContext(ctx, query, args...)
}

func (t *sqliteTransaction) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	defer t.lockAndCheck(ctx)()
	return t.tx.QueryRowContext(ctx, query, args...)
}
