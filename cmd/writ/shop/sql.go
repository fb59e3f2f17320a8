package shop

import (
	"context"
	"database/sql"

	"writ/services/owner"
)

// NewWithOwnerKit returns a shop that stores its data in options.DB and is guarded by the owner kit.
func NewWithOwnerKit(ctx context.Context, options owner.Options) (*Shop, error) {
	for _, tableDefinition := range []string{
		`orders (id TEXT PRIMARY KEY, customer TEXT, item TEXT, payment TEXT, status TEXT)`,
		`refunds (payment TEXT, cents BIGINT)`,
	} {
		if _, err := options.DB.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS "+tableDefinition); err != nil {
			return nil, err
		}
	}
	for _, order := range initialOrders {
		if _, err := options.DB.ExecContext(ctx, `INSERT INTO orders VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING`, order.ID, order.UserID, order.Item, order.PaymentID, order.Status); err != nil {
			return nil, err
		}
	}
	s := newShop(sqlStore{options.DB})
	return s, owner.Guard(ctx, s.Server, options)
}

type sqlStore struct{ db *sql.DB }

func (sqlStore) listOrders(ctx context.Context) ([]Order, error) {
	rows, err := owner.Tx(ctx).QueryContext(ctx, `SELECT id, customer, item, payment, status FROM orders ORDER BY id`)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	var orders []Order
	for rows.Next() {
		var o Order
		if err := rows.Scan(&o.ID, &o.UserID, &o.Item, &o.PaymentID, &o.Status); err != nil {
			return nil, err
		}
		orders = append(orders, o)
	}
	return orders, rows.Err()
}

// cancelOrder checks the status in the UPDATE itself, because the order may have shipped since writ's lookup.
func (sqlStore) cancelOrder(ctx context.Context, orderID string) (bool, error) {
	result, err := owner.Tx(ctx).ExecContext(ctx, `UPDATE orders SET status = 'cancelled' WHERE id = $1 AND status = 'pending'`, orderID)
	if err != nil {
		return false, err
	}
	rowCount, err := result.RowsAffected()
	return rowCount == 1, err
}

func (sqlStore) addRefund(ctx context.Context, paymentID string, cents int64) error {
	_, err := owner.Tx(ctx).ExecContext(ctx, `INSERT INTO refunds VALUES ($1, $2)`, paymentID, cents)
	return err
}

func (sqlStore) sumRefunds(ctx context.Context, paymentID string) (cents int64, err error) {
	err = owner.Tx(ctx).QueryRowContext(ctx, `SELECT COALESCE(SUM(cents), 0) FROM refunds WHERE payment = $1`, paymentID).Scan(&cents)
	return cents, err
}

func (s sqlStore) countEffects(ctx context.Context) (effectCount int, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT (SELECT COUNT(*) FROM refunds) + (SELECT COUNT(*) FROM orders WHERE status = 'cancelled')`).Scan(&effectCount)
	return effectCount, err
}
