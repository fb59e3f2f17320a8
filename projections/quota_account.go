package projections

import (
	"encoding/binary"
	"fmt"

	"github.com/cockroachdb/apd/v3"

	"writ/events"
)

// quotaBlockBits is the base 2 logarithm of the number of nodes that one node of the next level sums.
const quotaBlockBits = 4

// computeBlockSize returns the number of charges that a node of level covers.
func computeBlockSize(level int) uint64 { return 1 << (quotaBlockBits * level) }

// formatQuotaNodeKey returns the row key of the node of level that covers the charge at index.
func formatQuotaNodeKey(key events.Hash, level int, index uint64) string {
	var buffer [len(key) + 1 + 8]byte
	return string(binary.BigEndian.AppendUint64(append(append(buffer[:0], key[:]...), byte(level)), index/computeBlockSize(level)))
}

// hasBlock reports whether a node of level starts at the stored charge index.
func (account *quotaAccount) hasBlock(level int, index uint64) bool {
	return index%computeBlockSize(level) == 0 && index+computeBlockSize(level) <= account.NextIndex
}

// parseAmount parses a stored decimal. On failure it sets the state's error and returns zero.
func (s *State) parseAmount(text string) *apd.Decimal {
	amount, _, err := apd.NewFromString(text)
	if err != nil {
		s.setError(fmt.Errorf("parse the quota amount %q: %w", text, err))
		return new(apd.Decimal)
	}
	return amount
}

// addAmounts returns x+y or, if subtract is set, x-y, without trailing zeros. On failure it sets the state's error.
func (s *State) addAmounts(x, y string, subtract bool) string {
	sum, err := AddDecimals(x, y, subtract)
	if err != nil {
		s.setError(fmt.Errorf("add the quota amounts %q and %q: %w", x, y, err))
		return "0"
	}
	sum.Reduce(sum)
	return sum.Text('f')
}

// readQuotaNode returns a node that must exist. If it does not, it sets the state's error and returns an empty node.
func (s *State) readQuotaNode(key events.Hash, level int, index uint64) *quotaNode {
	node := s.quotaNodes.get(formatQuotaNodeKey(key, level, index))
	if node == nil {
		s.setError(fmt.Errorf("the quota key %s has no node of level %d at index %d", key, level, index))
		return &quotaNode{Amount: "0"}
	}
	return node
}

// appendQuotaCharge stores node as the newest charge of key, and returns its index.
func (s *State) appendQuotaCharge(key events.Hash, node *quotaNode) uint64 {
	account := s.quotaAccounts.getForUpdate(formatHashKey(key))
	index := account.NextIndex
	if account.NextIndex++; index == 0 {
		account.Total = node.Amount
	} else {
		account.Total = s.addAmounts(account.Total, node.Amount, false)
	}
	s.quotaNodes.put(formatQuotaNodeKey(key, 0, index), node)
	for level := 1; ; level++ {
		size := computeBlockSize(level)
		if account.NextIndex%size != 0 || account.NextIndex-account.FirstIndex < size {
			return index
		}
		block := &quotaNode{Time: node.Time, Amount: "0"}
		for child := account.NextIndex - size; child < account.NextIndex; child += computeBlockSize(level - 1) {
			block.Amount = s.addAmounts(block.Amount, s.readQuotaNode(key, level-1, child).Amount, false)
		}
		s.quotaNodes.put(formatQuotaNodeKey(key, level, index), block)
	}
}

// removeOldestQuotaCharge deletes the oldest charge of key, and returns it. It deletes the account with its last charge.
func (s *State) removeOldestQuotaCharge(key events.Hash) *quotaNode {
	account := s.quotaAccounts.getForUpdate(formatHashKey(key))
	node := s.readQuotaNode(key, 0, account.FirstIndex)
	for level := 0; account.hasBlock(level, account.FirstIndex); level++ {
		s.quotaNodes.put(formatQuotaNodeKey(key, level, account.FirstIndex), nil)
	}
	if account.FirstIndex++; account.FirstIndex >= account.NextIndex {
		s.quotaAccounts.put(formatHashKey(key), nil)
	} else {
		account.Total = s.addAmounts(account.Total, node.Amount, true)
	}
	return node
}

