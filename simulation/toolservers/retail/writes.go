package retail

import (
	"fmt"
	"maps"
	"slices"
)

const (
	statusPending   = "pending"
	statusModified  = "pending (item modified)"
	statusDelivered = "delivered"
)

// orderUpdate is a private copy of an order and its owner, which replaces the originals only if the write succeeds.
type orderUpdate struct {
	Order
	owner    User
	products map[string]product
}

// newOrderHandler returns a handler that applies write to an order whose status is one of statuses.
func newOrderHandler(write func(*orderUpdate, arguments) error, statuses ...string) toolHandler {
	return func(s *Shop, a arguments) (string, error) {
		order, ok := s.current.Orders[a.OrderID]
		if !ok {
			return "", fmt.Errorf("order %.80q does not exist", a.OrderID)
		}
		if !slices.Contains(statuses, order.Status) {
			return "", fmt.Errorf("the order's status is %q, expected one of %q for order %s", order.Status, statuses, a.OrderID)
		}
		u := orderUpdate{order, s.current.Users[order.UserID], s.products}
		u.Items, u.PaymentHistory, u.owner.PaymentMethods = slices.Clone(u.Items), slices.Clone(u.PaymentHistory), maps.Clone(u.owner.PaymentMethods)
		if err := write(&u, a); err != nil {
			return "", err
		}
		s.current.Orders[u.ID], s.current.Users[u.UserID] = u.Order, u.owner
		return encodeJSON(u.Order)
	}
}

// addTransaction records a payment or a refund, and adjusts the balance if methodID is a gift card.
func (u *orderUpdate) addTransaction(kind string, amount float64, methodID string) {
	u.PaymentHistory = append(u.PaymentHistory, Transaction{kind, amount, methodID})
	if m := u.owner.PaymentMethods[methodID]; m.Balance != nil {
		if kind == "payment" {
			amount = -amount
		}
		m.Balance = new(roundToCents(*m.Balance + amount))
		u.owner.PaymentMethods[methodID] = m
	}
}

func (u *orderUpdate) checkPaymentMethod(methodID string, amount float64) error {
	switch m, ok := u.owner.PaymentMethods[methodID]; {
	case !ok:
		return fmt.Errorf("the customer has no payment method %.80q", methodID)
	case !m.canCover(amount):
		return fmt.Errorf("the balance of gift card %s is %.2f, expected at least %.2f", methodID, *m.Balance, amount)
	}
	return nil
}

func (u *orderUpdate) checkItems(ids []string) error {
	remainingByID := map[string]int{}
	for _, item := range u.Items {
		remainingByID[item.ID]++
	}
	for _, id := range ids {
		if remainingByID[id]--; remainingByID[id] < 0 {
			return fmt.Errorf("item_ids lists item %.80q more often than the order contains it", id)
		}
	}
	return nil
}

// computePriceDifference returns the unrounded cost of replacing a.ItemIDs with a.NewItemIDs, and the last of the new variants.
func (u *orderUpdate) computePriceDifference(a arguments) (difference float64, lastVariant variant, err error) {
	if err := u.checkItems(a.ItemIDs); err != nil {
		return 0, lastVariant, err
	}
	if len(a.ItemIDs) != len(a.NewItemIDs) {
		return 0, lastVariant, fmt.Errorf("new_item_ids has %d elements, expected %d as in item_ids", len(a.NewItemIDs), len(a.ItemIDs))
	}
	for i, id := range a.ItemIDs {
		item := u.Items[u.findItemIndex(id)]
		if lastVariant = u.products[item.ProductID].Variants[a.NewItemIDs[i]]; !lastVariant.Available {
			return 0, lastVariant, fmt.Errorf("item %.80q is not an available variant of item %s", a.NewItemIDs[i], id)
		}
		difference += lastVariant.Price - item.Price
	}
	return difference, lastVariant, nil
}

