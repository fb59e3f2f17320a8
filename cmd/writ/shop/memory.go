package shop

import (
	"context"
	"slices"
	"sync"
)

// NewInMemory returns a shop that stores its data in memory and does not authenticate callers, like most tool servers.
func NewInMemory() *Shop {
	return newShop(&memoryStore{allOrders: slices.Clone(initialOrders), refundedCentsByPayment: map[string]int64{}})
}

type memoryStore struct {
	mu                     sync.Mutex
	allOrders              []Order
	refundedCentsByPayment map[string]int64
	effectCount            int
}

func (m *memoryStore) listOrders(context.Context) ([]Order, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.allOrders), nil
}

func (m *memoryStore) cancelOrder(_ context.Context, orderID string) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	i := slices.IndexFunc(m.allOrders, func(o Order) bool { return o.ID == orderID && o.Status == "pending" })
	if i >= 0 {
		m.allOrders[i].Status = "cancelled"
		m.effectCount++
	}
	return i >= 0, nil
}

func (m *memoryStore) addRefund(_ context.Context, paymentID string, cents int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.refundedCentsByPayment[paymentID] += cents
	m.effectCount++
	return nil
}

func (m *memoryStore) sumRefunds(_ context.Context, paymentID string) (int64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.refundedCentsByPayment[paymentID], nil
}

func (m *memoryStore) countEffects(context.Context) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.effectCount, nil
}