// SetQuotaChargesHeld refunds or reinstates the charges for which AddQuotaCharges returned indexes. Calls for the same charges
// must alternate, starting with a refund. A charge that has left the store has expired, so it is ignored.
func (s *State) SetQuotaChargesHeld(callRef events.Ref, charges []events.QuotaCharge, indexes []uint64, isHeld bool) {
	for i, index := range indexes {
		charge := &charges[i]
		node := s.quotaNodes.get(formatQuotaNodeKey(charge.Key, 0, index))
		if node == nil || node.CallRef != callRef {
			continue
		}
		account := s.quotaAccounts.getForUpdate(formatHashKey(charge.Key))
		account.Total = s.addAmounts(account.Total, charge.Amount, !isHeld)
		for level := 0; node != nil; level++ {
			node.Amount = s.addAmounts(node.Amount, charge.Amount, !isHeld)
			s.quotaNodes.put(formatQuotaNodeKey(charge.Key, level, index), node)
			node = s.quotaNodes.get(formatQuotaNodeKey(charge.Key, level+1, index))
		}
	}
}

// sumOldestCharges finds the longest run of the oldest charges of key for which accept, which must be monotonic, is true. It
// returns the sum of that run, and the time of the first charge after it, or zero if there is none.
func (s *State) sumOldestCharges(key events.Hash, account *quotaAccount, accept func(sum string, newest events.Time) bool) (sum string, nextTime events.Time) {
	sum = "0"
	for index, maxLevel := account.FirstIndex, 64/quotaBlockBits-1; index < account.NextIndex; {
		level := 0
		for level < maxLevel && account.hasBlock(level+1, index) {
			level++
		}
		node := s.readQuotaNode(key, level, index)
		switch extendedSum := s.addAmounts(sum, node.Amount, false); {
		case accept(extendedSum, node.Time):
			sum, index = extendedSum, index+computeBlockSize(level)
		case level == 0:
			return sum, node.Time
		default:
			maxLevel = level - 1
		}
	}
	return sum, 0
}

// MeasureQuotaCharge sets charge.Used and charge.RetryAt if adding charge at now would exceed charge.Max. The result does not
// depend on which expired charges are still stored.
func (s *State) MeasureQuotaCharge(charge *events.QuotaCharge, now events.Time) {
	account := s.quotaAccounts.get(formatHashKey(charge.Key))
	if account == nil {
		account = &quotaAccount{Total: "0"}
	}
	projectedTotal, err := AddDecimals(account.Total, charge.Amount, false)
	if err != nil {
		s.setError(fmt.Errorf("add the charge %q to the quota total %q: %w", charge.Amount, account.Total, err))
		return
	}
	if projectedTotal.Cmp(s.parseAmount(charge.Max)) <= 0 {
		return
	}
	excess := s.parseAmount(s.addAmounts(projectedTotal.Text('f'), charge.Max, true))
	ledger := derefOrZero(s.FindQuotaLedger(charge.LedgerID))
	cutoff := ledger.computeCutoff(now)
	expiredSum, _ := s.sumOldestCharges(charge.Key, account, func(_ string, newest events.Time) bool { return newest <= cutoff })
	if s.parseAmount(expiredSum).Cmp(excess) >= 0 {
		return
	}
	charge.Used = s.addAmounts(account.Total, expiredSum, true)
	_, blockingTime := s.sumOldestCharges(charge.Key, account, func(sum string, _ events.Time) bool { return s.parseAmount(sum).Cmp(excess) < 0 })
	if blockingTime != 0 {
		charge.RetryAt = blockingTime.Add(ledger.Window)
	}
}