func (u *orderUpdate) cancelOrder(a arguments) error {
	if a.Reason != "no longer needed" && a.Reason != "ordered by mistake" {
		return fmt.Errorf(`reason is %.80q, expected "no longer needed" or "ordered by mistake"`, a.Reason)
	}
	for _, transaction := range u.PaymentHistory {
		u.addTransaction("refund", transaction.Amount, transaction.PaymentMethodID)
	}
	u.Status, u.CancelReason = "cancelled", a.Reason
	return nil
}

func (u *orderUpdate) changeAddress(a arguments) error {
	u.Address = a.Address
	return nil
}

func (u *orderUpdate) changePaymentMethod(a arguments) error {
	if len(u.PaymentHistory) != 1 || u.PaymentHistory[0].Type != "payment" {
		return fmt.Errorf("changing the payment method requires a payment history of exactly one payment, got %v", u.PaymentHistory)
	}
	payment := u.PaymentHistory[0]
	if payment.PaymentMethodID == a.PaymentMethodID {
		return fmt.Errorf("the order already uses payment method %s", a.PaymentMethodID)
	}
	if err := u.checkPaymentMethod(a.PaymentMethodID, payment.Amount); err != nil {
		return err
	}
	u.addTransaction("payment", payment.Amount, a.PaymentMethodID)
	u.addTransaction("refund", payment.Amount, payment.PaymentMethodID)
	return nil
}

func (u *orderUpdate) replaceItems(a arguments) error {
	difference, lastVariant, err := u.computePriceDifference(a)
	if err == nil {
		err = u.checkPaymentMethod(a.PaymentMethodID, difference)
	}
	if err != nil {
		return err
	}
	if difference > 0 {
		u.addTransaction("payment", difference, a.PaymentMethodID)
	} else {
		u.addTransaction("refund", 0-difference, a.PaymentMethodID) // Not -difference, which turns 0 into -0.
	}
	for i, id := range a.ItemIDs {
		if id == a.NewItemIDs[i] {
			return fmt.Errorf("item %s is both the old and the new item", id)
		}
		// Every item gets the last variant's price and options. The tasks' expected records depend on this bug of τ²-bench.
		item := &u.Items[u.findItemIndex(id)]
		item.ID, item.Price, item.Options = a.NewItemIDs[i], lastVariant.Price, lastVariant.Options
	}
	u.Status = statusModified
	return nil
}

func (u *orderUpdate) requestExchange(a arguments) error {
	difference, _, err := u.computePriceDifference(a)
	if err != nil {
		return err
	}
	difference = roundToCents(difference)
	u.Status, u.ExchangeMethodID, u.ExchangeDifference = "exchange requested", a.PaymentMethodID, &difference
	u.ExchangeItemIDs, u.ExchangeNewItemIDs = cloneSorted(a.ItemIDs), cloneSorted(a.NewItemIDs)
	return u.checkPaymentMethod(a.PaymentMethodID, difference)
}

func (u *orderUpdate) requestReturn(a arguments) error {
	if err := u.checkPaymentMethod(a.PaymentMethodID, 0); err != nil {
		return err
	}
	if u.owner.PaymentMethods[a.PaymentMethodID].Balance == nil && a.PaymentMethodID != u.PaymentHistory[0].PaymentMethodID {
		return fmt.Errorf("the refund's payment method is %s, expected the original method %s or a gift card", a.PaymentMethodID, u.PaymentHistory[0].PaymentMethodID)
	}
	u.Status, u.ReturnItemIDs, u.ReturnMethodID = "return requested", cloneSorted(a.ItemIDs), a.PaymentMethodID
	return u.checkItems(a.ItemIDs)
}

func cloneSorted(ids []string) []string {
	ids = append([]string{}, ids...)
	slices.Sort(ids)
	return ids
}

func (s *Shop) changeUserAddress(a arguments) (string, error) {
	user, ok := s.current.Users[a.UserID]
	if !ok {
		return "", fmt.Errorf("customer %.80q does not exist", a.UserID)
	}
	user.Address = a.Address
	s.current.Users[a.UserID] = user
	return encodeJSON(user)
}
